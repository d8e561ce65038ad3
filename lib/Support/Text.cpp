#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/Unicode.h>

namespace willfit {

size_t countCharacters(StringRef utf8) {
  return llvm::count_if(utf8.bytes(), [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

static bool isPrintableAscii(StringRef text) {
  return llvm::all_of(text, [](char c) { return llvm::isPrint(c); });
}

size_t displayWidth(StringRef utf8) {
  if (isPrintableAscii(utf8))
    return utf8.size();
  int width = llvm::sys::unicode::columnWidthUTF8(utf8);
  return width < 0 ? countCharacters(utf8) : width;
}

/// Control characters, and those that break a line or reorder the text after them.
static bool steers(llvm::UTF32 c) {
  return c < 0x20 || (0x7F <= c && c < 0xA0) || (0x2028 <= c && c <= 0x202E) ||
         (0x2066 <= c && c <= 0x2069);
}

std::string validUtf8(StringRef bytes) {
  return llvm::json::isUTF8(bytes) ? bytes.str() : llvm::json::fixUTF8(bytes);
}

std::string printable(StringRef utf8) {
  if (isPrintableAscii(utf8))
    return utf8.str();
  std::string text;
  for (const llvm::UTF8 *at = utf8.bytes_begin(); at != utf8.bytes_end();) {
    const llvm::UTF8 *start = at;
    llvm::UTF32 c = *at;
    // A path need not be UTF-8.
    if (c < 0x80 || !llvm::isLegalUTF8Sequence(at, utf8.bytes_end()))
      ++at;
    else
      llvm::convertUTF8Sequence(&at, utf8.bytes_end(), &c, llvm::lenientConversion);
    if (steers(c))
      text += c == '\t' ? ' ' : '?';
    else
      text += utf8.substr(start - utf8.bytes_begin(), at - start);
  }
  return text;
}

std::string stringLiteral(StringRef text) {
  // The language has no other escapes.
  constexpr StringRef Escaped = "\n\t\\\"";
  std::string literal = "\"";
  for (size_t at = 0; (at = text.find_first_of(Escaped)) != StringRef::npos;
       text = text.drop_front(at + 1))
    literal += printable(validUtf8(text.take_front(at))) + '\\' + "nt\\\""[Escaped.find(text[at])];
  return literal + printable(validUtf8(text)) + '"';
}

std::string counted(int64_t count, StringRef singular, StringRef plural) {
  if (count == 1)
    return fmt::format("1 {}", singular);
  return plural.empty() ? fmt::format("{} {}s", count, singular)
                        : fmt::format("{} {}", count, plural);
}

std::string alternatives(ArrayRef<StringRef> words, StringRef conjunction) {
  auto quote = [](StringRef word) { return fmt::format("`{}`", word); };
  if (words.size() < 2)
    return joinMapped(words, quote);
  return fmt::format("{} {} {}", joinMapped(words.drop_back(), quote), conjunction,
                     quote(words.back()));
}

static bool differsBySwap(StringRef a, StringRef b) {
  if (a.size() != b.size())
    return false;
  size_t i = std::mismatch(a.begin(), a.end(), b.begin()).first - a.begin();
  return i + 1 < a.size() && a[i] == b[i + 1] && a[i + 1] == b[i] &&
         a.substr(i + 2) == b.substr(i + 2);
}

void SpellingCorrector::consider(StringRef candidate) {
  size_t allowed = std::min<size_t>(written.size() / 3, 4);
  if (candidate.size() + allowed < written.size() || written.size() + allowed < candidate.size())
    return;
  std::string lower = candidate.lower();
  size_t distance = differsBySwap(written, lower) ? 1 : StringRef(written).edit_distance(lower);
  if (distance <= allowed && distance < closestDistance) {
    closest = candidate.str();
    closestDistance = distance;
  }
}

} // namespace willfit
