// libyaml is what PyYAML wraps, so a file parses here as it does for the frameworks.
#include "Recipe/Yaml.h"

#include "Support/Diagnostic.h"
#include "Support/Limits.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/JSON.h>

#include <yaml.h>

namespace willfit::recipe {

const Entry *Node::find(StringRef name) const {
  for (const Entry &entry : llvm::reverse(entries))
    if (kind == Kind::Mapping && entry.name == name)
      return &entry;
  return nullptr;
}

namespace {

constexpr size_t MostExpandedBytes = 4 * limits::RecipeBytes;
constexpr size_t MostKeys = 10'000;
constexpr size_t MostMergedKeys = 50'000;

StringRef textOf(const yaml_char_t *text) {
  return text ? reinterpret_cast<const char *>(text) : "";
}

constexpr StringRef HardSpace = "\u00A0";
constexpr StringRef HardSpaceAdvice =
    "this line has a non-breaking space, which YAML takes for a letter; type a plain one";

/// With both quotes.
size_t quotedLength(StringRef text) {
  size_t end = 1;
  while (end < text.size() && text[end] != text[0])
    end += text[0] == '"' && text[end] == '\\' ? 2 : 1;
  return end + 1;
}

/// If the text is JSON, overwrites its non-breaking spaces, and the comments that DeepSpeed allows,
/// with as many spaces.
void blankJsonAsides(std::string &text, size_t start) {
  bool isOpen = false;
  for (size_t at = start, length = 0; at < text.size(); at += length) {
    StringRef rest = StringRef(text).drop_front(at);
    bool startsWord = at == start || StringRef(" \t\r\n,{}[]\"").contains(text[at - 1]);
    length = 1;
    if (rest.starts_with(HardSpace) && isOpen)
      length = HardSpace.size();
    else if (startsWord && (rest.starts_with("//") || rest.starts_with("#")))
      length = std::min(rest.find_first_of("\r\n"), rest.size());
    else if (startsWord && rest.starts_with("/*"))
      length = std::min(rest.find("*/", 2), rest.size() - 2) + 2;
    else if (isOpen |= rest[0] == '{'; !isOpen && !llvm::isSpace(rest[0]))
      return;
    if (rest[0] == '"' || (rest[0] == '\'' && startsWord))
      length = quotedLength(rest);
    else if (length > 1 && rest[0] != '#')
      std::replace_if(
          &text[at], &text[at + length], [](char c) { return c != '\r' && c != '\n'; }, ' ');
  }
}

class YamlParser {
public:
  YamlParser(const SourceFile &source, std::deque<Node> &nodes)
      : source(source), nodes(nodes), text(source.text) {
    // The editor's stand-in for a byte-order mark is no part of the first key.
    constexpr StringRef NoWidth = "\u200B";
    size_t start = StringRef(text).starts_with(NoWidth) ? NoWidth.size() : 0;
    blankJsonAsides(text, start);
    for (size_t offset = start; offset <= text.size(); ++offset)
      if ((text[offset] & 0xC0) != 0x80)
        characterStarts.push_back(offset);
    // JSON writes an emoji as two escaped surrogates, which YAML forbids. `scalar` reads them.
    for (size_t at = 0; (at = StringRef(text).find_insensitive("\\ud", at)) < text.size(); ++at)
      if (StringRef digits = StringRef(text).substr(at + 3, 3);
          digits.size() == 3 && digits[0] >= '8' && llvm::all_of(digits, llvm::isHexDigit))
        text[at + 2] = 'e';
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, reinterpret_cast<yaml_char_t *>(text.data()) + start,
                                 text.size() - start);
  }
  YamlParser(const YamlParser &) = delete;
  YamlParser &operator=(const YamlParser &) = delete;
  ~YamlParser() {
    yaml_event_delete(&event);
    yaml_parser_delete(&parser);
  }

  void parse() {
    advance();
    if (advance() != YAML_DOCUMENT_START_EVENT)
      reject(source.range(0, 0), "the recipe is empty");
    advance();
    if (Entry top = value(0); top.value->kind != Node::Kind::Mapping)
      rejectSyntax(top.valueRange.begin - source.base,
                   "a recipe holds lines of the form `key: value`");
    advance();
    // A last `---` with nothing after it does no harm.
    if (advance() == YAML_DOCUMENT_START_EVENT &&
        (advance() != YAML_SCALAR_EVENT || event.data.scalar.length > 0))
      reject(range().atBegin(), "a second document starts here, and a recipe is one");
  }

  /// In order. A `#` in one of them starts no comment.
  std::vector<SourceRange> scalars;

private:
  [[noreturn]] static void reject(SourceRange range, std::string message, Diag id = Diag::Syntax) {
    throw Failure{.id = id, .message = std::move(message), .range = range};
  }

  /// libyaml notices what a web page left in the text late, and has only vague words for it.
  [[noreturn]] void rejectSyntax(size_t at, std::string message) const {
    StringRef rest = StringRef(text).substr(at);
    if (rest.starts_with("\t"))
      reject(source.range(at, at), "YAML is indented with spaces, not tabs");
    if (rest.starts_with("```"))
      reject(source.range(at, at), "this is Markdown's fence round the recipe; delete the line");
    for (size_t start : source.lineStarts) {
      if (start > at)
        break;
      StringRef line = StringRef(text).substr(start).drop_while(
          [](char c) { return llvm::isAlnum(c) || StringRef("_-.: ").contains(c); });
      size_t space = text.size() - line.size();
      if (line.starts_with(HardSpace) && !StringRef(text).slice(start, space).contains(": "))
        reject(source.range(space, space), HardSpaceAdvice.str());
    }
    reject(source.range(at, at), std::move(message));
  }

  size_t offsetOf(const yaml_mark_t &mark) const {
    return characterStarts[std::min(mark.index, characterStarts.size() - 1)];
  }
  SourceRange range() const {
    return source.range(offsetOf(event.start_mark), offsetOf(event.end_mark));
  }

  yaml_event_type_t advance() {
    yaml_event_delete(&event);
    if (yaml_parser_parse(&parser, &event))
      return event.type;
    size_t at = parser.error == YAML_READER_ERROR ? std::min(parser.problem_offset, text.size())
                                                  : offsetOf(parser.problem_mark);
    rejectSyntax(at, fmt::format("this is not valid YAML or JSON: {}",
                                 parser.problem ? parser.problem : "it is too large"));
  }

  Entry value(size_t depth) {
    if (depth > limits::Nesting)
      reject(range(), fmt::format("this nests more than {} deep", limits::Nesting),
             Diag::LimitExceeded);
    if (event.type == YAML_ALIAS_EVENT) {
      auto [named, size] = anchors.lookup(textOf(event.data.alias.anchor));
      if (!named)
        reject(range(), "no anchor before this has its name");
      expandedSize += size;
      if (expandedSize > MostExpandedBytes)
        reject(range(),
               fmt::format("the aliases up to here stand for more than the limit of {} MiB",
                           MostExpandedBytes >> 20),
               Diag::LimitExceeded);
      return {.value = named, .valueRange = range()};
    }
    Node &node = nodes.emplace_back(Node{.range = range()});
    size_t sizeBefore = expandedSize;
    std::string anchor;
    if (event.type == YAML_SCALAR_EVENT) {
      anchor = textOf(event.data.scalar.anchor);
      scalar(node);
    } else if (event.type == YAML_SEQUENCE_START_EVENT) {
      anchor = textOf(event.data.sequence_start.anchor);
      node.kind = Node::Kind::List;
      node.isFlow = event.data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE;
      while (advance() != YAML_SEQUENCE_END_EVENT)
        node.entries.push_back(value(depth + 1));
    } else {
      anchor = textOf(event.data.mapping_start.anchor);
      mapping(node, depth);
    }
    // A block's end is marked at whatever follows it, past any comments.
    if (node.isFlow)
      node.range.end = range().end;
    else if (!node.entries.empty())
      node.range.end = std::max(node.range.end, node.entries.back().valueRange.end);
    expandedSize += 1 + node.text.size();
    if (!anchor.empty())
      anchors[anchor] = {&node, expandedSize - sizeBefore};
    return {.value = &node, .valueRange = node.range};
  }

  void scalar(Node &node) {
    node.text.assign(reinterpret_cast<const char *>(event.data.scalar.value),
                     event.data.scalar.length);
    if (StringRef written =
            StringRef(source.text)
                .slice(node.range.begin - source.base, node.range.end - source.base);
        written.starts_with("\"") && written.contains_insensitive("\\ud"))
      if (auto json = llvm::expectedToOptional(llvm::json::parse(written)))
        node.text = *json->getAsString();
    bool isNull = event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                  llvm::is_contained({"~", "null", "Null", "NULL", "None"}, node.text);
    node.kind = isNull || node.text.empty() ? Node::Kind::Null : Node::Kind::Scalar;
    // A block scalar's end is marked past the line breaks that follow it.
    node.range.end =
        node.range.begin + StringRef(text)
                               .slice(node.range.begin - source.base, node.range.end - source.base)
                               .rtrim()
                               .size();
    scalars.push_back(node.range);
  }

  void mapping(Node &node, size_t depth) {
    node.kind = Node::Kind::Mapping;
    node.isFlow = event.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE;
    std::vector<Entry> merged;
    while (advance() != YAML_MAPPING_END_EVENT) {
      // Keys are searched for one by one.
      if (node.entries.size() == MostKeys)
        reject(range(), fmt::format("this mapping has more than the limit of {} keys", MostKeys),
               Diag::LimitExceeded);
      Entry key = value(depth + 1);
      if (StringRef name = key.value->text;
          name.starts_with(HardSpace) || name.ends_with(HardSpace))
        reject(key.valueRange, HardSpaceAdvice.str());
      advance();
      Entry &entry = node.entries.emplace_back(value(depth + 1));
      entry.name = key.value->text;
      entry.nameRange = key.valueRange;
      // The value of a key that has no colon is marked at whatever follows.
      if (entry.valueRange.begin == entry.valueRange.end &&
          !StringRef(text).drop_front(key.valueRange.end - source.base).ltrim().starts_with(":"))
        entry.valueRange = nodes.back().range = key.valueRange.atEnd();
      if (entry.name == "<<")
        merge(entry, merged);
    }
    node.entries.insert(node.entries.begin(), merged.begin(), merged.end());
  }

  /// Of several mappings the first wins, so it goes last.
  void merge(const Entry &entry, std::vector<Entry> &merged) {
    bool isList = entry.value->kind == Node::Kind::List;
    for (const Entry &each : llvm::reverse(isList ? ArrayRef(entry.value->entries) : entry)) {
      if (each.value->kind != Node::Kind::Mapping)
        reject(each.valueRange, "`<<` merges mappings, and this is none");
      mergedCount += each.value->entries.size();
      if (mergedCount > MostMergedKeys)
        reject(each.valueRange,
               fmt::format("this merges more than the limit of {} keys", MostMergedKeys),
               Diag::LimitExceeded);
      for (const Entry &inner : each.value->entries)
        merged.emplace_back(inner).isMerged = true;
    }
  }

  const SourceFile &source;
  std::deque<Node> &nodes;
  std::string text;
  /// libyaml counts characters.
  std::vector<size_t> characterStarts;
  yaml_parser_t parser{};
  yaml_event_t event{};
  /// Each with what it adds to `expandedSize`.
  llvm::StringMap<std::pair<const Node *, size_t>> anchors;
  /// The nodes and their text so far, were each alias written out.
  size_t expandedSize = 0;
  size_t mergedCount = 0;
};

} // namespace

YamlFile::YamlFile(const SourceFile &source) : source(source) {
  if (source.text.size() > limits::RecipeBytes)
    throw Failure{.id = Diag::LimitExceeded,
                  .message =
                      fmt::format("a recipe may have {} MiB at most", limits::RecipeBytes >> 20),
                  .range = source.range(0, 0)};
  YamlParser parser(source, nodes);
  parser.parse();
  StringRef text = source.text;
  auto scalar = parser.scalars.begin();
  for (size_t at = text.find('#'); at != StringRef::npos; at = text.find('#', at + 1)) {
    SourceRange sign = source.range(at, at + 1);
    while (scalar != parser.scalars.end() && scalar->end <= sign.begin)
      ++scalar;
    if (scalar != parser.scalars.end() && scalar->contains(sign))
      continue;
    size_t end = std::min(text.find_first_of("\r\n", at), text.size());
    comments.push_back(source.range(std::exchange(at, end), end));
  }
}

} // namespace willfit::recipe
