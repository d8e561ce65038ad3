// The input is a recipe. Each line `#--- NAME` in it starts another file, which it may name.
#include "Targets.h"

#include "Import/Import.h"
#include "Recipe/ModelOfRecipe.h"
#include "Recipe/RecipeSet.h"
#include "Scenario/SettingKind.h"
#include "Syntax/Parser.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/VirtualFileSystem.h>
#include <llvm/Support/xxhash.h>

namespace willfit::test {

using namespace recipe;

static constexpr StringRef RecipePath = "/recipe.yml";

static StringRef addCompanions(llvm::vfs::InMemoryFileSystem &files, StringRef bytes) {
  SmallVector<StringRef> parts;
  bytes.split(parts, "#--- ");
  for (StringRef part : llvm::drop_begin(parts))
    if (auto [name, text] = part.split('\n'); !name.empty() && llvm::isAlpha(name.front()) &&
                                              !name.contains("..") && llvm::isAlpha(name.back()))
      files.addFile("/" + name, 0, llvm::MemoryBuffer::getMemBufferCopy(text));
  return parts.front();
}

static bool holds(const Node &node, const llvm::json::Value &value) {
  if (const llvm::json::Array *items = value.getAsArray())
    return std::ranges::equal(node.entries, *items, [](const Entry &entry, const auto &item) {
      return holds(*entry.value, item);
    });
  if (const llvm::json::Object *keys = value.getAsObject())
    return llvm::all_of(*keys, [&](const auto &each) {
      const Entry *entry = node.find(each.first);
      return entry && holds(*entry->value, each.second);
    });
  if (value.getAsNull())
    return node.kind == Node::Kind::Null;
  std::string literal;
  llvm::raw_string_ostream(literal) << value;
  return value.getAsString().value_or(literal).equals_insensitive(node.text);
}

static void requireMade(const YamlFile &edited, const KeyChange &change) {
  const Node *node = &edited.root();
  for (StringRef name : llvm::split(change.path, '.'))
    node = node && node->find(name) ? node->find(name)->value : nullptr;
  if (node && change.appends)
    node = node->entries.empty() ? nullptr : node->entries.back().value;
  require(node ? holds(*node, change.value) : change.value.getAsNull().has_value(),
          "the edited recipe lacks `" + change.str() + "`:\n" + edited.source.text);
}

static void requireEditable(const YamlFile &file, ArrayRef<KeyChange> changes, SourceRange after) {
  std::string text = editedText(file.source, editsFor(file, changes, after));
  SourceManager sources;
  try {
    YamlFile edited(sources.add("edited", text));
    for (const KeyChange &change : changes)
      requireMade(edited, change);
    for (const Entry &entry : file.root().entries)
      require(edited.root().find(entry.name), "an edit lost a key:\n" + text);
  } catch (const Failure &failure) {
    // A section that is replaced may hold an anchor. No remedy makes that edit: each is read again.
    require(failure.id == Diag::LimitExceeded || (failure.message.starts_with("no anchor") &&
                                                  llvm::any_of(changes,
                                                               [](const KeyChange &each) {
                                                                 return each.value.getAsObject() ||
                                                                        each.value.getAsArray();
                                                               })),
            failure.message + ", after an edit:\n" + text);
  }
}

/// Reads the keys and makes each edit, which needs no model.
static void readKeys(llvm::vfs::FileSystem &files, StringRef text, int64_t gpus) try {
  SourceManager sources;
  Diagnostics diagnostics;
  Workspace workspace(files, {}, sources, diagnostics);
  RecipeSet set(workspace);
  set.add(workspace.addRecipe(RecipePath, text));
  set.findModel();
  Reading run;
  run.given.gpus = gpus;
  set.read(run);
  for (const auto &[name, setting] : run.settings)
    if (ast::File owner; takesCode(name) && StringRef(setting.value).contains('"'))
      parseExpression(sources.add("", setting.value), owner, diagnostics);
  require(!diagnostics.has(Diag::Syntax), "a setting has a syntax error");
  std::vector<KeyChange> sizes;
  for (const Key &key : {run.batchKey, run.accumulateKey, run.lengthKey})
    if (!key.path.empty() && key.file == &set.main())
      sizes.push_back({key.path, 3});
  requireEditable(set.main(), sizes, run.batchKey.range());
  for (auto [saving, changes] : run.offers) {
    llvm::append_range(changes, sizes);
    requireEditable(set.main(), changes, run.batchKey.range());
  }
} catch (const Failure &failure) {
  require(!failure.message.empty(), "a refusal has no reason");
}

static const std::string &tinyLlama() {
  static const std::string Text =
      *importModel({"config.json", R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"],
          "num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64,
          "num_attention_heads": 2, "vocab_size": 64})"});
  return Text;
}

void fuzzRecipe(StringRef bytes) {
  llvm::vfs::InMemoryFileSystem files;
  require(!files.setCurrentWorkingDirectory("/"), "there is no working folder");
  StringRef text = addCompanions(files, bytes);
  roleOf(RecipePath, text);
  uint64_t hash = llvm::xxh3_64bits(bytes);
  readKeys(files, text, 1);
  readKeys(files, text, 4);
  // An analysis takes a hundred times as long, so only some inputs have one, and fewer a search.
  constexpr uint64_t OneIn = 64;
  if (hash % OneIn != 0)
    return;
  SourceManager sources;
  Diagnostics diagnostics;
  Workspace workspace(files, {}, sources, diagnostics);
  loadRecipe(workspace, RecipePath, text,
             [](StringRef) { return NamedModel{"model (imported)", tinyLlama()}; });
  analyzeLoaded(workspace, hash / OneIn % 32 == 0 ? "F?" : "E");
}

} // namespace willfit::test
