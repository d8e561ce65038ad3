#include "Support/Encoding.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/Endian.h>

namespace willfit {

namespace {

constexpr char32_t ByteOrderMark = 0xFEFF;

struct WideForm {
  size_t width;
  bool isBigEndian;

  char32_t unit(StringRef bytes, size_t index) const {
    char32_t value = 0;
    for (size_t i = 0; i < width; ++i)
      value = value << 8 | bytes.bytes_begin()[(index * width) + (isBigEndian ? i : width - 1 - i)];
    return value;
  }
};

} // namespace

/// Without a mark, the zeros in the first character tell, since every format here begins in ASCII.
static std::optional<WideForm> findWideForm(StringRef bytes) {
  for (WideForm form : {WideForm{4, false}, {4, true}, {2, false}, {2, true}}) {
    char32_t first = bytes.size() < form.width ? 0 : form.unit(bytes, 0);
    auto ascii = static_cast<char>(first);
    if (first == ByteOrderMark || (first < 0x80 && (llvm::isPrint(ascii) || llvm::isSpace(ascii))))
      return form;
  }
  return std::nullopt;
}

bool isWideText(StringRef bytes) { return findWideForm(bytes).has_value(); }

static void append(std::string &text, char32_t character) {
  std::array<char, UNI_MAX_UTF8_BYTES_PER_CODE_POINT> buffer{};
  char *end = buffer.data();
  if (llvm::ConvertCodePointToUTF8(character, end))
    text.append(buffer.data(), end);
  else
    text += "\uFFFD";
}

/// Part of a unit at the end, as `echo >>` leaves, is dropped.
static std::string decodeWide(StringRef bytes, WideForm form) {
  std::string text;
  size_t count = bytes.size() / form.width;
  for (size_t i = form.unit(bytes, 0) == ByteOrderMark; i < count; ++i) {
    char32_t character = form.unit(bytes, i);
    if (character >> 10 == 0x36 && i + 1 < count && form.unit(bytes, i + 1) >> 10 == 0x37)
      character = 0x10000 + ((character & 0x3FF) << 10) + (form.unit(bytes, ++i) & 0x3FF);
    append(text, character);
  }
  return text;
}

/// Eight bytes at a time.
static bool isPlainAscii(StringRef bytes) {
  uint64_t seen = 0;
  for (; bytes.size() >= sizeof seen; bytes = bytes.drop_front(sizeof seen))
    seen |= llvm::support::endian::read64le(bytes.data());
  return (seen & 0x8080'8080'8080'8080) == 0 && llvm::isASCII(bytes);
}

std::string decodeText(StringRef bytes) {
  if (std::optional<WideForm> form = findWideForm(bytes))
    return decodeWide(bytes, *form);
  bytes.consume_front("\xEF\xBB\xBF");
  if (isPlainAscii(bytes))
    return bytes.str();
  // Where Windows-1252 differs from Latin-1: its bytes 0x80 to 0x9F.
  constexpr std::u16string_view Windows = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8DŽ\x8F\x90‘’“”•–—˜™š›œ\x9DžŸ";
  static_assert(Windows.size() == 0x20);
  std::string text;
  for (const llvm::UTF8 *at = bytes.bytes_begin(); at != bytes.bytes_end();) {
    const llvm::UTF8 *start = at;
    bool isLegal = llvm::isLegalUTF8String(&at, bytes.bytes_end());
    text += llvm::toStringRef(ArrayRef(start, at));
    if (!isLegal) {
      append(text, *at < 0xA0 ? Windows[*at - 0x80] : *at);
      ++at;
    }
  }
  return text;
}

StringRef lineEndingOf(StringRef text) {
  StringRef rest = text.substr(text.find_first_of("\r\n"));
  return rest.starts_with("\r\n") ? "\r\n" : rest.starts_with("\r") ? "\r" : "\n";
}

} // namespace willfit
