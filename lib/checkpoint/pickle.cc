#include "checkpoint/pickle.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <format>
#include <span>
#include <utility>

#include "base/error.h"
#include "checkpoint/limits.h"

namespace mx {
namespace {

// A tensor takes about 25 operations and 10 objects.
constexpr int64_t kMaxOperations = 1 << 23;
constexpr size_t kMaxObjects = 1 << 21;
constexpr size_t kMaxStringBytes = 4096;
// PyTorch numbers its storages.
constexpr size_t kMaxStorageKeyBytes = 64;

enum class Kind : uint8_t {
  kOpaque,  // None, a bool, a float or a list: nothing that describes a tensor
  kInteger,
  kString,
  kTuple,
  kDictionary,  // `items` are keys and values in turn
  kStorageType,
  kStorage,  // `items` are the persistent id
  kTensor,   // `items` are the arguments that rebuild it
  kMakeDictionary,
  kMakeTensor,
  kMakeParameter,
};

// Objects point into the machine's arena, so cycles and deep nesting cost nothing to free.
struct Object {
  Kind kind = Kind::kOpaque;
  int64_t number = 0;
  std::string_view text = {};
  std::vector<Object*> items = {};
};

struct Global {
  std::string_view name;
  Kind kind;
  std::string_view type_name = {};
};

constexpr Global kAllowedGlobals[] = {
    {"collections.OrderedDict", Kind::kMakeDictionary},
    {"torch._utils._rebuild_tensor_v2", Kind::kMakeTensor},
    {"torch._utils._rebuild_parameter", Kind::kMakeParameter},
    {"torch._utils._rebuild_parameter_with_state", Kind::kMakeParameter},
    {"torch.FloatStorage", Kind::kStorageType, "F32"},
    {"torch.HalfStorage", Kind::kStorageType, "F16"},
    {"torch.BFloat16Storage", Kind::kStorageType, "BF16"},
    {"torch.DoubleStorage", Kind::kStorageType, "F64"},
    {"torch.LongStorage", Kind::kStorageType, "I64"},
    {"torch.IntStorage", Kind::kStorageType, "I32"},
    {"torch.ShortStorage", Kind::kStorageType, "I16"},
    {"torch.CharStorage", Kind::kStorageType, "I8"},
    {"torch.ByteStorage", Kind::kStorageType, "U8"},
    {"torch.BoolStorage", Kind::kStorageType, "BOOL"},
};

// The names are those of Python's pickle module.
enum class Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kInst = 'i',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

class Unpickler {
 public:
  Unpickler(std::string_view pickle, std::string_view source) : rest_(pickle), source_(source) {}

  std::map<std::string, PickledTensor> ReadTensors() {
    const Object& root = Run();
    if (root.kind != Kind::kDictionary) Damaged("it does not hold a dictionary of tensors");
    CheckLimit(root.items.size() / 2, kMaxTensors, source_, "tensors");
    std::map<std::string, PickledTensor> tensors;
    for (size_t i = 0; i < root.items.size(); i += 2) {
      const std::string name(Expect(root.items[i], Kind::kString).text);
      if (root.items[i + 1]->kind != Kind::kTensor) {
        Fail(Code::kUnsupported,
             "{}: the entry '{}' is not a tensor; mx reads a model's state dictionary, not a "
             "training checkpoint",
             source_, name);
      }
      if (!tensors.emplace(name, Describe(root.items[i + 1]->items)).second)
        Damaged("it has a tensor twice");
    }
    return tensors;
  }

 private:
  [[noreturn]] void Damaged(std::string_view why) const {
    Fail(Code::kBadFile, "{} is damaged: {}", source_, why);
  }

  Object& Expect(Object* object, Kind kind, size_t min_items = 0) const {
    if (object->kind != kind || object->items.size() < min_items) {
      Damaged("an object is not of the kind that its place calls for");
    }
    return *object;
  }

  std::string_view Take(size_t count) {
    if (count > rest_.size()) Damaged("it ends early");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <class Number>
  Number Read() {
    Number number{};
    std::memcpy(&number, Take(sizeof number).data(), sizeof number);
    return number;
  }

  std::string_view ReadLine() {
    const std::string_view line = Take(std::min(rest_.find('\n'), kMaxStringBytes));
    Take(1);
    return line;
  }

  void Push(Object object) {
    CheckLimit(arena_.size() + 1, kMaxObjects, source_, "objects");
    stack_.push_back(&arena_.emplace_back(std::move(object)));
  }
  void PushInteger(int64_t number) { Push({.kind = Kind::kInteger, .number = number}); }

  void PushLong() {
    const std::string_view bytes = Take(Read<uint8_t>());
    if (bytes.size() > sizeof(int64_t)) Damaged("a number is too large");
    int64_t number = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    std::memcpy(&number, bytes.data(), bytes.size());
    PushInteger(number);
  }

  void PushString(size_t length) {
    if (length > kMaxStringBytes) Damaged("a name is too long");
    Push({.kind = Kind::kString, .text = Take(length)});
  }

  void PushGlobal(std::string_view module, std::string_view name) {
    const std::string full_name = std::format("{}.{}", module, name);
    const auto* global = std::ranges::find(kAllowedGlobals, full_name, &Global::name);
    if (global == std::end(kAllowedGlobals)) {
      Fail(Code::kUnsupported,
           "{} names the callable {}, which is not one that builds tensors; mx runs no code from a "
           "checkpoint",
           source_, full_name);
    }
    Push({.kind = global->kind, .text = global->type_name});
  }

  std::vector<Object*> Pop(size_t count) {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back())) {
      Damaged("an operation lacks its operands");
    }
    std::vector<Object*> popped(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  std::vector<Object*> PopToMark() {
    if (marks_.empty()) Damaged("an operation lacks its mark");
    std::vector<Object*> popped = Pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return popped;
  }

  Object* Top() const {
    if (stack_.empty()) Damaged("an operation lacks its operands");
    return stack_.back();
  }

  // Picklers number what they remember in order, from 0 or 1.
  void Remember(size_t index) {
    if (index > memo_.size() + 1) Damaged("its objects are numbered out of order");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = Top();
  }

  void Recall(size_t index) {
    if (index >= memo_.size() || memo_[index] == nullptr)
      Damaged("it refers to an object that it has not made");
    stack_.push_back(memo_[index]);
  }

  void SetItems(const std::vector<Object*>& pairs) {
    if (pairs.size() % 2 != 0) Damaged("a key has no value");
    std::vector<Object*>& items = Expect(Top(), Kind::kDictionary).items;
    items.insert(items.end(), pairs.begin(), pairs.end());
  }

  // The first `count` items: later ones say nothing of the weights.
  std::vector<Object*> Fields(Object* tuple, int64_t count) const {
    const std::vector<Object*>& items = Expect(tuple, Kind::kTuple, count).items;
    return {items.begin(), items.begin() + count};
  }

  void Call(const Object& callable, Object* arguments) {
    if (callable.kind == Kind::kMakeTensor) {
      Push({.kind = Kind::kTensor, .items = Fields(arguments, 4)});
    } else if (callable.kind == Kind::kMakeParameter) {
      stack_.push_back(&Expect(Fields(arguments, 1)[0], Kind::kTensor));
    } else if (callable.kind == Kind::kMakeDictionary &&
               Expect(arguments, Kind::kTuple).items.empty()) {
      Push({.kind = Kind::kDictionary});
    } else {
      Damaged("it calls something that builds neither a tensor nor an empty dictionary");
    }
  }

  const Object& Run() {
    for (int64_t count = 0; count < kMaxOperations; ++count) {
      const auto opcode = static_cast<Opcode>(Read<uint8_t>());
      if (opcode == Opcode::kStop) return *Top();
      Execute(opcode);
    }
    Fail(Code::kBadFile, "{} has more operations than the limit of {}", source_, kMaxOperations);
  }

  void Execute(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case kProto:
        return void(Take(1));
      case kFrame:
        return void(Take(8));
      case kMark:
        return marks_.push_back(stack_.size());
      case kBinFloat:
        Take(8);
        [[fallthrough]];
      case kNone:
      case kNewTrue:
      case kNewFalse:
      case kEmptyList:
        return stack_.push_back(&opaque_);
      case kAppend:
      case kBuild:  // sets a state dictionary's version notes
        return void(Pop(1));
      case kAppends:
        return void(PopToMark());
      case kBinInt1:
        return PushInteger(Read<uint8_t>());
      case kBinInt2:
        return PushInteger(Read<uint16_t>());
      case kBinInt:
        return PushInteger(Read<int32_t>());
      case kLong1:
        return PushLong();
      case kShortBinUnicode:
        return PushString(Read<uint8_t>());
      case kBinUnicode:
        return PushString(Read<uint32_t>());
      case kEmptyTuple:
        return Push({.kind = Kind::kTuple});
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return Push({.kind = Kind::kTuple,
                     .items = Pop(static_cast<size_t>(opcode) - static_cast<size_t>(kTuple1) + 1)});
      case kTuple:
        return Push({.kind = Kind::kTuple, .items = PopToMark()});
      case kEmptyDict:
        return Push({.kind = Kind::kDictionary});
      case kSetItem:
        return SetItems(Pop(2));
      case kSetItems:
        return SetItems(PopToMark());
      case kBinPut:
        return Remember(Read<uint8_t>());
      case kLongBinPut:
        return Remember(Read<uint32_t>());
      case kMemoize:
        return Remember(memo_.size());
      case kBinGet:
        return Recall(Read<uint8_t>());
      case kLongBinGet:
        return Recall(Read<uint32_t>());
      case kGlobal:
      case kInst: {
        const std::string_view module = ReadLine();
        PushGlobal(module, ReadLine());
        if (opcode == kInst) break;
        return;
      }
      case kStackGlobal: {
        const std::vector<Object*> names = Pop(2);
        return PushGlobal(Expect(names[0], Kind::kString).text,
                          Expect(names[1], Kind::kString).text);
      }
      case kBinPersId:
        return Push({.kind = Kind::kStorage, .items = Fields(Pop(1)[0], 3)});
      case kReduce: {
        const std::vector<Object*> call = Pop(2);
        return Call(*call[0], call[1]);
      }
      case kStop:
        break;
    }
    Fail(Code::kUnsupported, "{} uses pickle operation {}, which is not one that builds tensors",
         source_, static_cast<int>(opcode));
  }

  int64_t Extent(Object* object) const {
    const int64_t number = Expect(object, Kind::kInteger).number;
    if (number < 0) Damaged("a size, stride or offset is negative");
    return number;
  }

  std::vector<int64_t> Extents(Object* tuple) const {
    const std::vector<Object*>& items = Expect(tuple, Kind::kTuple).items;
    CheckLimit(items.size(), kMaxDimensions, source_, "dimensions in a tensor");
    std::vector<int64_t> extents(items.size());
    std::ranges::transform(items, extents.begin(), [&](Object* item) { return Extent(item); });
    return extents;
  }

  // The arguments are a storage, an offset, sizes and strides; a storage is "storage", a type and
  // a key.
  PickledTensor Describe(std::span<Object* const> arguments) const {
    const std::vector<Object*>& storage = Expect(arguments[0], Kind::kStorage).items;
    PickledTensor tensor;
    tensor.storage_key = Expect(storage[2], Kind::kString).text;
    if (tensor.storage_key.size() > kMaxStorageKeyBytes) Damaged("a storage's name is too long");
    tensor.type_name = Expect(storage[1], Kind::kStorageType).text;
    tensor.offset = Extent(arguments[1]);
    tensor.shape = Extents(arguments[2]);
    tensor.strides = Extents(arguments[3]);
    if (tensor.shape.size() != tensor.strides.size()) Damaged("sizes and strides differ in number");
    return tensor;
  }

  std::string_view rest_;
  std::string_view source_;
  Object opaque_;
  std::deque<Object> arena_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::vector<Object*> memo_;
};

}  // namespace

std::map<std::string, PickledTensor> ReadPickledTensors(std::string_view pickle,
                                                        std::string_view source) {
  return Unpickler(pickle, source).ReadTensors();
}

}  // namespace mx
