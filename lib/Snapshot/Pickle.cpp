// A pickle is a program for a stack machine; CPython's Lib/pickletools.py describes each opcode.
// Containers refer to one another by number and nothing here recurses, so cycles do no harm.
#include "Snapshot/Pickle.h"

#include "Snapshot/Limits.h"
#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/Support/MathExtras.h>

namespace willfit::snapshot {
namespace {

using Type = Datum::Type;

enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Pop = '0',
  PopMark = '1',
  Duplicate = '2',
  Bytes4 = 'B',
  Bytes1 = 'C',
  Float = 'G',
  Int4 = 'J',
  Int1 = 'K',
  Int2 = 'M',
  None = 'N',
  PersistentId = 'P',
  BinaryPersistentId = 'Q',
  Reduce = 'R',
  String4 = 'T',
  String1 = 'U',
  Unicode4 = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Dict = 'd',
  Appends = 'e',
  Get1 = 'h',
  Instance = 'i',
  Get4 = 'j',
  List = 'l',
  Object = 'o',
  Put1 = 'q',
  Put4 = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Protocol = 0x80,
  NewObject,
  Extension1,
  Extension2,
  Extension4,
  Tuple1,
  Tuple2,
  Tuple3,
  True,
  False,
  Long1,
  Long4,
  Unicode1,
  Unicode8,
  Bytes8,
  EmptySet,
  AddItems,
  FrozenSet,
  NewObjectEx,
  StackGlobal,
  Memoize,
  Frame,
  ByteArray8,
};

/// A string's payload is its offset in the file, and then its length in this many bits.
constexpr int LengthBits = 24;
constexpr size_t LongestText = (size_t{1} << LengthBits) - 1;

constexpr StringRef WeightsAdvice =
    "it is a checkpoint, which holds weights and not a model or a memory snapshot; name its "
    "`config.json`, or use `willfit import --torch`";

void refuseOtherFormats(StringRef bytes) {
  constexpr StringRef OldCheckpoint = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  if (bytes.empty())
    refuse("it is empty");
  if (bytes.take_front(32).contains(OldCheckpoint) ||
      (bytes.starts_with("PK\3\4") && bytes.take_front(512).contains("/data.pkl")))
    refuse("{}", WeightsAdvice);
  if (bytes.starts_with("version https://git-lfs"))
    refuse("it is a Git LFS pointer, not the file itself; run `git lfs pull`");
  for (StringRef magic : {"PK\3\4", "\x1f\x8b", "BZh", "\xfd\x37zXZ", "\x28\xb5\x2f\xfd"})
    if (bytes.starts_with(magic))
      refuse("it is compressed; unpack it first");
  if (bytes.size() > 2 ? !isPickle(bytes) : bytes.front() != '\x80')
    refuse("it is not a pickle of protocol 2 to 5, as `torch.cuda.memory._dump_snapshot` writes");
  if (bytes.size() >= limits::FileBytes)
    refuse("it is larger than the limit of {} GiB", limits::FileBytes >> 30);
}

} // namespace

bool isPickle(StringRef bytes) {
  // A safetensors file opens with a length, which can look like the first two bytes.
  return bytes.size() > 2 && bytes[0] == '\x80' && 2 <= bytes[1] && bytes[1] <= 5 &&
         bytes.bytes_begin()[2] >= '(';
}

Pickle::Pickle(StringRef bytes) : bytes(bytes) {
  refuseOtherFormats(bytes);
  while (step()) {
  }
  if (stack.size() != 1 || !marks.empty())
    refuseDamage();
  memo = {};
}

StringRef Pickle::text(Datum value) const {
  if (value.type() != Type::Text)
    return "";
  return {bytes.data() + (value.payload() >> LengthBits), value.payload() & LongestText};
}

ArrayRef<Datum> Pickle::items(Datum container) const {
  if (container.type() != Type::List && container.type() != Type::Dict)
    return {};
  const Container &found = containers[container.payload()];
  return {found.items, found.size};
}

void Pickle::refuseDamage() const {
  refuse("it is damaged at byte {}", formatDigits(static_cast<int64_t>(position) - 1));
}

void Pickle::refuseCode(StringRef module, StringRef name) const {
  if (name.starts_with("_rebuild_") || name.ends_with("Storage") ||
      module.starts_with("torch.nn") ||
      (name == "OrderedDict" && bytes.take_front(4096).contains("_rebuild_")))
    refuse("{}", WeightsAdvice);
  constexpr size_t Longest = 80;
  refuse(
      "it is a pickle that would run {}, and willfit runs none; a memory snapshot holds only data",
      name.empty() ? "code"
                   : validUtf8(fmt::format("`{}.{}`", module.take_front(Longest),
                                           name.take_front(Longest))));
}

StringRef Pickle::take(uint64_t count) {
  if (count > bytes.size() - position)
    refuse("it is cut short after {} bytes; the process may have ended while it was written, or "
           "the copy may be incomplete",
           formatDigits(static_cast<int64_t>(bytes.size())));
  position += count;
  return {bytes.data() + position - count, count};
}

uint64_t Pickle::takeNumber(size_t width) {
  const unsigned char *digits = take(width).bytes_begin();
  uint64_t number = 0;
  while (width-- > 0)
    number = number << 8 | digits[width];
  return number;
}

void Pickle::spend(size_t words) {
  spent += words;
  if (spent + stack.size() > limits::Words)
    refuse("its values take more than the limit of {} GiB; record with a lower `max_entries`",
           limits::Words * sizeof(Datum) >> 30);
}

void Pickle::push(Datum value) {
  if (stack.size() == stack.capacity())
    spend(stack.size());
  stack.push_back(value);
}

void Pickle::pushLong(StringRef digits) {
  auto sign = static_cast<char>(!digits.empty() && (digits.back() & 0x80) != 0 ? 0xFF : 0);
  uint64_t low = 0;
  for (size_t index = 8; index-- > 0;)
    low = low << 8 | static_cast<uint8_t>(index < digits.size() ? digits[index] : sign);
  auto value = static_cast<int64_t>(low);
  if (digits.size() <= 8 && llvm::isInt<60>(value))
    push({Type::Integer, value});
  else
    push({Type::Wide, value & llvm::maxIntN(57)});
}

void Pickle::pushText(StringRef characters) {
  push({Type::Text, (characters.data() - bytes.data()) << LengthBits |
                        static_cast<int64_t>(std::min(characters.size(), LongestText))});
}

size_t Pickle::last(size_t count) const {
  if (stack.size() < count + (marks.empty() ? 0 : marks.back()))
    refuseDamage();
  return stack.size() - count;
}

size_t Pickle::popMark() {
  if (marks.empty())
    refuseDamage();
  size_t first = marks.back();
  marks.pop_back();
  return first;
}

void Pickle::remember(uint64_t index) {
  // A writer numbers values as it goes, so a number past the bytes so far could only waste memory.
  if (index > position)
    refuseDamage();
  if (index >= memo.size()) {
    spend(index + 1 - memo.size());
    memo.resize(index + 1, {Type::Unset, 0});
  }
  memo[index] = stack[last(1)];
}

void Pickle::recall(uint64_t index) {
  if (index >= memo.size() || memo[index].type() == Type::Unset)
    refuseDamage();
  push(memo[index]);
}

void Pickle::append(Container &container, Type type, ArrayRef<Datum> added) {
  if (type == Type::Dict && added.size() % 2 != 0)
    refuseDamage();
  auto keyOf = [](ArrayRef<Datum> list) {
    return StringRef(reinterpret_cast<const char *>(list.data()), list.size() * sizeof(Datum));
  };
  // Most of a snapshot is the same few lists of frames, written out again for each event.
  constexpr size_t ShortestShared = 4;
  bool isShared = type == Type::List && container.size == 0 && added.size() >= ShortestShared;
  if (auto known = isShared ? knownLists.find(keyOf(added)) : knownLists.end();
      known != knownLists.end()) {
    container = {reinterpret_cast<Datum *>(const_cast<char *>(known->data())),
                 static_cast<uint32_t>(added.size())};
    return;
  }
  if (size_t size = container.size + added.size(); size > container.capacity && !added.empty()) {
    size_t capacity = std::max(size, size_t{2} * container.size);
    spend(capacity + (isShared ? ShortestShared : 0));
    auto *items = arena.Allocate<Datum>(capacity);
    std::copy_n(container.items, container.size, items);
    container = {items, container.size, static_cast<uint32_t>(capacity)};
  }
  llvm::copy(added, container.items + container.size);
  container.size += added.size();
  if (isShared) {
    container.capacity = 0;
    knownLists.insert(keyOf({container.items, container.size}));
  }
}

void Pickle::make(Type type, size_t first) {
  spend(sizeof(Container) / sizeof(Datum));
  append(containers.emplace_back(), type, ArrayRef(stack).drop_front(first));
  stack.resize(first);
  push({type, static_cast<int64_t>(containers.size() - 1)});
}

void Pickle::extend(Type type, size_t first) {
  Datum target = stack[last(stack.size() - first + 1)];
  if (target.type() != type)
    refuseDamage();
  append(containers[target.payload()], type, ArrayRef(stack).drop_front(first));
  stack.resize(first);
}

bool Pickle::step() {
  auto opcode = static_cast<Opcode>(takeNumber(1));
  auto integer = [&](int64_t value) { push({Type::Integer, value}); };
  auto opaque = [&](uint64_t length) {
    take(length);
    push({Type::Opaque, 0});
  };
  switch (opcode) {
    // clang-format off
  case Opcode::Stop: return false;
  case Opcode::Protocol: take(1); break;
  case Opcode::Frame: take(8); break;
  case Opcode::Pop: stack.resize(last(1)); break;
  case Opcode::PopMark: stack.resize(popMark()); break;
  case Opcode::Duplicate: push(stack[last(1)]); break;

  case Opcode::None: push({}); break;
  case Opcode::True: integer(1); break;
  case Opcode::False: integer(0); break;
  case Opcode::Int1: integer(static_cast<uint8_t>(takeNumber(1))); break;
  case Opcode::Int2: integer(static_cast<uint16_t>(takeNumber(2))); break;
  case Opcode::Int4: integer(static_cast<int32_t>(takeNumber(4))); break;
  case Opcode::Long1: pushLong(take(takeNumber(1))); break;
  case Opcode::Long4: pushLong(take(takeNumber(4))); break;
  case Opcode::Float: opaque(8); break;
  case Opcode::Bytes1: opaque(takeNumber(1)); break;
  case Opcode::Bytes4: opaque(takeNumber(4)); break;
  case Opcode::Bytes8: case Opcode::ByteArray8: opaque(takeNumber(8)); break;
  case Opcode::Unicode1: case Opcode::String1: pushText(take(takeNumber(1))); break;
  case Opcode::Unicode4: case Opcode::String4: pushText(take(takeNumber(4))); break;
  case Opcode::Unicode8: pushText(take(takeNumber(8))); break;

  case Opcode::EmptyList: case Opcode::EmptyTuple: case Opcode::EmptySet:
    make(Type::List, last(0)); break;
  case Opcode::List: case Opcode::Tuple: case Opcode::FrozenSet: make(Type::List, popMark()); break;
  case Opcode::Tuple1: make(Type::List, last(1)); break;
  case Opcode::Tuple2: make(Type::List, last(2)); break;
  case Opcode::Tuple3: make(Type::List, last(3)); break;
  case Opcode::EmptyDict: make(Type::Dict, last(0)); break;
  case Opcode::Dict: make(Type::Dict, popMark()); break;
  case Opcode::Append: extend(Type::List, last(1)); break;
  case Opcode::Appends: case Opcode::AddItems: extend(Type::List, popMark()); break;
  case Opcode::SetItem: extend(Type::Dict, last(2)); break;
  case Opcode::SetItems: extend(Type::Dict, popMark()); break;

  case Opcode::Memoize: remember(memo.size()); break;
  case Opcode::Put1: remember(takeNumber(1)); break;
  case Opcode::Put4: remember(takeNumber(4)); break;
  case Opcode::Get1: recall(takeNumber(1)); break;
  case Opcode::Get4: recall(takeNumber(4)); break;

  case Opcode::Reduce: case Opcode::Build: case Opcode::Object: case Opcode::NewObject:
  case Opcode::NewObjectEx: case Opcode::Extension1: case Opcode::Extension2:
  case Opcode::Extension4: case Opcode::PersistentId: case Opcode::BinaryPersistentId:
    refuseCode("", "");
  // clang-format on
  case Opcode::StackGlobal:
    refuseCode(text(stack[last(2)]), text(stack[last(1)]));
  case Opcode::Global:
  case Opcode::Instance: {
    auto [module, rest] = bytes.substr(position).split('\n');
    refuseCode(module, rest.split('\n').first);
  }
  case Opcode::Mark:
    if (marks.size() == limits::OpenContainers)
      refuse("it is nested more deeply than the limit of {}", limits::OpenContainers);
    marks.push_back(stack.size());
    break;
  default:
    refuseDamage();
  }
  return true;
}

} // namespace willfit::snapshot
