// Lets a tool watch the values that shape propagation computes, without changing them.
#pragma once

#include "Support/Source.h"

namespace willfit {

class Object;
struct Settings;

class Observer {
public:
  virtual ~Observer() = default;
  /// A run begins, and replaces any earlier one of its scenario. `settings` has no range if the
  /// run only evaluates settings, or checks a model that no scenario reaches.
  virtual void beginRun(const Settings &settings) = 0;
  /// What is written at `range` gave, or was bound to, `value`. Keeping the value would lengthen
  /// the life of its tensors.
  virtual void observe(SourceRange range, const Object &value) = 0;
};

} // namespace willfit
