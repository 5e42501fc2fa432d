#include "base/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>

#include "base/error.h"

namespace mx {
namespace {

// Null if there is no memory, since nothing could catch an exception while the library loads.
const Path* FindOwnLibrary() noexcept try {
  Dl_info info{};
  std::error_code ignored;
  dladdr(reinterpret_cast<const void*>(&FindOwnLibrary), &info);
  return new Path(
      std::filesystem::absolute(info.dli_fname != nullptr ? info.dli_fname : "", ignored));
} catch (const std::bad_alloc&) {
  return nullptr;
}

// The loader may know it by a relative path, so this is settled before the host changes folder.
const Path* const kOwnLibrary = FindOwnLibrary();

}  // namespace

Path OwnLibraryFolder() {
  if (kOwnLibrary == nullptr) throw std::bad_alloc();
  return kOwnLibrary->parent_path();
}

void* LoadFunction(const Path& library, const char* name) {
  // The loader has a lock of its own, but ThreadSanitizer, which hosts run too, cannot see it.
  static std::mutex loading;
  const std::lock_guard lock(loading);
  if (!Exists(library)) Fail(Code::kNotFound, "there is no file at '{}'", library.string());
  // A bare file name would make the loader search its own folders.
  void* handle = dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) Fail(Code::kBadFile, "cannot load {}: {}", library.string(), dlerror());
  void* function = dlsym(handle, name);
  if (function == nullptr) {
    dlclose(handle);
    Fail(Code::kBadFile, "{} does not export {}", library.string(), name);
  }
  return function;
}

void* LoadSystemFunction(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) Fail(Code::kNotFound, "cannot load {}: {}", library, dlerror());
  void* function = dlsym(handle, name);
  if (function == nullptr) Fail(Code::kUnsupported, "{} is too old: it lacks {}", library, name);
  return function;
}

DefaultVariable::DefaultVariable(const char* name, const std::string& value) {
  if (std::getenv(name) != nullptr) return;
  if (setenv(name, value.c_str(), 0) != 0) Fail(Code::kOutOfMemory, "cannot set {}", name);
  added_ = name;
}

DefaultVariable::~DefaultVariable() {
  if (added_ != nullptr) unsetenv(added_);
}

}  // namespace mx
