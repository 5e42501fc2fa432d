#pragma once

#include <string>

#include "base/file.h"
#include "base/pinned.h"

namespace mx {

// Of the shared library or program that this code is in.
Path OwnLibraryFolder();

// Opens a shared library for good, and finds a function in it.
void* LoadFunction(const Path& library, const char* name);

// Opens, for good, a library on the loader's own search path, and finds a function in it.
void* LoadSystemFunction(const char* library, const char* name);

// For a library that takes a setting only from the environment: gives a variable a value for a
// while, unless the user has given it one.
class DefaultVariable : Pinned {
 public:
  DefaultVariable(const char* name, const std::string& value);
  ~DefaultVariable();

 private:
  const char* added_ = nullptr;
};

}  // namespace mx
