// The traces of configs, kept on disk so that a second question starts no Python.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

class TraceCache {
public:
  /// `inputs` are all that is known, before it is made, to bear on one trace.
  explicit TraceCache(ArrayRef<std::string> inputs);

  /// Nothing if there is none, or if a file that it came from has changed.
  std::optional<std::string> read() const;
  /// A failure is a warning.
  void write(StringRef text, ArrayRef<std::string> sourceFiles) const;

private:
  std::string path;
};

} // namespace willfit
