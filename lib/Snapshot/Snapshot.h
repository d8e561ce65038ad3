// What `torch.cuda.memory._dump_snapshot` writes: the allocator's state, and its latest actions.
#pragma once

#include "Snapshot/Site.h"

#include <deque>
#include <map>

namespace willfit::snapshot {

/// Memory that the allocator has from the driver. Of an expandable one, a run of mapped pages.
struct Segment {
  int64_t address = 0;
  int64_t size = 0;
  int64_t stream = 0;
  bool isSmall = false;
  bool isExpandable = false;
  /// It belongs to a CUDA graph or a `MemPool`, and serves no other request.
  bool isPrivate = false;

  int64_t end() const { return address + size; }
};

/// A part of a segment that is in use when the snapshot is taken.
struct Block {
  int64_t address;
  int64_t size;
  int64_t requested;
  const Site *site;
  /// It has been freed, but another stream may still use it.
  bool isAwaitingFree;
};

struct Entry {
  enum class Action : uint8_t {
    Allocate,
    RequestFree,
    Free,
    Reserve,
    Release,
    Map,
    Unmap,
    OutOfMemory,
  };

  Action action;
  /// For `OutOfMemory`, the bytes that the driver had free.
  int64_t address;
  int64_t size;
  int64_t stream;
  int64_t microseconds;
  const Site *site;
};

/// A `record_function`, or a text given to `_set_memory_metadata`, from `begin` up to `end`.
struct Annotation {
  std::string name;
  size_t begin;
  size_t end;
};

struct Gpu {
  std::vector<Segment> segments;
  std::vector<Block> blocks;
  std::vector<Entry> trace;
  /// Over the entries of the trace, in order of their starts.
  std::vector<Annotation> annotations;
};

struct AllocatorSettings {
  /// The bytes that a request is rounded up to.
  int64_t rounded(int64_t bytes) const;

  /// `PYTORCH_CUDA_ALLOC_CONF`.
  std::string text;
  int64_t maxSplitBytes = INT64_MAX;
  bool hasExpandableSegments = false;
  /// `roundup_power2_divisions`, for sizes from 1 MiB, from 2 MiB, from 4 MiB and so on.
  std::array<int64_t, 16> divisions{};
};

struct Snapshot {
  /// Throws ReadError.
  explicit Snapshot(StringRef bytes);
  Snapshot(const Snapshot &) = delete;

  /// By their numbers. One that the process never used is left out.
  std::map<int64_t, Gpu> gpus;
  AllocatorSettings allocator;
  std::deque<Frame> frames;
  /// The first stands for no frames at all.
  std::deque<Site> sites{1};
};

} // namespace willfit::snapshot
