// What a stack of frames says of an allocation: whose line made it, and for what.
#pragma once

#include "Support/LLVM.h"

namespace willfit::snapshot {

/// From the bottom of a picture up.
enum class Purpose : uint8_t { Loading, Unknown, Workspace, Optimizer, Other, Backward, Forward };
constexpr size_t PurposeCount = static_cast<size_t>(Purpose::Forward) + 1;
StringRef nameOf(Purpose purpose);

struct Frame {
  /// From the least telling to the most.
  enum class Owner : uint8_t { Native, Torch, Library, User };

  Frame(std::string file, int64_t line, std::string function);

  /// `models/net.py:39`, with a library's path from its package down.
  std::string place() const { return fmt::format("{}:{}", shortFile, line); }

  std::string file;
  int64_t line;
  std::string function;
  std::string shortFile;
  Owner owner = Owner::Native;
  /// What all that runs inside this frame is for, if it shows that.
  std::optional<Purpose> purpose;
  /// Of a native frame: the ATen operator or the autograd node that it runs.
  std::string operation;
};

struct Site {
  Site() = default;
  /// The innermost frame is first.
  explicit Site(ArrayRef<const Frame *> stack);

  /// The place of `line`, or failing that the operation; empty if there is neither.
  std::string describe() const { return line ? line->place() : operation; }

  Purpose purpose = Purpose::Unknown;
  /// The user's innermost frame, or else a library's, or else PyTorch's. Null with no Python.
  const Frame *line = nullptr;
  /// The innermost frame of a library other than PyTorch that `line` called.
  const Frame *inside = nullptr;
  std::string operation;
  /// The frames outside PyTorch, the outermost first.
  std::vector<const Frame *> calls;
};

} // namespace willfit::snapshot
