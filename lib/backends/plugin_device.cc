#include "backends/plugin_device.h"

#include <exception>
#include <format>
#include <vector>

#include "backends/plugin_registry.h"
#include "base/error.h"
#include "base/thread.h"

namespace mx {
namespace {

// An expert as a plugin sees it.
class ExpertView : Pinned {
 public:
  ExpertView(const ExpertSource& source, WeightFormat format)
      : gate_(source.matrices.gate, read_failure_),
        up_(source.matrices.up, read_failure_),
        down_(source.matrices.down, read_failure_),
        biases_{{source.matrices.biases[0], read_failure_},
                {source.matrices.biases[1], read_failure_},
                {source.matrices.biases[2], read_failure_}},
        expert_{.struct_size = sizeof expert_,
                .layer = static_cast<int32_t>(source.layer),
                .index = static_cast<int32_t>(source.index),
                .activation = static_cast<int32_t>(source.matrices.activation),
                .bits = format == WeightFormat::kStored ? 0
                        : format == WeightFormat::kQ8   ? 8
                                                        : 4,
                .gate = gate_.get(),
                .up = up_.get(),
                .down = down_.get(),
                .gate_bias = biases_[0].get(),
                .up_bias = biases_[1].get(),
                .down_bias = biases_[2].get()} {}

  const mx_backend_expert* get() const { return &expert_; }

  // The cause says more than the plugin's report of it, and a plugin may have ignored it.
  void ThrowIfReadFailed() const {
    if (read_failure_) std::rethrow_exception(read_failure_);
  }

 private:
  // A plugin may copy the view, so `host_data` alone says which matrix is meant.
  struct Matrix : Pinned {
    Matrix(const MatrixSource& source, std::exception_ptr& failure)
        : source(source),
          failure(failure),
          view{sizeof view, source.rows, source.columns, Read, this} {}

    const mx_backend_matrix* get() const { return source ? &view : nullptr; }

    const MatrixSource& source;
    std::exception_ptr& failure;
    mx_backend_matrix view;
  };

  static int32_t Read(const mx_backend_matrix* view, int64_t first, int64_t count, float* out) {
    const Matrix& matrix = *static_cast<const Matrix*>(view->host_data);
    const MatrixSource& source = matrix.source;
    try {
      if (first < 0 || count < 0 || count > source.rows - first || out == nullptr) {
        Fail(Code::kDevice, "a plugin asked for {} rows from row {} of {}", count, first,
             source.rows);
      }
      source.Slice(first, count).ReadAsFloats(out);
      return 0;
    } catch (...) {
      matrix.failure = std::current_exception();
      return 1;
    }
  }

  std::exception_ptr read_failure_;
  Matrix gate_;
  Matrix up_;
  Matrix down_;
  Matrix biases_[3];
  mx_backend_expert expert_;
};

struct PluginExpert : Weights, Pinned {
  PluginExpert(const mx_backend& plugin, void* device) : plugin(plugin), device(device) {}
  ~PluginExpert() override {
    if (loaded) plugin.evict(device, handle);
  }

  const mx_backend& plugin;
  void* device;
  void* handle = nullptr;
  bool loaded = false;
};

class PluginDevice : public ExpertDevice {
 public:
  PluginDevice(const mx_backend& plugin, int number, WeightFormat format)
      : ExpertDevice(DescribePluginDevice(plugin, number)), plugin_(plugin), format_(format) {
    mx_backend_error error = {};
    CheckPluginCall(plugin.open(number, &device_, &error), error, info().name, "open");
  }

  ~PluginDevice() override { plugin_.close(device_); }

  int64_t Footprint(const ExpertSource& expert) const override {
    return plugin_.supports(device_, ExpertView(expert, format_).get());
  }

  std::vector<std::shared_ptr<const Weights>> Load(std::span<const ExpertSource> experts,
                                                   bool /*live*/, LoadProgress progress) override {
    std::vector<std::shared_ptr<const Weights>> loaded;
    for (const ExpertSource& source : experts) {
      const auto expert = std::make_shared<PluginExpert>(plugin_, device_);
      ExpertView view(source, format_);
      mx_backend_error error = {};
      const int32_t status = plugin_.load(device_, view.get(), &expert->handle, &error);
      expert->loaded = status == 0;
      view.ThrowIfReadFailed();
      CheckPluginCall(status, error, info().name,
                      std::format("load expert {} of layer {}", source.index, source.layer));
      loaded.push_back(expert);
      progress(source.matrices.bytes());
    }
    return loaded;
  }

  void Submit(Rows in, std::span<const ExpertTask> tasks, Rows out) override {
    tasks_.clear();
    for (const ExpertTask& task : tasks) {
      tasks_.push_back({static_cast<const PluginExpert*>(task.expert)->handle,
                        task.input_rows.data(), std::ssize(task.input_rows), task.first_output});
    }
    batch_ = {.struct_size = sizeof batch_,
              .width = in.width,
              .input = in.data,
              .input_stride = in.stride,
              .output = out.data,
              .output_stride = out.stride,
              .tasks = tasks_.data(),
              .task_count = std::ssize(tasks_)};
    submitted_ = Clock::now();
    mx_backend_error error = {};
    CheckPluginCall(plugin_.submit(device_, &batch_, &error), error, info().name, "start a batch");
  }

  double Wait() override {
    double seconds = 0;
    mx_backend_error error = {};
    CheckPluginCall(plugin_.wait(device_, &seconds, &error), error, info().name, "run a batch");
    return seconds > 0 ? seconds : SecondsSince(submitted_);
  }

 private:
  const mx_backend& plugin_;
  WeightFormat format_;
  void* device_ = nullptr;
  std::vector<mx_backend_task> tasks_;
  mx_backend_batch batch_ = {};
  Clock::time_point submitted_;
};

}  // namespace

std::unique_ptr<ExpertDevice> OpenPluginDevice(std::string_view kind, int number,
                                               WeightFormat format) {
  return std::make_unique<PluginDevice>(FindPlugin(kind), number, format);
}

}  // namespace mx
