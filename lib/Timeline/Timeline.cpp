#include "Timeline/Timeline.h"

#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {

/// Goes by allocations alone, since a tensor can be freed far from the layer that made it.
static std::vector<Span> blocksAt(const Timeline &timeline, size_t depth) {
  const Analysis &analysis = timeline.analysis;
  const Module &module = analysis.module();
  std::vector<Span> blocks;
  for (const Span &phase : timeline.series.phases) {
    if (phase.name == phase::Optimizer)
      continue;
    size_t first = blocks.size();
    for (size_t moment = std::max<size_t>(phase.begin, 1); moment < phase.end; ++moment) {
      const MemoryEvent &event =
          analysis.worst().events[analysis.worst().memory.firstEvent + moment - 1];
      if (event.kind != MemoryEvent::Kind::Allocate)
        continue;
      auto path = pathTo(
          module, layerOf(module, analysis.worst().graph().operations[event.operation].call));
      if (path.empty())
        continue;
      const Layer &layer = module.layers[path[std::min(depth, path.size()) - 1]];
      if (path.size() < depth && !layer.children.empty())
        continue;
      if (blocks.size() == first || blocks.back().name != layer.path)
        blocks.push_back({layer.path, moment});
      blocks.back().end = moment + 1;
    }
  }
  return blocks;
}

static std::vector<Span> findBlocks(const Timeline &timeline) {
  constexpr size_t Deepest = 5;
  std::vector<Span> blocks;
  for (size_t depth = 1; depth <= Deepest; ++depth) {
    blocks = blocksAt(timeline, depth);
    std::map<StringRef, size_t> widths;
    size_t total = 0;
    size_t widest = 0;
    for (const Span &block : blocks) {
      total += block.end - block.begin;
      widest = std::max(widest, widths[block.name] += block.end - block.begin);
    }
    if (widest * 5 <= total * 3)
      break;
  }
  return blocks;
}

static std::vector<Run> findRuns(ArrayRef<Span> blocks, ArrayRef<Span> phases) {
  auto stemOf = [](const Span &block) { return block.name.rtrim("0123456789"); };
  std::vector<Run> runs;
  while (!blocks.empty()) {
    const Span &first = blocks.front();
    phases = phases.drop_while([&](const Span &phase) { return phase.end <= first.begin; });
    ArrayRef<Span> run = blocks.take_while([&](const Span &block) {
      return stemOf(block) == stemOf(first) && block.begin < phases.front().end;
    });
    if (run.size() > 1)
      runs.push_back(
          {fmt::format("{} to {}", first.name, run.back().name.substr(stemOf(first).size())),
           first.begin, run.back().end, run.size()});
    blocks = blocks.drop_front(run.size());
  }
  return runs;
}

Timeline::Timeline(const Analysis &analysis, const SourceManager &sources)
    : analysis(analysis), sources(sources), series(analysis, Picture::MostSamples),
      owners(findOwners(analysis)), fit(judge(analysis)) {
  if (fit)
    reserved = reservedOverStep(analysis);
  blocks = findBlocks(*this);
  runs = findRuns(blocks, series.phases);
}

const Operation *Timeline::operationAt(const Moment &moment) const {
  return moment.event ? &analysis.worst().graph().operations[moment.event->operation] : nullptr;
}

std::string Timeline::describePlace(SourceRange range) const {
  return range ? sources.describe(sources.originOf(range)) : "";
}

std::string Timeline::describeVerdict() const {
  static constexpr std::array<StringRef, 4> Words{"Fits", "Likely to fit", "Unlikely to fit",
                                                  "Does not fit"};
  if (!fit)
    return "";
  std::string capacity = formatBytes(fit->capacityBytes);
  std::string doubts = describeDoubts(analysis);
  return fmt::format("{}: {} expected of {}{}", Words[static_cast<size_t>(fit->verdict)],
                     formatBytes(fit->expectedBytes),
                     analysis.settings.budget == fit->capacityBytes
                         ? "a budget of " + capacity
                         : fmt::format("{} on {}", capacity, fit->name),
                     doubts.empty() ? "" : ", but " + doubts);
}

std::string Timeline::describePeak() const {
  const MemoryAccount &memory = analysis.worst().memory;
  std::string text = "Tensors peak at " + formatBytes(memory.peakBytes);
  if (!memory.peakOperation)
    return text + ", from the start of the step.";
  StringRef layer = analysis.module().nameOf(memory.peakOperation->call);
  return fmt::format("{} in the {} phase, at {}{}{}.", text, memory.peakPhase,
                     memory.peakOperation->info.name, layer.empty() ? "" : " in ", layer);
}

std::string Timeline::describeType(const Storage &storage) const {
  const TensorType &type = analysis.worst().graph().typeOf(storage.firstValue);
  return fmt::format("{}{}{}", type.dtype, describeShape(type),
                     storage.bytes.value() >= type.bytes().value() ? ""
                     : storage.isQuantized()                       ? ", quantized"
                                                                   : ", a part");
}

std::vector<std::string> Timeline::notes() const {
  const Settings &settings = analysis.settings;
  std::vector<std::string> said;
  if (analysis.worst().training && !analysis.worst().training->checkpointed.empty())
    said.emplace_back("Each tooth in the backward phase is a checkpointed layer being run again.");
  if (settings.runsStep)
    said.emplace_back("The whole step is drawn, with three times round each loop over steps().");
  if (settings.isTraining() && settings.accumulate > 2)
    said.push_back(fmt::format("Two of the {} micro-batches are drawn; the rest take no more.",
                               settings.accumulate));
  if (settings.mode == Mode::Generate && settings.newTokens > 2)
    said.push_back(fmt::format("Only the first and the last of the {} decoding steps are drawn.",
                               settings.newTokens));
  if (analysis.deployment)
    said.push_back(fmt::format("This is the pass by which {} sizes its buffers{}.",
                               analysis.deployment->title,
                               analysis.deployment->gpuCount > 1 ? ", on the fullest GPU" : ""));
  else if (settings.parallel)
    said.push_back(
        settings.parallel->stages > 1
            ? fmt::format("This is a GPU of stage {}, the fullest.", analysis.worst().stage)
            : fmt::format("This is one of {}.", counted(settings.parallel->gpus(), "GPU")));
  return said;
}

bool Timeline::isImported() const {
  const SourceFile *file = sources.position(analysis.settings.range.begin).file;
  return file && file->name.ends_with(ImportedSuffix);
}

std::string Timeline::title() const {
  return isImported() ? describeModel(analysis) : describeScenario(analysis);
}

Picture Timeline::picture() const {
  Picture made{.title = title(),
               .settings = describeSettings(analysis),
               .verdict = describeVerdict(),
               .peak = describePeak(),
               .beneath = "the running layer",
               .notes = notes(),
               .bands = bands(),
               .series = series,
               .blocks = blocks,
               .runs = runs,
               .reserved = reserved};
  if (fit) {
    made.reservedBytes = fit->reservedBytes;
    made.capacityBytes = fit->capacityBytes;
    made.expectedBytes = fit->expectedBytes;
  }
  return made;
}

std::string describeShape(const TensorType &type) {
  return "[" + joinMapped(type.shape, [](Size size) { return std::to_string(size.value()); }) + "]";
}

std::string plainText(StringRef raw) { return printable(validUtf8(raw)); }

std::string escapeMarkup(StringRef raw) {
  std::string text = plainText(raw);
  // XML allows neither U+FFFE nor U+FFFF.
  for (const char *forbidden : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"})
    for (size_t at = 0; (at = text.find(forbidden, at)) != std::string::npos;)
      text.replace(at, 3, "?");
  std::string escaped;
  llvm::raw_string_ostream out(escaped);
  llvm::printHTMLEscaped(text, out);
  return escaped;
}

} // namespace willfit
