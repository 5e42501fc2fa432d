/* A plugin as it was built against interface version 1. It declares the ABI itself, so that no
 * change to backend.h can reach it. Never edit this file. */
/* NOLINTBEGIN(misc-unused-parameters): the table fixes them. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

struct device_info {
  int64_t struct_size, memory_bytes;
  double speed;
};

struct matrix {
  int64_t struct_size, rows, columns;
  int32_t (*read)(const struct matrix* matrix, int64_t first, int64_t count, float* out);
};

struct expert {
  int64_t struct_size;
  int32_t layer, index, activation, bits;
  const struct matrix *gate, *up, *down;
};

struct task {
  void* expert;
  const int32_t* input_rows;
  int64_t row_count, first_output;
};

struct batch {
  int64_t struct_size, width;
  const float* input;
  int64_t input_stride;
  float* output;
  int64_t output_stride;
  const struct task* tasks;
  int64_t task_count;
};

struct table {
  int64_t struct_size, version;
  const char* kind;
  int32_t (*device_count)(void);
  int32_t (*describe)(int32_t number, struct device_info* info, char* error);
  int32_t (*open)(int32_t number, void** device, char* error);
  void (*close)(void* device);
  int64_t (*supports)(void* device, const struct expert* expert);
  int32_t (*load)(void* device, const struct expert* expert, void** loaded, char* error);
  void (*evict)(void* device, void* loaded);
  int32_t (*submit)(void* device, const struct batch* batch, char* error);
  int32_t (*wait)(void* device, double* seconds, char* error);
};

/* Gate, up and down, one after another. */
struct weights {
  int64_t inner;
  float values[];
};

static int32_t device_count(void) { return 1; }

static int32_t describe(int32_t number, struct device_info* info, char* error) {
  info->memory_bytes = 1 << 30;
  return 0;
}

static int32_t open_device(int32_t number, void** device, char* error) { return 0; }
static void close_device(void* device) {}

static int64_t supports(void* device, const struct expert* expert) {
  return expert->activation == 1 ? 12 * expert->up->rows * expert->up->columns : -1;
}

static int32_t load(void* device, const struct expert* expert, void** loaded, char* error) {
  const struct matrix* matrices[] = {expert->gate, expert->up, expert->down};
  const int64_t size = expert->up->rows * expert->up->columns;
  struct weights* weights = malloc(sizeof *weights + (size_t)supports(device, expert));
  int32_t failed = weights == NULL;
  for (int i = 0; i < 3 && !failed; ++i) {
    failed = matrices[i]->read(matrices[i], 0, matrices[i]->rows, weights->values + i * size);
  }
  if (failed) {
    free(weights);
    return failed;
  }
  weights->inner = expert->up->rows;
  *loaded = weights;
  return 0;
}

static void evict(void* device, void* loaded) { free(loaded); }

static void run(const struct weights* weights, int64_t width, const float* in, float* out) {
  const int64_t size = weights->inner * width;
  for (int64_t column = 0; column < width; ++column) out[column] = 0;
  for (int64_t unit = 0; unit < weights->inner; ++unit) {
    float gate = 0, up = 0;
    for (int64_t column = 0; column < width; ++column) {
      gate += weights->values[unit * width + column] * in[column];
      up += weights->values[size + unit * width + column] * in[column];
    }
    const float active = gate / (1 + expf(-gate)) * up;
    for (int64_t column = 0; column < width; ++column) {
      out[column] += weights->values[2 * size + column * weights->inner + unit] * active;
    }
  }
}

static int32_t submit(void* device, const struct batch* batch, char* error) {
  for (const struct task* task = batch->tasks; task < batch->tasks + batch->task_count; ++task) {
    for (int64_t row = 0; row < task->row_count; ++row) {
      run(task->expert, batch->width, batch->input + task->input_rows[row] * batch->input_stride,
          batch->output + (task->first_output + row) * batch->output_stride);
    }
  }
  return 0;
}

static int32_t wait_for_batch(void* device, double* seconds, char* error) { return 0; }

const struct table* mx_backend_entry(int64_t host_version) {
  static const struct table table = {sizeof table, 1,           "frozen",     device_count,
                                     describe,     open_device, close_device, supports,
                                     load,         evict,       submit,       wait_for_batch};
  return &table;
}
/* NOLINTEND(misc-unused-parameters) */
