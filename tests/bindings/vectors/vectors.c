/* See ../test_languages.py. */
#include <stdio.h>
#include <stdlib.h>

#include <mx/mx.h>

static void check(mx_error* error) {
  if (!error) return;
  fprintf(stderr, "%s\n", mx_error_message(error));
  exit(1);
}

static void show(const char* label, const void* data, int64_t size) {
  printf("%s ", label);
  for (int64_t i = 0; i < size; ++i) printf("%02x", ((const unsigned char*)data)[i]);
  putchar('\n');
}

static void show_buffer(const char* label, mx_buffer* buffer) {
  show(label, mx_buffer_data(buffer), mx_buffer_size(buffer));
  mx_buffer_free(buffer);
}

static void answer(mx_model* model, const char* prompt, int64_t length) {
  static const int32_t biased = 7;
  static const float bias = 2.5F;
  static const mx_string stop = {"\0\xF0\x9F\x98\x80", 5};
  mx_sampling sampling = MX_INIT(mx_sampling);
  mx_model_info info = MX_INIT(mx_model_info);
  mx_token token = MX_INIT(mx_token);
  mx_session* session = NULL;
  mx_tokenizer* tokenizer = NULL;
  mx_buffer* ids = NULL;
  mx_buffer* buffer = NULL;
  const float* logits = NULL;
  int64_t count = 0;
  float scores[256];

  check(mx_model_get_tokenizer(model, &tokenizer));
  check(mx_tokenizer_encode(tokenizer, prompt, length, 0, &ids));
  const int64_t id_count = mx_buffer_size(ids) / 4;
  check(mx_tokenizer_decode(tokenizer, mx_buffer_data(ids), id_count, &buffer));
  show_buffer("text", buffer);

  sampling.temperature = 0.8F;
  sampling.top_k = 200;
  sampling.top_p = 0.95F;
  sampling.min_p = 0.001F;
  sampling.repetition_penalty = 1.1F;
  sampling.presence_penalty = 0.3F;
  sampling.frequency_penalty = 0.2F;
  sampling.seed = 1234567890123;
  sampling.ignore_eos = 1;
  sampling.max_tokens = 40;
  sampling.bias_tokens = &biased;
  sampling.bias_values = &bias;
  sampling.bias_count = 1;
  sampling.stop_strings = &stop;
  sampling.stop_string_count = 1;
  check(mx_session_create(model, NULL, &session));
  check(mx_session_set_sampling(session, &sampling));
  check(mx_session_append_text(session, prompt, length, 0));
  check(mx_model_get_info(model, &info));
  if (info.encoder_layers > 0) {
    check(mx_session_embed(session, MX_POOLING_MEAN, &buffer));
    show_buffer("embedding", buffer);
    check(mx_session_end_source(session, 3));
  }
  while (token.finish == MX_FINISH_NONE) {
    check(mx_session_step(session, &token));
    show("id", &token.id, 4);
    show("logprob", &token.logprob, 4);
    show("piece", token.text, token.text_length);
  }
  check(mx_session_get_logits(session, &logits, &count));
  show("logits", logits, 4 * count);
  check(mx_session_score(session, mx_buffer_data(ids), id_count, scores));
  show("scores", scores, 4 * id_count);
  show_buffer("ids", ids);
  mx_session_free(session);
  mx_tokenizer_free(tokenizer);
}

int main(int argc, char** argv) {
  mx_model_options options = MX_INIT(mx_model_options);
  mx_model* model = NULL;
  mx_expert_map* map = NULL;
  options.kv = MX_KV_F32;
  check(mx_model_load(argv[1], &options, &model));
  for (int i = 3; i < argc; ++i) {
    unsigned char prompt[256];
    int64_t length = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): two digits cannot overflow
    while (sscanf(argv[i] + 2 * length, "%2hhx", &prompt[length]) == 1) ++length;
    answer(model, (const char*)prompt, length);
  }
  check(mx_get_expert_map(model, &map));
  check(mx_expert_map_write(map, argv[2]));
  mx_expert_map_free(map);
  mx_model_free(model);
  return 0;
}
