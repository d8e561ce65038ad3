// Turns an operator's failure into a diagnostic at what the user wrote, with the calls that led
// there.
#pragma once

#include "Eval/Observer.h"
#include "Ops/Core/Instance.h"

namespace willfit {

/// Ends the analysis of a scenario, after an error that would only repeat.
struct Abort {};

class Reporter {
public:
  Reporter(Builder &builder, Diagnostics &diagnostics, Observer *observer)
      : builder(builder), diagnostics(diagnostics), observer(observer) {}

  struct ActiveCall {
    const Instance *layer;
    SourceRange range;
    /// For a model, what it was given; meeting the same again means endless recursion.
    const Arguments *inputs = nullptr;
  };
  std::vector<ActiveCall> stack;
  /// Above zero inside code that may not run, because its condition is unknown.
  int speculation = 0;

  /// `callee` is the name that was called, for a fix-it that replaces it.
  void report(const Failure &failure, SourceRange fallback, SourceRange callee = {});
  /// `elaborate` adds the notes that come before the call stack's.
  void report(Diag id, SourceRange range, std::string message,
              function_ref<void(Diagnostic &)> elaborate = nullptr);
  /// Reports the warnings that operators have left with the builder.
  void flushFindings(SourceRange range);

  void observe(SourceRange range, const Object &value) const {
    if (observer)
      observer->observe(range, value);
  }

  /// Runs `compute`; if that fails, reports why and gives an unknown value.
  Object attempt(SourceRange range, function_ref<Object()> compute, SourceRange callee = {});

private:
  void addCallNotes(Diagnostic &diagnostic) const;

  Builder &builder;
  Diagnostics &diagnostics;
  Observer *observer;
};

} // namespace willfit
