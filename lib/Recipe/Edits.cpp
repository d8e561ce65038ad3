#include "Recipe/Edits.h"

#include "Support/Encoding.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace willfit::recipe {

namespace json = llvm::json;

static bool isPlainWord(StringRef text) {
  return !text.empty() && (llvm::isAlpha(text.front()) || text.front() == '_') &&
         llvm::all_of(text,
                      [](char c) { return llvm::isAlnum(c) || StringRef("_./-").contains(c); });
}

/// On one line. YAML needs no quotes round a word.
static std::string spell(const json::Value &value, bool isJson) {
  auto spellItem = [&](const json::Value &item) { return spell(item, isJson); };
  if (const json::Array *items = value.getAsArray())
    return "[" + joinMapped(*items, spellItem) + "]";
  if (const json::Object *keys = value.getAsObject())
    return "{" +
           joinMapped(json::sortedElements(*keys),
                      [&](const auto *each) {
                        return spellItem(each->first.str()) + ": " + spellItem(each->second);
                      }) +
           "}";
  if (std::optional<StringRef> text = value.getAsString(); text && !isJson && isPlainWord(*text))
    return text->str();
  std::string literal;
  llvm::raw_string_ostream(literal) << value;
  return literal;
}

std::string KeyChange::str() const {
  return fmt::format(fmt::runtime(appends ? "{}: [..., {}]" : "{}: {}"), path, spell(value, false));
}

namespace {

class Editor {
public:
  Editor(const YamlFile &file, SourceRange after)
      : source(file.source), root(file.root()), after(after), text(source.text),
        newline(lineEndingOf(text)) {}

  void change(const KeyChange &change) {
    const Node *parent = &root;
    auto [name, rest] = StringRef(change.path).split('.');
    const Entry *entry = parent->find(name);
    // What an alias or a merge shares with other keys is replaced, and not changed where it stands.
    while (entry && isOwn(*entry) && !rest.empty() && entry->value->kind == Node::Kind::Mapping) {
      parent = entry->value;
      std::tie(name, rest) = rest.split('.');
      entry = parent->find(name);
    }
    if (entry && rest.empty() && isOwn(*entry) && change.appends && !entry->value->entries.empty())
      return append(*entry->value, change.value);
    if (!entry && change.value.getAsNull())
      return;
    json::Value *value = &pendingValue(*parent, name, entry);
    for (; !rest.empty(); rest = rest.split('.').second) {
      if (!value->getAsObject())
        *value = json::Object();
      value = &(*value->getAsObject())[rest.split('.').first.str()];
    }
    if (!change.appends)
      *value = change.value;
    else if (json::Array *items = value->getAsArray())
      items->push_back(change.value);
    else
      *value = json::Array{change.value};
  }

  std::vector<FixIt> finish() && {
    for (const Pending &each : pending)
      if (each.entry && !each.entry->isMerged)
        replace(*each.parent, *each.entry, each.value);
      else
        add(*each.parent, each.name, each.value);
    // Several collections can end at one place, where the innermost must have its item first.
    llvm::stable_sort(edits, [](const Edit &a, const Edit &b) {
      return std::tie(a.range.begin, a.range.end, b.ownerBegin) <
             std::tie(b.range.begin, b.range.end, a.ownerBegin);
    });
    // Editors differ on the order of insertions at one place.
    std::vector<FixIt> joined;
    for (FixIt &edit : edits)
      if (!joined.empty() && joined.back().range.end == edit.range.begin)
        joined.back() = {joined.back().range.through(edit.range),
                         joined.back().replacement + edit.replacement};
      else
        joined.push_back(std::move(edit));
    return joined;
  }

private:
  struct Edit : FixIt {
    /// Where the key's value, or the collection that gains an item, begins.
    uint32_t ownerBegin;
  };

  struct Pending {
    const Node *parent;
    std::string name;
    const Entry *entry;
    json::Value value;
  };

  static bool isOwn(const Entry &entry) {
    return !entry.isMerged && entry.valueRange == entry.value->range;
  }

  /// A copy of what an alias stands for, whose size the parser has bounded.
  static json::Value copyOf(const Node &node) {
    json::Array items;
    json::Object keys;
    for (const Entry &each : node.entries)
      if (node.kind == Node::Kind::List)
        items.push_back(copyOf(*each.value));
      else if (each.name != "<<")
        keys[each.name] = copyOf(*each.value);
    if (node.kind == Node::Kind::Scalar) {
      if (int64_t integer = 0; llvm::to_integer(node.text, integer, 10))
        return integer;
      double real = 0;
      return llvm::to_float(node.text, real) && std::isfinite(real) ? json::Value(real) : node.text;
    }
    return node.kind == Node::Kind::List      ? json::Value(std::move(items))
           : node.kind == Node::Kind::Mapping ? json::Value(std::move(keys))
                                              : nullptr;
  }

  json::Value &pendingValue(const Node &parent, StringRef name, const Entry *entry) {
    for (Pending &each : pending)
      if (each.parent == &parent && each.name == name)
        return each.value;
    return pending
        .emplace_back(Pending{&parent, name.str(), entry, entry ? copyOf(*entry->value) : nullptr})
        .value;
  }

  size_t local(uint32_t offset) const { return offset - source.base; }

  SourceRange lineEndAfter(SourceRange range) const {
    size_t end = std::min(text.find_first_of("\r\n", local(range.end)), text.size());
    return source.range(end, end);
  }

  /// What stands before the place on its line.
  StringRef lineBefore(uint32_t offset) const {
    StringRef before = text.take_front(local(offset));
    return before.substr(before.find_last_of("\r\n") + 1);
  }

  /// That of a key's line, which may begin with YAML's `?`.
  std::string indentOf(const Entry &entry) const {
    StringRef before = lineBefore(entry.nameRange.begin).ltrim("\u200B");
    return std::string(countCharacters(before.split('?').first), ' ');
  }

  void replace(const Node &parent, const Entry &entry, const json::Value &value) {
    SourceRange range = entry.valueRange;
    StringRef old = text.slice(local(range.begin), local(range.end));
    std::string spelt = spell(value, root.isFlow);
    if (value.getAsBoolean() && (old == "True" || old == "False"))
      spelt.front() = llvm::toUpper(spelt.front());
    // Aliases of the old value follow it.
    StringRef untagged = old.starts_with("!") ? old.drop_until(llvm::isSpace).ltrim() : old;
    if (untagged.starts_with("&"))
      spelt = untagged.take_until(llvm::isSpace).str() + " " + spelt;
    if (range.begin == entry.nameRange.end)
      spelt = (parent.isFlow ? "" : newline + indentOf(entry)) + ": " + spelt;
    else if (old.empty() || (!entry.value->isFlow && isOwn(entry) && !entry.value->entries.empty()))
      std::tie(range.begin, spelt) = std::pair(afterColon(entry), " " + spelt);
    edits.push_back({{range, spelt}, range.begin});
  }

  uint32_t afterColon(const Entry &entry) const {
    size_t colon = text.find(':', local(entry.nameRange.end));
    return source.range(colon, colon + 1).end;
  }

  void addToFlow(const Node &parent, const std::string &item) {
    if (parent.entries.empty()) {
      edits.push_back({{{parent.range.end - 1, parent.range.end - 1},
                        (filled.insert(&parent).second ? "" : ", ") + item},
                       parent.range.begin});
      return;
    }
    const Entry &last = parent.entries.back();
    StringRef indent = lineBefore((last.nameRange ? last.nameRange : last.valueRange).begin);
    edits.push_back({{last.valueRange.atEnd(),
                      "," + (indent.trim().empty() ? newline + indent.str() : " ") + item},
                     parent.range.begin});
  }

  void append(const Node &list, const json::Value &item) {
    SourceRange last = list.entries.back().valueRange;
    if (list.isFlow)
      return addToFlow(list, spell(item, root.isFlow));
    // An item may stand on a line below its dash.
    StringRef line = lineBefore(last.begin);
    while (!line.ltrim(" :").starts_with("-") && line.data() > text.data())
      line = lineBefore(source.base + static_cast<uint32_t>(line.data() - text.data()) - 1);
    edits.push_back(
        {{lineEndAfter(last), fmt::format("{}{:{}}- {}", newline, "", line.split('-').first.size(),
                                          spell(item, false))},
         list.range.begin});
  }

  std::string blockOf(StringRef name, const json::Value &value, const std::string &indent) const {
    std::string lines = newline + indent + name.str() + ":";
    if (const json::Object *keys = value.getAsObject())
      for (const auto *each : json::sortedElements(*keys))
        lines += blockOf(each->first, each->second, indent + "  ");
    else
      lines += " " + spell(value, false);
    return lines;
  }

  void add(const Node &parent, const std::string &name, const json::Value &value) {
    if (parent.isFlow)
      return addToFlow(parent, spell(name, root.isFlow) + ": " + spell(value, root.isFlow));
    const Entry *last = &parent.entries.back();
    for (const Entry &each : parent.entries)
      if (!each.isMerged && each.nameRange.begin == after.begin)
        last = &each;
    edits.push_back({{lineEndAfter(last->valueRange), blockOf(name, value, indentOf(*last))},
                     parent.range.begin});
  }

  const SourceFile &source;
  const Node &root;
  SourceRange after;
  StringRef text;
  std::string newline;
  std::deque<Pending> pending;
  /// The empty collections that have gained an item.
  std::set<const Node *> filled;
  std::vector<Edit> edits;
};

} // namespace

std::vector<FixIt> editsFor(const YamlFile &file, ArrayRef<KeyChange> changes, SourceRange after) {
  Editor editor(file, after);
  for (const KeyChange &change : changes)
    editor.change(change);
  return std::move(editor).finish();
}

std::string editedText(const SourceFile &source, ArrayRef<FixIt> edits) {
  std::string text = source.text;
  for (const FixIt &edit : llvm::reverse(edits))
    text.replace(edit.range.begin - source.base, edit.range.end - edit.range.begin,
                 edit.replacement);
  return text;
}

} // namespace willfit::recipe
