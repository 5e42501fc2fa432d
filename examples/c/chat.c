/* Answers a request in the OpenAI shape, and prints the reply as JSON: chat MODEL REQUEST */
#include <stdio.h>

#include <mx/mx.h>

int main(int argc, char** argv) {
  mx_model* model = NULL;
  mx_session* session = NULL;
  mx_buffer* reply = NULL;
  mx_sampling sampling = MX_INIT(mx_sampling);
  mx_token token = MX_INIT(mx_token);
  mx_error* error = NULL;
  int failed = 0;
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL REQUEST\n", argv[0]);
    return 2;
  }
  sampling.max_tokens = 64;

  error = mx_model_load(argv[1], NULL, &model);
  if (!error) error = mx_session_create(model, NULL, &session);
  if (!error) error = mx_session_set_sampling(session, &sampling);
  if (!error) error = mx_session_set_chat(session, argv[2], -1);
  while (!error && token.finish == MX_FINISH_NONE) error = mx_session_step(session, &token);
  if (!error) error = mx_session_get_reply(session, &reply);
  if (!error) puts(mx_buffer_data(reply));

  failed = error != NULL;
  if (failed) fprintf(stderr, "%s\n", mx_error_message(error));
  mx_error_free(error);
  mx_buffer_free(reply);
  mx_session_free(session);
  mx_model_free(model);
  return failed;
}
