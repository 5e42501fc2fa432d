/* See ../driver.py. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <mx/mx.h>

enum { kMaxWorkers = 64, kMaxTimedSteps = 1 << 16 };

static mx_model* model;

static void check(mx_error* error) {
  if (!error) return;
  fprintf(stderr, "%s\n", mx_error_message(error));
  exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static const char* read_file(const char* path) {
  static char text[1 << 20];
  FILE* file = fopen(path, "rb");
  if (!file) exit(1);
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  return text;
}

static void set_sampling(mx_session* session, int steps, const char* schema) {
  mx_sampling sampling = MX_INIT(mx_sampling);
  sampling.ignore_eos = 1;
  sampling.max_tokens = steps;
  sampling.json_schema = schema;
  check(mx_session_set_sampling(session, &sampling));
}

static mx_session* open_session(int32_t first_id, int steps) {
  mx_session* session = NULL;
  check(mx_session_create(model, NULL, &session));
  set_sampling(session, steps, NULL);
  check(mx_session_append_ids(session, &first_id, 1));
  return session;
}

static int64_t step(mx_session* session) {
  mx_token token = MX_INIT(mx_token);
  check(mx_session_step(session, &token));
  return token.finish;
}

static void* finish_answer(void* session) {
  while (step(session) == MX_FINISH_NONE) continue;
  return NULL;
}

static void run_threads(mx_session** sessions, int count) {
  pthread_t threads[kMaxWorkers];
  for (int i = 0; i < count; ++i) pthread_create(&threads[i], NULL, finish_answer, sessions[i]);
  for (int i = 0; i < count; ++i) pthread_join(threads[i], NULL);
}

static void run_streams(mx_session** sessions, int count) {
  mx_queue* queue = NULL;
  mx_completion done = MX_INIT(mx_completion);
  mx_token token = MX_INIT(mx_token);
  check(mx_queue_create(model, 0, &queue));
  check(mx_queue_submit(queue, sessions, count));
  while (count > 0) {
    check(mx_queue_wait(queue, -1, &done, &token));
    check(done.error);
    if (token.finish == MX_FINISH_NONE) check(mx_queue_submit(queue, &done.session, 1));
    if (token.finish != MX_FINISH_NONE) --count;
  }
  mx_queue_free(queue);
}

static int compare(const void* left, const void* right) {
  const double difference = *(const double*)left - *(const double*)right;
  return (difference > 0) - (difference < 0);
}

static double median_step(mx_session* session, int steps, int rewinds) {
  static double times[kMaxTimedSteps];
  for (int i = 0; i < steps; ++i) {
    check(rewinds && i > 0 ? mx_session_rewind(session, 1) : mx_session_evaluate(session));
    const double start = now();
    step(session);
    times[i] = now() - start;
  }
  qsort(times, (size_t)steps, sizeof *times, compare);
  return times[steps / 2];
}

static void chat(mx_session* session) {
  mx_buffer* reply = NULL;
  check(mx_session_set_chat(session, read_file("request.json"), -1));
  finish_answer(session);
  check(mx_session_get_reply(session, &reply));
  mx_buffer_free(reply);
}

static double time_snapshot(mx_session* session, int tokens) {
  for (int32_t id = 0; id < tokens; ++id) check(mx_session_append_ids(session, &id, 1));
  check(mx_session_evaluate(session));
  const double start = now();
  check(mx_session_save(session, "session"));
  check(mx_session_restore(session, "session"));
  return now() - start;
}

static double perform(const char* work, mx_session** sessions, int workers, int count) {
  if (strcmp(work, "cold") == 0) return median_step(sessions[0], count, 0);
  if (strcmp(work, "warm") == 0) return median_step(sessions[0], count, 1);
  if (strcmp(work, "snapshot") == 0) return time_snapshot(sessions[0], count);
  const double start = now();
  if (strcmp(work, "chat") == 0) chat(sessions[0]);
  if (strcmp(work, "json") == 0) {
    set_sampling(sessions[0], count, read_file("schema.json"));
    finish_answer(sessions[0]);
  }
  if (strcmp(work, "threads") == 0) run_threads(sessions, workers);
  if (strcmp(work, "streams") == 0) run_streams(sessions, workers);
  for (int i = 0; strcmp(work, "closed") == 0 && i < count; ++i) {
    mx_session* session = open_session(5, 1);
    step(session);
    mx_session_free(session);
  }
  return now() - start;
}

int main(int argc, char** argv) {
  mx_model_options options = MX_INIT(mx_model_options);
  mx_session* sessions[kMaxWorkers] = {NULL};
  char work[16];
  int workers = 0;
  int count = 0;
  if (argc != 3) return 2;
  options.weights = strcmp(argv[2], "q4") == 0 ? MX_WEIGHTS_Q4 : MX_WEIGHTS_STORED;
  check(mx_model_load(argv[1], &options, &model));
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the benchmark writes these
  while (scanf("%15s %d %d", work, &workers, &count) == 3) {
    for (int i = 0; i < workers; ++i) sessions[i] = open_session(5 + i, count);
    printf("%.9f\n", perform(work, sessions, workers, count));
    fflush(stdout);
    for (int i = 0; i < workers; ++i) mx_session_free(sessions[i]);
  }
  mx_model_free(model);
  return 0;
}
