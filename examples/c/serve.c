/* Answers each prompt on a thread of its own. Their steps run as one batch: serve MODEL PROMPT...
 */
#include <pthread.h>
#include <stdio.h>

#include <mx/mx.h>

enum { kMaxRequests = 64, kMaxAnswerBytes = 4096 };

typedef struct request {
  pthread_t thread;
  mx_model* model;
  const char* prompt;
  char answer[kMaxAnswerBytes];
  size_t length;
  mx_error* error;
} request;

static void* answer(void* argument) {
  request* own = argument;
  mx_session* session = NULL;
  mx_sampling sampling = MX_INIT(mx_sampling);
  mx_token token = MX_INIT(mx_token);
  sampling.max_tokens = 64;

  own->error = mx_session_create(own->model, NULL, &session);
  if (!own->error) own->error = mx_session_set_sampling(session, &sampling);
  if (!own->error) own->error = mx_session_append_text(session, own->prompt, -1, 0);
  while (!own->error && token.finish == MX_FINISH_NONE) {
    own->error = mx_session_step(session, &token);
    for (int64_t i = 0; !own->error && i < token.text_length; ++i) {
      if (own->length < sizeof own->answer) own->answer[own->length++] = token.text[i];
    }
  }
  mx_session_free(session);
  return NULL;
}

static int report(mx_error* error) {
  if (!error) return 0;
  fprintf(stderr, "%s\n", mx_error_message(error));
  mx_error_free(error);
  return 1;
}

int main(int argc, char** argv) {
  static request requests[kMaxRequests];
  mx_model* model = NULL;
  int started = 0;
  int failed = 0;
  if (argc < 3 || argc - 2 > kMaxRequests) {
    fprintf(stderr, "usage: %s MODEL PROMPT...\n", argv[0]);
    return 2;
  }
  if (report(mx_model_load(argv[1], NULL, &model))) return 1;

  for (; started < argc - 2; ++started) {
    request* next = &requests[started];
    next->model = model;
    next->prompt = argv[started + 2];
    if (pthread_create(&next->thread, NULL, answer, next) != 0) break;
  }
  for (int i = 0; i < started; ++i) {
    pthread_join(requests[i].thread, NULL);
    fwrite(requests[i].answer, 1, requests[i].length, stdout);
    putchar('\n');
    failed |= report(requests[i].error);
  }
  mx_model_free(model);
  return failed || started < argc - 2;
}
