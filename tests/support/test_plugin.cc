#include "support/test_plugin.h"

#include <cstring>
#include <memory>

#include <mx/mx.hpp>

namespace mx::test {
namespace {

TestPlugin* active = nullptr;

struct Device {
  void* inner = nullptr;
  const mx_backend_batch* batch = nullptr;
};

const mx_backend& Example() { return *mx_backend_entry(MX_BACKEND_VERSION); }
Device& Own(void* device) { return *static_cast<Device*>(device); }

int32_t PlantedFault(mx_backend_error* error) {
  std::strncpy(error->message, "planted fault", sizeof error->message);
  return 1;
}

mx_backend MakeTable() {
  mx_backend table = Example();
  table.kind = "test";
  table.open = [](int32_t number, void** device, mx_backend_error* error) {
    if (!active->on_open()) return PlantedFault(error);
    auto own = std::make_unique<Device>();
    if (const int32_t status = Example().open(number, &own->inner, error)) return status;
    *device = own.release();
    ++active->open_devices;
    return 0;
  };
  table.close = [](void* device) {
    --active->open_devices;
    Example().close(Own(device).inner);
    delete &Own(device);
  };
  table.supports = [](void* device, const mx_backend_expert* expert) {
    return active->accepts(*expert) ? Example().supports(Own(device).inner, expert) : -1;
  };
  table.load = [](void* device, const mx_backend_expert* expert, void** loaded,
                  mx_backend_error* error) {
    if (!active->on_load()) return PlantedFault(error);
    const int32_t status = Example().load(Own(device).inner, expert, loaded, error);
    if (status == 0) ++active->loads;
    return status;
  };
  table.evict = [](void* device, void* loaded) {
    ++active->evictions;
    Example().evict(Own(device).inner, loaded);
  };
  table.submit = [](void* device, const mx_backend_batch* batch, mx_backend_error* error) {
    Own(device).batch = batch;
    return active->on_submit() ? Example().submit(Own(device).inner, batch, error)
                               : PlantedFault(error);
  };
  table.wait = [](void* device, double* seconds, mx_backend_error* error) {
    const int32_t status = Example().wait(Own(device).inner, seconds, error);
    active->tamper(*Own(device).batch);
    return active->on_wait() ? status : PlantedFault(error);
  };
  return table;
}

}  // namespace

const mx_backend& TestPlugin::Table() {
  static const mx_backend table = MakeTable();
  return table;
}

TestPlugin::TestPlugin() {
  active = this;
  RegisterBackend(Table());
}

TestPlugin::~TestPlugin() { active = nullptr; }

}  // namespace mx::test
