/* A complete plugin in plain C. Its "device" is host memory and three loops; a real one would
 * upload in load, enqueue in submit, and block in wait.
 *
 *   cc -O2 -shared -fPIC example_backend.c -lm -o libexample.so
 *   mx check-backend libexample.so
 *   mx run MODEL PROMPT --plugin libexample.so --devices cpu:0,example:0
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <mx/backend.h>

typedef struct Device {
  const mx_backend_batch* batch; /* from submit until wait */
} Device;

typedef struct Expert {
  int64_t hidden;
  int64_t inner;
  float* gate; /* NULL for ReLU */
  float* up;
  float* down;
  float* activations;
  float memory[];
} Expert;

static int32_t Fail(mx_backend_error* error, const char* message) {
  snprintf(error->message, sizeof error->message, "%s", message);
  return 1;
}

static int32_t DeviceCount(void) { return 2; }

static int32_t Describe(int32_t number, mx_backend_device_info* info, mx_backend_error* error) {
  (void)number;
  (void)error;
  info->memory_bytes = (int64_t)4 << 30;
  info->speed = 0.25;
  return 0;
}

static int32_t Open(int32_t number, void** device, mx_backend_error* error) {
  (void)number;
  *device = calloc(1, sizeof(Device));
  return *device ? 0 : Fail(error, "out of memory");
}

static void Close(void* device) { free(device); }

static int64_t Supports(void* device, const mx_backend_expert* expert) {
  const int64_t matrices = expert->gate ? 3 : 2;
  const int64_t floats = (matrices * expert->up->columns + 1) * expert->up->rows;
  (void)device;
  if (expert->activation != MX_ACTIVATION_GATED_SILU && expert->activation != MX_ACTIVATION_RELU) {
    return -1;
  }
  return (int64_t)sizeof(Expert) + floats * (int64_t)sizeof(float);
}

static int32_t ReadAll(const mx_backend_matrix* matrix, float* out) {
  return matrix->read(matrix, 0, matrix->rows, out);
}

static int32_t Load(void* device, const mx_backend_expert* source, void** loaded,
                    mx_backend_error* error) {
  const int64_t size = source->up->rows * source->up->columns;
  Expert* expert = malloc((size_t)Supports(device, source));
  if (!expert) return Fail(error, "out of memory");
  expert->hidden = source->up->columns;
  expert->inner = source->up->rows;
  expert->up = expert->memory;
  expert->down = expert->up + size;
  expert->activations = expert->down + size;
  expert->gate = source->gate ? expert->activations + expert->inner : NULL;
  if ((source->gate && ReadAll(source->gate, expert->gate)) || ReadAll(source->up, expert->up) ||
      ReadAll(source->down, expert->down)) {
    free(expert);
    return Fail(error, "cannot read the weights");
  }
  *loaded = expert;
  return 0;
}

static void Evict(void* device, void* loaded) {
  (void)device;
  free(loaded);
}

static float Dot(const float* a, const float* b, int64_t length) {
  float sum = 0;
  for (int64_t i = 0; i < length; ++i) sum += a[i] * b[i];
  return sum;
}

static void RunRow(Expert* expert, const float* input, float* output) {
  for (int64_t i = 0; i < expert->inner; ++i) {
    const float up = Dot(expert->up + i * expert->hidden, input, expert->hidden);
    if (expert->gate) {
      const float gate = Dot(expert->gate + i * expert->hidden, input, expert->hidden);
      expert->activations[i] = gate / (1 + expf(-gate)) * up;
    } else {
      expert->activations[i] = up < 0 ? 0 : up;
    }
  }
  for (int64_t i = 0; i < expert->hidden; ++i) {
    output[i] = Dot(expert->down + i * expert->inner, expert->activations, expert->inner);
  }
}

static int32_t Submit(void* device, const mx_backend_batch* batch, mx_backend_error* error) {
  (void)error;
  ((Device*)device)->batch = batch;
  return 0;
}

static int32_t Wait(void* device, double* seconds, mx_backend_error* error) {
  const mx_backend_batch* batch = ((Device*)device)->batch;
  (void)error;
  for (int64_t t = 0; t < batch->task_count; ++t) {
    const mx_backend_task* task = &batch->tasks[t];
    for (int64_t i = 0; i < task->row_count; ++i) {
      RunRow(task->expert, batch->input + task->input_rows[i] * batch->input_stride,
             batch->output + (task->first_output + i) * batch->output_stride);
    }
  }
  *seconds = 0; /* with no timer of its own, it leaves the timing to mx */
  return 0;
}

const mx_backend* mx_backend_entry(int64_t host_version) {
  static const mx_backend table = {
      .struct_size = sizeof(mx_backend),
      .version = MX_BACKEND_VERSION,
      .kind = "example",
      .device_count = DeviceCount,
      .describe = Describe,
      .open = Open,
      .close = Close,
      .supports = Supports,
      .load = Load,
      .evict = Evict,
      .submit = Submit,
      .wait = Wait,
  };
  return host_version >= MX_BACKEND_VERSION ? &table : NULL;
}
