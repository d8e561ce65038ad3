// Sorts a file's tensors into models, and writes those and the scenario.
#include "Import/Gguf/Gguf.h"

#include "Import/Gguf/Block.h"
#include "Import/Gguf/Files.h"
#include "Import/Gguf/TypeTable.h"
#include "Import/Names.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::gguf {
namespace {

/// A list of the names as code, with runs and cycles written as products.
std::string listWithRepeats(ArrayRef<std::string> names) {
  constexpr size_t LongestCycle = 16;
  std::vector<std::string> terms;
  while (!names.empty()) {
    size_t cycle = 1;
    size_t repeats = 1;
    for (size_t length = 1; length <= LongestCycle; ++length) {
      size_t count = 1;
      while ((count + 1) * length <= names.size() &&
             names.slice(count * length, length) == names.take_front(length))
        ++count;
      if (count > 1 && count * length > cycle * repeats)
        std::tie(cycle, repeats) = std::pair(length, count);
    }
    terms.push_back(fmt::format("[{}]{}", llvm::join(names.take_front(cycle), ", "),
                                repeats > 1 ? fmt::format(" * {}", repeats) : ""));
    names = names.drop_front(cycle * repeats);
  }
  return llvm::join(terms, " + ");
}

class ModelWriter {
public:
  ModelWriter(const Header &header, const Header &projectorHeader)
      : header(header), model(header), root(model.usesLayerNorm()), projector(false),
        blocks(model.size("block_count"), root), types(blocks.size()) {
    for (const StoredTensor &tensor : header.tensors)
      distribute(tensor);
    for (const StoredTensor &tensor : projectorHeader.tensors)
      if (tensor.elements() > 0)
        projector.offer(tensor.name, tensor);
    if (!model.loadsPredictionBlocks())
      blocks.resize(model.blocks, root);
  }

  std::string write() {
    if (!root.has("token_embd") || root.shapeOf("token_embd").size() != 2)
      refuse("it has no matrix `token_embd.weight`, so it is not a language model");
    Flow x = writeEmbedding();
    root.attempt([&] { spreadStreams(x); });
    writeBlocks(x.width);
    if (streams > 1)
      root.line("x = x[0] + (x[1:] @ altup_unembd_proj[:, None].mT).sum(dim=0)");
    writeProjector();
    writeHead(x);
    finish(root, "");
    std::string words = model.name.str();
    llvm::replace(words, '-', '_');
    std::string name = names.claim(llvm::convertToCamelFromSnakeCase(words, true) + "Model");
    int64_t length = model.size("context_length");
    return fmt::format(
        "# Imported from the GGUF file of {}.\nimport zoo.gguf\n\ndim seq = {}\n\n"
        "# The type of each tensor that is not f32. A list has an item for each block.\n"
        "const TYPES = {}\n\n{}model {} {{\ninput tokens: i64[-1, seq]\n{}{}}}\n\n"
        "scenario gguf {{\nmodel = {}()\nengine = LlamaCpp()\ncontext_length = {}\n"
        "quantize = GGUF(types=TYPES)\n}}\n",
        stringLiteral(header.keys.contains("general.name") ? header.text("general.name")
                                                           : model.name),
        std::min<int64_t>(length > 0 ? length : UsualLength, UsualLength), types.code(), models,
        name, writeRemarks(), root.text(), name, length);
  }

private:
  static constexpr int64_t UsualLength = 2048;
  static constexpr int64_t MostStreams = 64;
  static constexpr size_t LongestShown = 64;

  void distribute(const StoredTensor &tensor) {
    if (tensor.elements() == 0)
      return;
    StringRef name = tensor.name;
    size_t block = 0;
    if (name.consume_front("blk.") && !name.consumeInteger(10, block) && name.consume_front(".") &&
        block < blocks.size() && tensor.name == fmt::format("blk.{}.{}", block, name))
      return blocks[block].offer(name, tensor);
    // Ollama keeps the towers for images and sound in the model's own file.
    StringRef top = StringRef(tensor.name).split('.').first;
    (top == "v" || top == "a" || top == "mm" ? projector : root).offer(tensor.name, tensor);
  }

  void finish(Body &body, StringRef prefix, size_t block = 0, bool isRun = true) {
    std::vector<const StoredTensor *> rest = body.declareRest();
    if (isRun)
      llvm::append_range(unplaced, rest);
    for (auto [path, tensor] : body.paths())
      types.add((prefix + path).str(), block, *tensor->type);
  }

  Flow writeEmbedding() {
    Flow x = root.assign("x", root.embedding("token_embd", "tokens"));
    root.line("positions = arange(past, past + tokens.shape[1])");
    root.attempt([&] {
      Flow place = root.embedding("position_embd", "positions");
      fitIf(place.width == x.width);
      root.line("x = x + {}", place.code);
    });
    // In LFM2 it is the last norm.
    if (!model.name.starts_with("lfm2"))
      root.attempt([&] { root.assign("x", root.norm("token_embd_norm", x)); });
    hasLayerEmbeddings = root.attempt([&] {
      int64_t size = model.layerEmbeddingSize();
      Flow own = root.embedding("per_layer_token_embd", "tokens");
      Flow projected = root.linear("per_layer_model_proj", x);
      fitIf(own.width == size * model.blocks && projected.width == own.width);
      std::string split = fmt::format(".unflatten(-1, (-1, {}))", size);
      root.line("embedded = {} + {}{}",
                root.norm("per_layer_proj_norm", {projected.code + split, size}).code, own.code,
                split);
    });
    if (!hasLayerEmbeddings && model.layerEmbeddingSize() > 0)
      refuse("it lacks the tensors that `embedding_length_per_layer_input` calls for");
    return x;
  }

  void spreadStreams(const Flow &x) {
    int64_t others = root.shapeOf("altup_proj").front();
    for (StringRef name : {"altup_proj", "altup_unembd_proj"}) {
      fitIf(others < MostStreams && root.shapeOf(name).equals({others, x.width, x.width}));
      root.parameter(name);
    }
    root.line("x = cat([x[None], x @ altup_proj[:, None].mT])");
    streams = others + 1;
  }

  /// The name of a model with this text, which is written if it is the first.
  std::string modelFor(StringRef title, const std::string &text) {
    auto [known, isNew] = modelNames.try_emplace(text);
    if (isNew) {
      known->second = names.claim(title);
      models += fmt::format("model {} {{\n{}}}\n\n", known->second, text);
    }
    return known->second;
  }

  void writeBlocks(int64_t width) {
    bool shares = model.firstSharingBlock < model.blocks;
    std::string inputs =
        fmt::format("input x\ninput positions\n{}{}", hasLayerEmbeddings ? "input embedded\n" : "",
                    shares ? "input shared\n" : "");
    std::vector<std::string> kinds;
    bool hasCache = false;
    for (auto [index, body] : llvm::enumerate(blocks)) {
      BlockWriter writer(body, model, static_cast<int64_t>(index), width);
      bool isRun = std::cmp_less(index, model.blocks);
      if (isRun && body.paths().empty() && model.isKnown && model.name != "deci")
        refuse("it has {} blocks, but no tensor of `blk.{}`", model.blocks, index);
      if (isRun && streams == 1)
        writer.write();
      else if (!isRun || !body.attempt([&] { writer.writeWithStreams(streams); }))
        body.line("output x");
      hasCache |= body.hasCache;
      finish(body, "blk.*.", index, isRun);
      kinds.push_back(
          modelFor((isRun ? writer.title : "Prediction") + "Block", inputs + body.text()));
    }
    // Only a model with a cache is served.
    if (!hasCache)
      root.line("cache none  # no block has one");
    root.line("kinds = {}", listWithRepeats(kinds));
    root.line("layer blk = [kind() for kind in kinds]");
    if (shares)
      root.line("shared = {{}}");
    root.line("for {} {{ x = block(x, positions{}{}) }}",
              hasLayerEmbeddings ? "block, own in zip(blk, embedded.unbind(2))" : "block in blk",
              hasLayerEmbeddings ? ", own" : "", shares ? ", shared" : "");
  }

  void writeProjector() {
    if (projector.paths().empty())
      return;
    finish(projector, "mmproj.", 0, /*isRun=*/false);
    root.helper("mmproj",
                modelFor("Projector", "input x\n" + projector.text() + "output x\n") + "()");
    root.line("x = mmproj(x)");
  }

  void writeHead(const Flow &x) {
    root.attempt(
        [&] { root.assign("x", root.norm(root.firstOf({"output_norm", "token_embd_norm"}), x)); });
    if (!model.isCausal())
      root.line("output x");
    else if (root.attempt([&] { root.assign("logits", root.linear("output", x)); }))
      root.line("output logits");
    else
      root.line("output linear(x, token_embd.weight)");
  }

  std::string writeRemarks() const {
    std::string text =
        "require serving, \"a GGUF file holds llama.cpp's form of the model, which is "
        "only served; for any other mode, name its Hugging Face config\"\n";
    auto doubt = [&](const std::string &clause) {
      text += fmt::format("doubt({})\n", stringLiteral(clause));
    };
    if (std::cmp_greater(blocks.size(), model.blocks))
      text += "note(\"The blocks that predict further tokens are counted. Recent builds of "
              "llama.cpp load them only for `--spec-type draft-mtp`.\")\n";
    if (!model.isKnown)
      doubt(fmt::format("the architecture `{}` is known only by its tensors' names",
                        model.name.take_front(LongestShown)));
    if (!unplaced.empty())
      doubt(fmt::format(
          "what is computed with `{}`{} is not counted",
          StringRef(unplaced.front()->name).take_front(LongestShown),
          unplaced.size() == 1 ? "" : " and " + counted(std::ssize(unplaced) - 1, "other tensor")));
    return text;
  }

  const Header &header;
  Architecture model;
  Body root;
  Body projector;
  std::vector<Body> blocks;
  TypeTable types;
  bool hasLayerEmbeddings = false;
  int64_t streams = 1;
  std::vector<const StoredTensor *> unplaced;
  NameScope names;
  /// By their text.
  llvm::StringMap<std::string> modelNames;
  std::string models;
};

} // namespace

std::string importGguf(const ForeignFile &file) {
  Header header = readModelHeader(file);
  Header projector = file.projector.empty() ? Header() : readProjectorHeader(file);
  return ModelWriter(header, projector).write();
}

} // namespace willfit::gguf
