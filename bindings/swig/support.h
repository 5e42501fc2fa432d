// What the generated wrappers of every language share.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include <mx/mx.h>

// A struct of mx.h that owns what its pointers lead to.
template <class Struct>
class Owning : public Struct {
 public:
  Owning() : Struct(MX_INIT(Struct)) {}

  void Hold(std::shared_ptr<const void> resource) { held_.push_back(std::move(resource)); }

  // Returns a copy that lasts as long as the struct, or null for null.
  template <class Item>
  Item* Copy(const Item* items, int64_t count) {
    if (items == nullptr) return nullptr;
    const auto copy = std::make_shared<std::vector<Item>>(items, items + count);
    Hold(copy);
    return copy->data();
  }

  char* Copy(const char* text) {
    return text == nullptr ? nullptr : Copy(text, static_cast<int64_t>(std::strlen(text)) + 1);
  }

 private:
  std::vector<std::shared_ptr<const void>> held_;
};

// The wrappers make every struct as an Owning one.
template <class Struct>
Owning<Struct>& Owner(Struct* base) {
  return *static_cast<Owning<Struct>*>(base);
}
