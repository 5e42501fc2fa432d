/* Profiles how a prompt is routed, then plans and sets a better expert map: rebalance MODEL PROMPT
 */
#include <stdio.h>

#include <mx/mx.h>

static mx_error* rebalance(mx_model* model) {
  mx_profile* profile = NULL;
  mx_expert_map* map = NULL;
  mx_plan_report report = MX_INIT(mx_plan_report);
  mx_error* error = mx_model_get_profile(model, 0, &profile);
  if (!error) error = mx_plan_expert_map(profile, NULL, &map, &report);
  if (!error) error = mx_set_expert_map(model, map);
  if (!error) {
    fprintf(stderr, "busiest device: %g -> %g times an even share\n", report.time_before,
            report.time_after);
  }
  mx_expert_map_free(map);
  mx_profile_free(profile);
  return error;
}

int main(int argc, char** argv) {
  mx_model_options options = MX_INIT(mx_model_options);
  mx_token token = MX_INIT(mx_token);
  mx_model* model = NULL;
  mx_session* session = NULL;
  mx_error* error = NULL;
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL PROMPT\n", argv[0]);
    return 2;
  }
  options.devices = "cpu:0,cpu:1";

  error = mx_model_load(argv[1], &options, &model);
  if (!error) error = mx_session_create(model, NULL, &session);
  if (!error) error = mx_session_append_text(session, argv[2], -1, 0);
  if (!error) error = mx_session_evaluate(session);
  if (!error) error = rebalance(model);
  if (!error) {
    mx_sampling sampling = MX_INIT(mx_sampling);
    sampling.max_tokens = 64;
    error = mx_session_set_sampling(session, &sampling);
  }
  while (!error && token.finish == MX_FINISH_NONE && !(error = mx_session_step(session, &token))) {
    fwrite(token.text, 1, (size_t)token.text_length, stdout);
  }

  mx_session_free(session);
  mx_model_free(model);
  if (!error) return 0;
  fprintf(stderr, "%s\n", mx_error_message(error));
  mx_error_free(error);
  return 1;
}
