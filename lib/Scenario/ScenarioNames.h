// The names by which a model reads the scenario that it runs in.
#pragma once

#include "Scenario/Settings.h"

namespace willfit {

class Object;

struct ScenarioName {
  StringRef name;
  /// Null for those that change within a run, which the evaluator knows.
  Object (*valueIn)(const Settings &) = nullptr;
};

ArrayRef<ScenarioName> scenarioNames();
const ScenarioName *findScenarioName(StringRef name);

} // namespace willfit
