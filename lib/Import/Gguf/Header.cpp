#include "Import/Gguf/Header.h"

#include "Import/Import.h"
#include "Support/Text.h"

#include <llvm/ADT/StringSet.h>
#include <llvm/Support/Endian.h>

namespace willfit::gguf {
namespace {

constexpr StringRef Magic = "GGUF";
constexpr uint64_t MostHeaderBytes = uint64_t{256} << 20;
constexpr uint64_t MostKeys = 65'536;
constexpr uint64_t LongestName = 1024;
constexpr uint64_t LongestKeptArray = 1024;
constexpr uint64_t MostElements = uint64_t{1} << 40;
constexpr uint32_t MostAxes = 4;

enum ValueType : uint8_t { U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64 };
/// Of each value type. That of a string is its length's.
constexpr auto ValueBytes = std::to_array<uint64_t>({1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8});

/// Throws Truncated at the end of the bytes.
class HeaderReader {
public:
  explicit HeaderReader(StringRef bytes) : bytes(bytes) {}

  Header read() {
    if (take(Magic.size()) != Magic)
      refuse("it does not begin with `GGUF`");
    checkVersion(number<uint32_t>());
    uint64_t tensors = count("tensors", MostTensors);
    uint64_t keys = count("keys", MostKeys);
    Header header;
    for (uint64_t index = 0; index < keys; ++index) {
      StringRef key = name("key");
      if (!header.keys.try_emplace(key, entry(key)).second)
        refuse("it has the key `{}` twice", printable(validUtf8(key)));
    }
    llvm::StringSet<> names;
    for (uint64_t index = 0; index < tensors; ++index)
      if (const StoredTensor &added = header.tensors.emplace_back(tensor());
          !names.insert(added.name).second)
        refuse("it has the tensor `{}` twice", printable(added.name));
    header.length = at;
    return header;
  }

private:
  void expect(uint64_t items, uint64_t each) const {
    if (items > (MostHeaderBytes - at) / each)
      refuse("its header is damaged: by what it says before byte {}, it would be over {} MiB", at,
             MostHeaderBytes >> 20);
    if (at + items * each > bytes.size())
      throw Truncated{at + items * each};
  }

  StringRef take(uint64_t length) {
    expect(length, 1);
    return {bytes.data() + std::exchange(at, at + length), length};
  }

  template <typename T> T number() {
    return llvm::support::endian::read<T>(take(sizeof(T)).data(), llvm::endianness::little);
  }

  static void checkVersion(uint32_t version) {
    if (version != 0 && (version & 0xffff) == 0)
      refuse("it is a big-endian GGUF file, which llama.cpp loads only on such a machine; use the "
             "little-endian one");
    if (version != 2 && version != 3)
      refuse("it is GGUF version {}, and only 2 and 3 are read", version);
  }

  uint64_t count(StringRef what, uint64_t most) {
    auto stated = number<uint64_t>();
    if (stated > most)
      refuse("its header claims {} {}, and the limit is {}", stated, what, most);
    return stated;
  }

  StringRef name(StringRef what) {
    auto length = number<uint64_t>();
    if (length == 0 || length > LongestName)
      refuse("its header is damaged: a {} at byte {} has a name of {} bytes, and the limit is {}",
             what, at, length, LongestName);
    return take(length);
  }

  ValueType valueType(StringRef key) {
    auto type = number<uint32_t>();
    if (type >= ValueBytes.size())
      refuse("its key `{}` has the unknown type {}", printable(validUtf8(key)), type);
    return static_cast<ValueType>(type);
  }

  int64_t integer(ValueType type) {
    StringRef digits = take(ValueBytes[type]);
    uint64_t value = 0;
    for (unsigned char digit : llvm::reverse(digits))
      value = value << 8 | digit;
    bool isSigned = type == I8 || type == I16 || type == I32 || type == I64;
    return isSigned ? llvm::SignExtend64(value, 8 * digits.size())
                    : static_cast<int64_t>(std::min<uint64_t>(value, INT64_MAX));
  }

  Entry entry(StringRef key) {
    Entry read;
    ValueType type = valueType(key);
    uint64_t items = 1;
    if (type == Array) {
      read.isArray = true;
      type = valueType(key);
      items = number<uint64_t>();
    }
    if (type == Array)
      refuse("its key `{}` is an array of arrays, which llama.cpp does not read",
             printable(validUtf8(key)));
    expect(items, ValueBytes[type]);
    if (type == String && !read.isArray)
      read.text = validUtf8(take(number<uint64_t>()).take_front(LongestName));
    else if (type == String)
      for (; items > 0; --items)
        take(number<uint64_t>());
    else if (type == F32 || type == F64 || items > LongestKeptArray)
      take(items * ValueBytes[type]);
    else
      for (; items > 0; --items)
        read.integers.push_back(integer(type));
    return read;
  }

  StoredTensor tensor() {
    StoredTensor read{validUtf8(name("tensor"))};
    auto rank = number<uint32_t>();
    if (rank > MostAxes)
      refuse("its tensor `{}` has {} axes, and the limit is {}", printable(read.name), rank,
             MostAxes);
    for (uint64_t elements = 1; rank > 0; --rank) {
      auto size = number<uint64_t>();
      if (size > MostElements / elements)
        refuse("its tensor `{}` has more than 2^40 elements", printable(read.name));
      elements *= std::max<uint64_t>(size, 1);
      read.shape.insert(read.shape.begin(), static_cast<int64_t>(size));
    }
    if (read.shape.empty())
      read.shape = {1};
    auto id = number<uint32_t>();
    read.type = findGgmlType(id);
    if (!read.type)
      refuse("its tensor `{}` has the type {}, which llama.cpp has dropped or only a fork has",
             printable(read.name), id);
    if (read.shape.back() % read.type->blockElements != 0)
      refuse("its tensor `{}` has rows of {}, but `{}` comes in blocks of {}", printable(read.name),
             read.shape.back(), read.type->name, read.type->blockElements);
    number<uint64_t>(); // where its data lies
    return read;
  }

  StringRef bytes;
  uint64_t at = 0;
};

} // namespace

int64_t StoredTensor::elements() const { return llvm::product_of(shape); }

StringRef Header::text(StringRef key) const {
  auto found = keys.find(key);
  return found == keys.end() ? StringRef() : found->second.text;
}

std::optional<int64_t> Header::integer(StringRef key, size_t index) const {
  auto found = keys.find(key);
  if (found == keys.end())
    return std::nullopt;
  const Entry &entry = found->second;
  size_t item = entry.isArray ? index : 0;
  return item < entry.integers.size() ? std::optional(entry.integers[item]) : std::nullopt;
}

int64_t Header::tensorBytes() const {
  return llvm::sum_of(llvm::map_range(tensors, std::mem_fn(&StoredTensor::bytes)));
}

Kind Header::kind() const {
  StringRef type = text("general.type");
  StringRef architecture = text("general.architecture");
  if (type == "adapter" || keys.contains("adapter.type") || architecture == "controlvector")
    return Kind::Adapter;
  if (type == "imatrix")
    return Kind::Imatrix;
  if (type == "mmproj" || architecture == "clip")
    return Kind::Projector;
  // The first part of a split model may hold the keys alone.
  return tensors.empty() && partCount() == 1 ? Kind::Vocabulary : Kind::Model;
}

bool isGguf(StringRef bytes) {
  // A model file could begin with these letters, but has no zero byte in place of the version.
  return bytes.consume_front(Magic) && (bytes.size() < 4 || bytes.take_front(4).contains('\0'));
}

std::variant<Header, Truncated> readHeader(StringRef prefix) try {
  return HeaderReader(prefix).read();
} catch (const Truncated &truncated) {
  return truncated;
}

std::vector<std::string> partPaths(StringRef path) {
  constexpr size_t Digits = 5;
  StringRef stem = path;
  unsigned number = 0;
  unsigned count = 0;
  auto consumeNumber = [&](StringRef after, unsigned &value) {
    bool isRead = stem.consume_back(after) && stem.size() > Digits &&
                  !stem.take_back(Digits).getAsInteger(10, value);
    stem = isRead ? stem.drop_back(Digits) : stem;
    return isRead;
  };
  if (!consumeNumber(".gguf", count) || !consumeNumber("-of-", number) || !stem.consume_back("-") ||
      number == 0 || number > count)
    return {path.str()};
  std::vector<std::string> paths;
  for (unsigned part = 1; part <= count; ++part)
    paths.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", stem, part, count));
  return paths;
}

} // namespace willfit::gguf
