#include "Import/Json.h"

#include "Import/Import.h"
#include "Support/Encoding.h"
#include "Support/JsonGuards.h"
#include "Support/Limits.h"

namespace willfit {

bool looksLikeJson(StringRef bytes) {
  // The zeros and marks are those of UTF-16 and of a byte-order mark.
  constexpr llvm::StringLiteral Skipped =
      llvm::StringLiteral::withInnerNUL(" \t\r\n\0\xEF\xBB\xBF\xFE\xFF");
  StringRef start = bytes.take_front(4096).ltrim(Skipped);
  return start.starts_with("{") || start.starts_with("[");
}

/// A parsed value takes 40 bytes, and an object a table of 4 KiB.
static constexpr size_t MostValues = 2'000'000;
static constexpr size_t MostObjects = 100'000;

/// What hand-written JSON gets wrong, and the parser has only vague words for.
static StringRef findSlip(StringRef rest) {
  if (rest.starts_with("//") || rest.starts_with("/*") || rest.starts_with("#"))
    return "a comment";
  if (rest.starts_with("'") || rest.starts_with("“") || rest.starts_with("”"))
    return "a quote other than `\"`";
  if (rest.starts_with("True") || rest.starts_with("False") || rest.starts_with("None"))
    return "Python's spelling of `true`, `false` or `null`";
  if (rest.consume_front(",") && rest.ltrim().take_front().find_first_of("]}") == 0)
    return "a comma after the last item";
  return "";
}

/// Also checks the limits on size, since the parser has none.
static std::string withoutPythonNumbers(StringRef rest) {
  std::string text;
  size_t values = 0;
  size_t objects = 0;
  bool isInString = false;
  while (!rest.empty()) {
    char c = rest.front();
    if (!isInString && (rest.consume_front("NaN") || rest.consume_front("Infinity") ||
                        rest.consume_front("-Infinity"))) {
      text += "null";
      continue;
    }
    if (!isInString) {
      // Pasted from a page, it stands for a space.
      if (rest.consume_front("\u00A0")) {
        text += ' ';
        continue;
      }
      if (StringRef slip = findSlip(rest); !slip.empty())
        refuse("line {} has {}, which JSON does not allow", StringRef(text).count('\n') + 1, slip);
      if ((c == ',' || c == '[') && ++values > MostValues)
        refuse("its JSON has more than {} values", MostValues);
      if (c == '{' && ++objects > MostObjects)
        refuse("its JSON has more than {} objects", MostObjects);
    }
    size_t length = isInString && c == '\\' ? 2 : 1;
    if (c == '"')
      isInString = !isInString;
    text += rest.take_front(length);
    rest = rest.substr(length);
  }
  return text;
}

llvm::json::Value parseJson(StringRef bytes) {
  if (bytes.size() > limits::FileBytes)
    refuse("its JSON is larger than the limit of {} MiB", limits::FileBytes >> 20);
  std::string text = withoutPythonNumbers(decodeText(bytes));
  if (nestsDeeperThan(text, limits::JsonNesting))
    refuse("its JSON nests more than {} deep", limits::JsonNesting);
  llvm::Expected<llvm::json::Value> value = llvm::json::parse(text);
  if (!value)
    refuse("its JSON is broken or cut short: {}", llvm::toString(value.takeError()));
  avoidIntegerOverflow(*value);
  return std::move(*value);
}

llvm::json::Object parseJsonObject(StringRef bytes) {
  llvm::json::Value json = parseJson(bytes);
  if (!json.getAsObject())
    refuse("it is JSON, but not an object");
  return std::move(*json.getAsObject());
}

} // namespace willfit
