/* A program as it was built against version 0.1. It declares the ABI itself, so that no change to
 * mx.h can reach it. Never edit this file.
 *
 * client MODEL PROMPT [PLUGIN] streams 64 tokens, with every expert on the plugin if there is one.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

struct model_options {
  int64_t struct_size;
  int32_t weights, kv, threads, max_batch_tokens;
  int64_t context_length, memory_limit;
  const char* devices;
  const void* expert_map;
};

struct sampling {
  int64_t struct_size;
  int32_t greedy;
  float temperature;
  int32_t top_k;
  float top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
  int64_t seed;
  int32_t seeded, ignore_eos;
  int64_t max_tokens;
};

struct session_options {
  int64_t struct_size;
  const struct sampling* sampling;
};

struct token {
  int64_t struct_size;
  int32_t id;
  float logprob;
  const char* text;
  int64_t text_length, finish;
};

struct completion {
  int64_t struct_size;
  void *session, *user_data, *error;
};

int mx_error_code(const void* error);
const char* mx_error_message(const void* error);
void mx_error_free(void* error);
void* mx_backend_load(const char* path, const char** kind);
void* mx_expert_map_create(void** map);
void* mx_expert_map_place(void* map, const int32_t* layers, int64_t layer_count,
                          const int32_t* experts, int64_t expert_count, const char* devices);
void mx_expert_map_free(void* map);
void* mx_model_load(const char* path, const struct model_options* options, void** model);
void mx_model_free(void* model);
void* mx_session_create(void* model, const struct session_options* options, void** session);
void* mx_session_append_text(void* session, const char* text, int64_t length, uint32_t flags);
void* mx_session_step(void* session, struct token* token);
void mx_session_free(void* session);
void* mx_queue_create(void* model, int64_t capacity, void** queue);
void* mx_queue_submit(void* queue, void* const* sessions, int64_t count);
void* mx_queue_wait(void* queue, int64_t milliseconds, struct completion* done,
                    struct token* token);
void mx_queue_free(void* queue);

static void check(void* error) {
  if (!error) return;
  fprintf(stderr, "%s\n", mx_error_message(error));
  exit(1);
}

int main(int argc, char** argv) {
  struct model_options options = {.struct_size = sizeof options};
  const struct sampling sampling = {.struct_size = sizeof sampling, .max_tokens = 64};
  const struct session_options session_options = {sizeof session_options, &sampling};
  struct token token = {.struct_size = sizeof token};
  struct completion done = {.struct_size = sizeof done};
  void *map = NULL, *model = NULL, *session = NULL, *queue = NULL;

  void* not_found = mx_model_load("/no/such/folder", NULL, &model);
  if (mx_error_code(not_found) != 2) return 1;
  mx_error_free(not_found);

  if (argc > 3) {
    check(mx_backend_load(argv[3], NULL));
    check(mx_expert_map_create(&map));
    check(mx_expert_map_place(map, NULL, 0, NULL, 0, "frozen:0"));
    options.devices = "cpu:0,frozen:0";
    options.expert_map = map;
  }
  check(mx_model_load(argv[1], &options, &model));
  check(mx_session_create(model, &session_options, &session));
  check(mx_queue_create(model, 0, &queue));
  check(mx_session_append_text(session, argv[2], -1, 0));
  for (int step = 0; token.finish == 0; ++step) {
    if (step % 2 == 0) {
      check(mx_session_step(session, &token));
    } else {
      check(mx_queue_submit(queue, &session, 1));
      check(mx_queue_wait(queue, -1, &done, &token));
      check(done.error);
    }
    fwrite(token.text, 1, (size_t)token.text_length, stdout);
  }
  mx_queue_free(queue);
  mx_session_free(session);
  mx_model_free(model);
  mx_expert_map_free(map);
  return 0;
}
