#include "Scenario/Shell.h"

#include "Support/Encoding.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::commands {

const std::string &Word::known(StringRef what) const {
  if (!unexpanded.empty())
    throw CommandError{fmt::format(
        "{} depends on `{}`, which willfit does not expand; write its value in its place", what,
        unexpanded)};
  return text;
}

static bool isInName(char c) { return llvm::isAlnum(c) || c == '_'; }

bool isAssignment(StringRef word) {
  StringRef name = word.take_while(isInName);
  return !name.empty() && !llvm::isDigit(name[0]) && word.drop_front(name.size()).starts_with("=");
}

std::string joinWords(ArrayRef<std::string> words) {
  return joinMapped(
      words,
      [](StringRef word) { return "'" + llvm::join(llvm::split(word, '\''), R"('\'')") + "'"; },
      " ");
}

std::string plainText(StringRef pasted) {
  static constexpr auto Replacements =
      std::to_array<std::pair<StringRef, StringRef>>({{"\r\n", "\n"},
                                                      {"\r", "\n"},
                                                      {"\u00a0", " "},
                                                      {"\u200b", ""},
                                                      {" \u2013", " --"},
                                                      {" \u2014", " --"}});
  std::string text = decodeText(pasted);
  for (auto [written, meant] : Replacements)
    text = llvm::join(llvm::split(text, written), meant);
  return text;
}

namespace {

class Splitter {
public:
  explicit Splitter(StringRef text) : rest(text) {}

  std::vector<Words> split() {
    std::vector<Words> all(1);
    while (skipBlanks(), !rest.empty()) {
      if (skipRedirection())
        continue;
      if (rest.starts_with("#")) {
        rest = rest.drop_until([](char c) { return c == '\n'; });
      } else if (StringRef("\n;&|").contains(rest[0])) {
        rest = rest.drop_front();
        // No command starts with an option, so such a line has lost its backslash.
        if (!rest.ltrim().starts_with("-"))
          all.emplace_back();
      } else {
        all.back().push_back(readWord());
      }
    }
    llvm::erase_if(all, [](const Words &words) { return words.empty(); });
    return all;
  }

private:
  /// A backslash, or Windows' caret or backtick, that ends a line; and the next line's prompt.
  bool skipContinuation(StringRef marks) {
    if (rest.empty() || !marks.contains(rest[0]))
      return false;
    StringRef after = rest.drop_front().ltrim(" \t");
    if (!after.consume_front("\n") && !after.empty())
      return false;
    if (after.starts_with("> ") && after.drop_front().ltrim(' ').starts_with("-"))
      after = after.drop_front();
    rest = after;
    return true;
  }

  void skipBlanks() {
    // Lines that were joined into one keep their backslashes.
    do
      rest = rest.ltrim(" \t");
    while (skipContinuation("\\^`") || rest.consume_front("\\ "));
  }

  bool skipRedirection() {
    StringRef after = rest.starts_with("&>")   ? rest.drop_front()
                      : llvm::isDigit(rest[0]) ? rest.drop_front()
                                               : rest;
    if (!after.starts_with(">") && !after.starts_with("<"))
      return false;
    rest = after.ltrim("<>");
    rest.consume_front("&");
    skipBlanks();
    readWord();
    if (rest.starts_with(">") && after.starts_with("<"))
      throw CommandError{"the command still has a placeholder in `<` and `>`; fill it in"};
    return true;
  }

  /// At `$` or a backtick. It stays in the text as it was written.
  void readExpansion(Word &word) {
    size_t length = 1 + rest.drop_front().take_while(isInName).size();
    std::string shown = rest.take_front(length).str();
    if (rest.starts_with("${") || rest.starts_with("$(") || rest.starts_with("`")) {
      char closer = rest[0] == '`' ? '`' : rest[1] == '{' ? '}' : ')';
      size_t depth = 1;
      for (length = closer == '`' ? 1 : 2; length < rest.size() && depth > 0; ++length)
        depth += rest[length] == closer ? -1 : closer != '`' && rest[length] == rest[1];
      if (depth > 0)
        throw CommandError{fmt::format("the command lacks a closing `{}`", closer)};
      shown = closer == '}' ? "$" + rest.drop_front(2).take_while(isInName).str() : "$(...)";
    } else if (rest.starts_with("$@") || rest.starts_with("$*") || rest.starts_with("$'")) {
      shown = rest.take_front(2);
    }
    if (shown != "$" && word.unexpanded.empty())
      word.unexpanded = shown;
    take(word, length);
  }

  void readQuoted(Word &word, StringRef closer, bool expands) {
    while (!rest.consume_front(closer)) {
      if (rest.empty())
        throw CommandError{fmt::format("the command lacks a closing `{}`", closer)};
      if (expands && rest.consume_front("\\\n"))
        continue;
      if (expands && (rest[0] == '$' || rest[0] == '`')) {
        readExpansion(word);
        continue;
      }
      if (expands && rest.size() > 1 && rest[0] == '\\' && StringRef("\"\\$`").contains(rest[1]))
        rest = rest.drop_front();
      take(word, 1);
    }
  }

  Word readWord() {
    Word word;
    while (!rest.empty() && !StringRef(" \t\n;&|<>").contains(rest[0])) {
      if (skipContinuation("\\"))
        continue;
      if (rest.consume_front("'"))
        readQuoted(word, "'", false);
      else if (rest.consume_front("\""))
        readQuoted(word, "\"", true);
      else if (rest.consume_front("\u2018"))
        readQuoted(word, "\u2019", false);
      else if (rest.consume_front("\u201c"))
        readQuoted(word, "\u201d", true);
      else if (rest[0] == '$' || rest[0] == '`')
        readExpansion(word);
      else {
        rest.consume_front("\\");
        take(word, 1);
      }
    }
    return word;
  }

  void take(Word &word, size_t length) {
    word.text += rest.take_front(length);
    rest = rest.substr(length);
  }

  StringRef rest;
};

} // namespace

std::vector<Words> splitCommands(StringRef text) {
  if (text.size() > MostCommandBytes)
    throw CommandError{
        fmt::format("the command is longer than the limit of {} KiB", MostCommandBytes >> 10)};
  return Splitter(plainText(text)).split();
}

} // namespace willfit::commands
