/* The plugin interface: all that a vendor writes to run mx's experts on a new kind of device.
 *
 * A plugin is one table of functions. As a shared library it exports mx_backend_entry, and does
 * not link to libmx; in a static build the application passes the table to mx_backend_register.
 * `mx check-backend` tests it.
 *
 * Functions that return int32_t return 0 on success. Otherwise they describe the failure in
 * `error`, and the call that the application made fails with that text. They must not throw.
 *
 * Threads. For one open device, submit and wait alternate, though not always on the same thread.
 * load and evict never overlap each other, but do overlap submit and wait on other experts.
 * device_count, describe, open and supports may be called at any time, from any thread.
 *
 * Later versions only append to these structs. Check struct_size before reading a field that is
 * newer than the oldest mx you support.
 */
#ifndef MX_BACKEND_H
#define MX_BACKEND_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MX_BACKEND_VERSION 1

#if defined(__GNUC__)
#define MX_BACKEND_EXPORT __attribute__((visibility("default")))
#else
#define MX_BACKEND_EXPORT
#endif

typedef struct mx_backend_error {
  char message[256];
} mx_backend_error;

/* mx sets struct_size and zeroes the rest. */
typedef struct mx_backend_device_info {
  int64_t struct_size;
  int64_t memory_bytes; /* for experts */
  double speed;         /* roughly, in CPU threads' worth; 0 means 1 */
} mx_backend_device_info;

/* A matrix of weights. An output is the dot product of a row with the input. */
typedef struct mx_backend_matrix {
  int64_t struct_size;
  int64_t rows;
  int64_t columns;
  /* Writes `count` rows from `first` on as floats, whatever their stored type. It can be called
   * only during load, from one thread at a time. If it returns nonzero, so must load. */
  int32_t (*read)(const struct mx_backend_matrix* matrix, int64_t first, int64_t count, float* out);
  void* host_data;
} mx_backend_matrix;

/* Refuse, in supports, any activation that you do not know. */
enum {
  /* down(f(gate x) * up x), with f(v) = v / (1 + exp(-v)) */
  MX_ACTIVATION_GATED_SILU = 1,
  /* down(max(up x, 0)), with no gate */
  MX_ACTIVATION_RELU = 2,
  /* As the first, with f(v) = v (1 + tanh(sqrt(2 / pi) (v + 0.044715 v^3))) / 2 */
  MX_ACTIVATION_GATED_GELU_TANH = 3,
  /* As the first, with f(v) = v (1 + erf(v / sqrt(2))) / 2 */
  MX_ACTIVATION_GATED_GELU = 4,
  /* down((u + 1) g / (1 + exp(-1.702 g))) + down_bias, with g = min(gate x + gate_bias, 7) and
   * u = up x + up_bias, clamped to between -7 and 7 */
  MX_ACTIVATION_CLAMPED_SWIGLU = 5
};

typedef struct mx_backend_expert {
  int64_t struct_size;
  int32_t layer;
  int32_t index;
  int32_t activation;
  /* The fewest bits per weight that the application accepts: 4, 8, or 0 for as stored. */
  int32_t bits;
  const mx_backend_matrix* gate; /* [inner size, hidden size]; NULL if there is none */
  const mx_backend_matrix* up;   /* [inner size, hidden size] */
  const mx_backend_matrix* down; /* [hidden size, inner size] */
  /* One row each; NULL unless the activation names them. */
  const mx_backend_matrix* gate_bias;
  const mx_backend_matrix* up_bias;
  const mx_backend_matrix* down_bias;
} mx_backend_expert;

/* For each i below row_count: output row (first_output + i) = expert(input row input_rows[i]).
 * Do not apply the router's weight. This struct never grows. */
typedef struct mx_backend_task {
  void* expert; /* from load */
  const int32_t* input_rows;
  int64_t row_count;
  int64_t first_output;
} mx_backend_task;

/* Rows are in host memory, `width` floats long and a stride of floats apart. Write only the rows
 * that the tasks name: other devices are writing the rest. An input row may hold NaN, which must
 * not affect any other row. */
typedef struct mx_backend_batch {
  int64_t struct_size;
  int64_t width;
  const float* input;
  int64_t input_stride;
  float* output;
  int64_t output_stride;
  const mx_backend_task* tasks;
  int64_t task_count;
} mx_backend_batch;

typedef struct mx_backend {
  int64_t struct_size;
  int64_t version; /* MX_BACKEND_VERSION */
  /* Devices are named "<kind>:<number>". Up to 31 lower-case letters, digits and underscores. */
  const char* kind;

  int32_t (*device_count)(void);
  int32_t (*describe)(int32_t number, mx_backend_device_info* info, mx_backend_error* error);

  /* Each model opens the device for itself. Every expert is evicted before close. */
  int32_t (*open)(int32_t number, void** device, mx_backend_error* error);
  void (*close)(void* device);

  /* The bytes that the expert would take, or -1 if it cannot run here. Must be quick. */
  int64_t (*supports)(void* device, const mx_backend_expert* expert);
  int32_t (*load)(void* device, const mx_backend_expert* expert, void** loaded,
                  mx_backend_error* error);
  void (*evict)(void* device, void* loaded);

  /* Starts the batch, and should return at once so that other devices can start too. If it
   * succeeds, wait follows, and the batch and all that it points to last until wait returns. */
  int32_t (*submit)(void* device, const mx_backend_batch* batch, mx_backend_error* error);
  /* Returns when the outputs are written or, on failure, when the batch is no longer in use. Set
   * `seconds` to the time that the device worked; if it stays 0, mx counts from submit to here. */
  int32_t (*wait)(void* device, double* seconds, mx_backend_error* error);
} mx_backend;

/* Returns a table, valid for ever, of a version no higher than `host_version`; or NULL. */
MX_BACKEND_EXPORT const mx_backend* mx_backend_entry(int64_t host_version);

#ifdef __cplusplus
}
#endif

#endif
