#include "Recipe/RecipeSet.h"

#include "Frontend/Workspace.h"
#include "Recipe/Launch/Launch.h"
#include "Support/Encoding.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace willfit::recipe {

static ArrayRef<const Framework *> frameworks() {
  static const std::vector All{
#define FRAMEWORK(NAME) &framework##NAME(),
#include "Recipe/Frameworks.def"
  };
  return All;
}

ModelName modelAt(const Key &name, const Key &revision) {
  if (!name)
    return {name};
  if (!revision || revision.is("main"))
    return {name, {name.text()}};
  return {name, {name.text() + "@" + revision.text()}};
}

bool looksLikeRecipe(StringRef path, StringRef bytes) {
  if (path.ends_with(".wf") || bytes.size() > 4 * limits::RecipeBytes)
    return false;
  std::string text = decodeText(bytes);
  auto hasKey = [&](StringRef key) {
    for (size_t at = 0; (at = text.find(key, at)) != std::string::npos; at += key.size()) {
      StringRef before = StringRef(text).take_front(at).rtrim("\"'");
      if (StringRef(text).substr(at + key.size()).ltrim("\"' \t").starts_with(":") &&
          (before.empty() || (!llvm::isAlnum(before.back()) && before.back() != '_')))
        return true;
    }
    return false;
  };
  // Keras's files have an `optimizer` too, and its archives are not text.
  if (hasKey("class_name") || StringRef(text).contains('\0'))
    return false;
  // Some configs of models were saved with their training arguments in them.
  if (hasKey("model_type") && StringRef(text).ltrim().starts_with("{") && !hasKey("base_model"))
    return false;
  static constexpr auto Telling = std::to_array<StringRef>(
      {"base_model", "model_name_or_path", "_component_", "per_device_train_batch_size",
       "micro_batch_size", "gradient_accumulation_steps"});
  return llvm::any_of(
      llvm::concat<const StringRef>(Telling, AccelerateSignature, DeepSpeedSignature), hasKey);
}

[[noreturn]] static void refuseAt(SourceRange range, Diag id, std::string message,
                                  std::string hint = "") {
  throw Failure{.id = id, .message = std::move(message), .hint = std::move(hint), .range = range};
}

void RecipeSet::classify(const YamlFile &file) {
  auto hasAny = [&](ArrayRef<StringRef> names) {
    return llvm::any_of(names, [&](StringRef name) { return file.root().find(name); });
  };
  auto take = [&](const YamlFile *&role, StringRef kind) {
    if (role)
      refuseAt(
          file.source.range(0, 0), Diag::InvalidSetting,
          fmt::format("this and `{}` are both {}, and a run has one", role->source.name, kind));
    role = &file;
  };
  Key top(file);
  bool namesModel = hasAny({"base_model", "model_name_or_path", "model"});
  if (!namesModel && hasAny(AccelerateSignature))
    return take(accelerate, "configs of accelerate");
  if (!namesModel && !hasAny({"per_device_train_batch_size"}) &&
      (hasAny(DeepSpeedSignature) || top["bf16"].isMapping() || top["fp16"].isMapping()))
    return take(deepspeed, "configs of DeepSpeed");
  const auto *found =
      llvm::find_if(frameworks(), [&](const Framework *each) { return hasAny(each->signature); });
  if (found == frameworks().end() || hasAny({"architectures"}))
    refuseAt(file.source.range(0, 0), Diag::InvalidSetting,
             fmt::format("this is no recipe for {}, accelerate or DeepSpeed",
                         joinMapped(frameworks(), std::mem_fn(&Framework::name))));
  take(training, "training recipes");
  framework = *found;
  // Of the scripts that are given a model in YAML, TRL's are the ones that people mean.
  if (framework == &frameworkTrainer() && namesModel && !file.root().isFlow &&
      !hasAny({"block_size", "max_source_length"}))
    framework = &frameworkTrl();
}

void RecipeSet::readDirectives(const YamlFile &file) {
  for (SourceRange comment : file.comments) {
    StringRef text = workspace.sources.text(comment).ltrim("# \t").rtrim();
    if (!text.consume_front("willfit:") || text.ltrim().starts_with("ignore"))
      continue;
    auto [name, value] = text.split('=');
    value = value.trim();
    if (value.size() > 1 && value.front() == value.back() && StringRef("\"'").contains(value[0]))
      value = value.drop_front().drop_back();
    if (name.trim().empty() || value.empty())
      refuseAt(comment, Diag::Syntax, "write this as in `# willfit: device = rtx-4090`");
    if (name.trim() == "recipe")
      add(open(value, file.source, comment, ""));
    else
      directives.push_back({name.trim(), value, comment});
  }
}

void RecipeSet::add(const SourceFile &source) {
  if (llvm::any_of(files, [&](const YamlFile &each) { return each.source.name == source.name; }))
    return;
  const YamlFile &file = files.emplace_back(source);
  classify(file);
  readDirectives(file);
}

std::optional<std::string> RecipeSet::locate(StringRef path, const SourceFile &from) const {
  llvm::SmallString<128> home;
  if (path.starts_with("~/") && llvm::sys::path::home_directory(home))
    return locate((home + path.drop_front()).str(), from);
  if (workspace.files.exists(path))
    return path.str();
  llvm::SmallString<128> start(from.name);
  if (llvm::sys::path::is_absolute(path) || workspace.files.makeAbsolute(start))
    return std::nullopt;
  llvm::sys::path::remove_dots(start, /*remove_dot_dot=*/true);
  for (StringRef folder = start; !(folder = llvm::sys::path::parent_path(folder)).empty();) {
    llvm::SmallString<128> whole(folder);
    llvm::sys::path::append(whole, path);
    if (workspace.files.exists(whole))
      return whole.str().str();
  }
  return std::nullopt;
}

const SourceFile &RecipeSet::open(StringRef path, const SourceFile &from, SourceRange at,
                                  StringRef advice) {
  std::optional<std::string> found = locate(path, from);
  if (!found)
    refuseAt(at, Diag::ImportNotFound, fmt::format("cannot find `{}`{}", path, advice),
             "it is looked for in the working folder, then in the recipe's and those above it");
  llvm::Expected<const SourceFile &> source = workspace.readRecipe(*found);
  if (!source)
    refuseAt(at, Diag::ImportNotFound, llvm::toString(source.takeError()));
  return *source;
}

Key RecipeSet::follow(const Key &key, StringRef advice) {
  if (!key.isOn() || key.isMapping())
    return key.isMapping() ? key : Key();
  return Key(files.emplace_back(open(key.text(), key.file->source, key.range(), advice)));
}

const YamlFile &RecipeSet::main() const {
  return *(training ? training : deepspeed ? deepspeed : accelerate);
}

ModelName RecipeSet::findModel() const {
  return framework ? framework->findModel(Key(*training)) : ModelName();
}

/// accelerate makes a `GradScaler` for fp16. torchtune does not run through it.
static bool scalesLoss(const Reading &run) {
  bool isF16 =
      run.isGiven("autocast") ? run.given.autocast == DType::F16 : run.valueOf("autocast") == "f16";
  return isF16 && run.valueOf("trainer") != "torchtune";
}

void RecipeSet::read(Reading &run) {
  run.set("mode", "train");
  if (framework == &frameworkTrainer() && !run.givenObjective().empty())
    frameworkTrl().read(Key(*training), run);
  else if (framework)
    framework->read(Key(*training), run);
  else
    run.turn("padding", true);
  if (const auto &keys = run.layout.fsdpConfig)
    readFsdp(follow(keys->first, ""), keys->second, {}, run);
  if (accelerate)
    readAccelerate(Key(*accelerate), run);
  layOut(deepspeed ? Key(*deepspeed) : follow(run.layout.deepspeed, "; give it with `--recipe`"),
         run);
  if (scalesLoss(run))
    run.turn("grad_scaler", true);
  if (run.valueOf("batch").empty() && !run.isGiven("batch"))
    run.doubts.emplace_back("no recipe states the batch size; give `--batch`");
}

} // namespace willfit::recipe
