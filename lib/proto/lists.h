// Protobuf counts a list's new string or message before it allocates it. If that allocation fails,
// destroying the list crashes. So items are added only by AddItem: never by the generated add_
// functions, by protobuf's parser (see MergeFields), or by copying a message (see CopyOf).
#pragma once

#include <memory>
#include <utility>

#include <google/protobuf/repeated_field.h>
#include <google/protobuf/repeated_ptr_field.h>

namespace mx {

// Leaves the list as it was if it fails.
template <class Item, class... Arguments>
Item& AddItem(google::protobuf::RepeatedPtrField<Item>& list, Arguments&&... arguments) {
  list.Reserve(list.size() + 1);
  auto item = std::make_unique<Item>(std::forward<Arguments>(arguments)...);
  Item& added = *item;
  list.AddAllocated(item.release());
  return added;
}

template <class Number>
Number& AddItem(google::protobuf::RepeatedField<Number>& list) {
  return *list.Add();
}

}  // namespace mx
