// The keys are those that torch/cuda/memory.py documents, and the older ones that
// torch/cuda/_memory_viz.py still reads. Keys and actions that a later release adds are passed
// over.
#include "Snapshot/Snapshot.h"

#include "Snapshot/Limits.h"
#include "Snapshot/Pickle.h"
#include "Support/Text.h"
#include "Support/Units.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSwitch.h>
#include <llvm/Support/MathExtras.h>

namespace willfit::snapshot {
namespace {

class Reader {
  using Type = Datum::Type;
  using Action = Entry::Action;
  using Fields = ArrayRef<Datum>;
  static constexpr int64_t Required = INT64_MIN;

public:
  Reader(Snapshot &snapshot, StringRef bytes)
      : snapshot(snapshot), pickle(bytes), visitsLeft(bytes.size() * limits::VisitsPerByte),
        recordsLeft(std::min(bytes.size(), limits::Records)), frameOfDict(pickle.containerCount()) {
  }

  void read() {
    Datum root = pickle.root();
    // `torch.cuda.memory_snapshot()` gives the segments alone.
    Fields top = root.type() == Type::Dict ? pickle.items(root) : Fields();
    Datum segments = root.type() == Type::List ? root : find(top, "segments");
    ArrayRef<Datum> listed = pickle.items(segments);
    if (segments.type() != Type::List ||
        (top.empty() && !listed.empty() &&
         find(pickle.items(listed.front()), "blocks").type() != Type::List))
      refuse("it is a pickle, but not a memory snapshot: it has no `segments`");
    for (Datum segment : listed)
      readSegment(record(segment, "a segment"));
    for (auto [index, trace] : llvm::enumerate(list(top, "device_traces")))
      if (!pickle.items(trace).empty())
        readTrace(gpuAt(static_cast<int64_t>(index)), pickle.items(trace));
    readAnnotations(list(top, "external_annotations"));
    readSettings(pickle.items(find(top, "allocator_settings")));
    if (snapshot.gpus.empty())
      refuse("it is a memory snapshot with nothing in it; the process had not used a GPU");
  }

private:
  ArrayRef<Datum> visit(Datum container) {
    ArrayRef<Datum> items = pickle.items(container);
    if (items.size() > visitsLeft)
      refuseRepeats();
    visitsLeft -= items.size();
    return items;
  }

  [[noreturn]] static void refuseRepeats() {
    refuse("it refers to the same data over and over, as no memory snapshot does");
  }

  Fields record(Datum value, StringRef what) {
    if (value.type() != Type::Dict)
      refuse("{} is not a dict", what);
    if (++records > limits::Records)
      refuse("it has more than the limit of {} records; record with a lower `max_entries`",
             formatDigits(limits::Records));
    if (recordsLeft-- == 0)
      refuseRepeats();
    return visit(value);
  }

  Datum find(Fields fields, StringRef key) const {
    for (size_t index = 0; index + 1 < fields.size(); index += 2)
      if (pickle.text(fields[index]) == key)
        return fields[index + 1];
    return {};
  }

  ArrayRef<Datum> list(Fields fields, StringRef key) {
    Datum value = find(fields, key);
    if (value.type() != Type::List && value.type() != Type::None)
      refuse("`{}` is not a list", key);
    return visit(value);
  }

  StringRef text(Fields fields, StringRef key) const {
    return pickle.text(find(fields, key)).take_front(limits::NameBytes);
  }

  int64_t integer(Fields fields, StringRef key, int64_t fallback = Required) const {
    Datum value = find(fields, key);
    if (value.type() == Type::None && fallback != Required)
      return fallback;
    if (value.type() != Type::Integer && value.type() != Type::Wide)
      refuse("`{}` is missing, or is not an integer", key);
    return value.payload();
  }

  /// Some devices' addresses have their top bits set.
  int64_t address(Fields fields, StringRef key, int64_t fallback = Required) const {
    return integer(fields, key, fallback) & llvm::maxIntN(57);
  }

  int64_t size(Fields fields, StringRef key, int64_t fallback = Required) {
    int64_t bytes = integer(fields, key, fallback);
    sumOfBytes += std::max<int64_t>(bytes, 0);
    if (bytes < 0 || bytes > limits::BlockBytes || sumOfBytes > limits::SumOfBytes ||
        find(fields, key).type() == Type::Wide)
      refuse("`{}` is negative, or is more than any GPU holds", key);
    return bytes;
  }

  /// A request that failed may have been for anything.
  int64_t failedSize(Fields fields) const {
    constexpr int64_t Absurd = int64_t{1} << 59;
    int64_t bytes = integer(fields, "size");
    return bytes < 0 || find(fields, "size").type() == Type::Wide ? Absurd
                                                                  : std::max<int64_t>(bytes, 1);
  }

  Gpu &gpuAt(int64_t index) {
    if (index < 0 || index >= static_cast<int64_t>(limits::Gpus))
      refuse("it names a GPU {}, and the limit is {} GPUs", index, limits::Gpus);
    return snapshot.gpus[index];
  }

  const Frame *readFrame(Datum value) {
    if (value.type() != Type::Dict)
      refuse("a frame is not a dict");
    const Frame *&known = frameOfDict[value.payload()];
    if (known)
      return known;
    Fields fields = visit(value);
    StringRef file = text(fields, "filename");
    StringRef function = text(fields, "name");
    int64_t line = integer(fields, "line", 0);
    const Frame *&same = frameOfText[fmt::format("{} {} {}{}", line, file.size(), file, function)];
    if (!same)
      same = &snapshot.frames.emplace_back(validUtf8(file), line, validUtf8(function));
    return known = same;
  }

  const Site *readSite(Fields fields) {
    ArrayRef<Datum> frames = pickle.items(find(fields, "frames"));
    if (frames.empty())
      return &snapshot.sites.front();
    const Site *&known = siteOfList[frames.data()];
    if (known)
      return known;
    SmallVector<const Frame *, 128> stack;
    for (Datum frame : list(fields, "frames"))
      stack.push_back(readFrame(frame));
    const Site *&same =
        siteOfStack[StringRef(reinterpret_cast<const char *>(stack.data()), stack.size_in_bytes())];
    if (!same)
      same = &snapshot.sites.emplace_back(stack);
    return known = same;
  }

  void readSegment(Fields fields) {
    Gpu &gpu = gpuAt(integer(fields, "device", 0));
    Segment segment{
        .address = address(fields, "address"),
        .size = size(fields, "total_size"),
        .stream = integer(fields, "stream", 0),
        .isSmall = text(fields, "segment_type") == "small",
        .isExpandable = integer(fields, "is_expandable", 0) != 0,
        .isPrivate = llvm::any_of(list(fields, "segment_pool_id"), std::mem_fn(&Datum::payload))};
    gpu.segments.push_back(segment);
    int64_t next = segment.address;
    for (Datum each : list(fields, "blocks")) {
      Fields block = record(each, "a block");
      int64_t start = address(block, "address", next);
      int64_t bytes = size(block, "size");
      if (start < next || start + bytes > segment.end())
        refuse("the blocks of the segment at {:#x} overlap, or lie outside it", segment.address);
      next = start + bytes;
      StringRef state = text(block, "state");
      if (!state.starts_with("active") || bytes == 0)
        continue;
      // Before PyTorch 2.1 a block had a history, whose first item was its present use.
      ArrayRef<Datum> history = list(block, "history");
      Fields use = history.empty() ? block : record(history.front(), "a block's history");
      int64_t requested = size(use, history.empty() ? "requested_size" : "real_size", bytes);
      gpu.blocks.push_back(
          {start, bytes, std::min(requested, bytes), readSite(use), state != "active_allocated"});
    }
  }

  void readTrace(Gpu &gpu, ArrayRef<Datum> trace) {
    StringRef metadata;
    for (Datum each : trace) {
      Fields fields = record(each, "an entry of a trace");
      auto action = llvm::StringSwitch<std::optional<Action>>(text(fields, "action"))
                        .Case("alloc", Action::Allocate)
                        .Case("free_requested", Action::RequestFree)
                        .Case("free_completed", Action::Free)
                        .Case("free", Action::Free)
                        .Case("segment_alloc", Action::Reserve)
                        .Case("segment_free", Action::Release)
                        .Case("segment_map", Action::Map)
                        .Case("segment_unmap", Action::Unmap)
                        .Case("oom", Action::OutOfMemory)
                        .Default(std::nullopt);
      if (!action)
        continue;
      bool hasFailed = action == Action::OutOfMemory;
      gpu.trace.push_back(
          {*action, hasFailed ? size(fields, "device_free") : address(fields, "addr"),
           hasFailed ? failedSize(fields) : size(fields, "size"), integer(fields, "stream", 0),
           integer(fields, "time_us", 0), readSite(fields)});
      StringRef before = std::exchange(metadata, text(fields, "user_metadata"));
      if (!metadata.empty() && metadata != before)
        gpu.annotations.push_back({validUtf8(metadata), gpu.trace.size() - 1, 0});
      if (!metadata.empty())
        gpu.annotations.back().end = gpu.trace.size();
    }
  }

  /// They have times, on the clock of the entries. The start of one may have been lost.
  void readAnnotations(ArrayRef<Datum> marks) {
    std::map<std::pair<int64_t, StringRef>, std::vector<size_t>> open;
    for (Datum each : marks) {
      Fields fields = record(each, "an annotation");
      auto found = snapshot.gpus.find(integer(fields, "device", 0));
      if (found == snapshot.gpus.end())
        continue;
      Gpu &gpu = found->second;
      StringRef name = text(fields, "name");
      int64_t time = integer(fields, "time_us", 0);
      bool isStart = text(fields, "stage") == "START";
      auto isBefore = [&](const Entry &entry) { return entry.microseconds < time + !isStart; };
      size_t at = llvm::partition_point(gpu.trace, isBefore) - gpu.trace.begin();
      std::vector<size_t> &started = open[{found->first, name}];
      if (isStart) {
        started.push_back(gpu.annotations.size());
        gpu.annotations.push_back({validUtf8(name), at, gpu.trace.size()});
      } else if (!started.empty()) {
        gpu.annotations[started.back()].end = at;
        started.pop_back();
      }
    }
    for (Gpu &gpu : llvm::make_second_range(snapshot.gpus)) {
      std::erase_if(gpu.annotations, [](const Annotation &each) { return each.begin >= each.end; });
      std::ranges::stable_sort(gpu.annotations, {}, &Annotation::begin);
    }
  }

  void readSettings(Fields fields) {
    AllocatorSettings &settings = snapshot.allocator;
    settings.text = validUtf8(text(fields, "PYTORCH_CUDA_ALLOC_CONF"));
    settings.hasExpandableSegments = integer(fields, "expandable_segments", 0) != 0;
    if (int64_t bytes = integer(fields, "max_split_size", -1); bytes > 0)
      settings.maxSplitBytes = bytes;
    Fields divisions = pickle.items(find(fields, "roundup_power2_divisions"));
    for (auto [power, count] : llvm::enumerate(settings.divisions))
      count = std::clamp<int64_t>(integer(divisions, std::to_string(1 << power), 0), 0, MiB);
  }

  Snapshot &snapshot;
  Pickle pickle;
  size_t visitsLeft;
  size_t recordsLeft;
  size_t records = 0;
  int64_t sumOfBytes = 0;
  std::vector<const Frame *> frameOfDict;
  llvm::StringMap<const Frame *> frameOfText;
  llvm::DenseMap<const Datum *, const Site *> siteOfList;
  llvm::StringMap<const Site *> siteOfStack;
};

} // namespace

int64_t AllocatorSettings::rounded(int64_t bytes) const {
  constexpr int64_t Granule = 512;
  bytes = std::max<int64_t>(bytes, 1);
  int power = static_cast<int>(llvm::Log2_64(bytes));
  int64_t count = divisions[std::clamp(power - 20, 0, static_cast<int>(divisions.size()) - 1)];
  int64_t unit = count > 1 && bytes > Granule * count ? (int64_t{1} << power) / count : Granule;
  return (bytes + unit - 1) / unit * unit;
}

Snapshot::Snapshot(StringRef bytes) { Reader(*this, bytes).read(); }

} // namespace willfit::snapshot
