#include "Scenario/ScenarioNames.h"

#include "Ops/Core/Object.h"

namespace willfit {

ArrayRef<ScenarioName> scenarioNames() {
  static constexpr auto Names = std::to_array<ScenarioName>({
      {"batch"},
      {"training"},
      {"past"},
      {"checkpointing", [](const Settings &s) -> Object { return s.isCheckpointing(); }},
      {"generating", [](const Settings &s) -> Object { return s.mode == Mode::Generate; }},
      {"serving",
       [](const Settings &s) { return s.isEnginePass ? Object(s.engine->name) : Object(None()); }},
      {"compiling",
       [](const Settings &s) -> Object { return s.compiles() && s.compile->layers.empty(); }},
      {"padding", [](const Settings &s) -> Object { return s.padding; }},
      {"packing", [](const Settings &s) -> Object { return s.packs(); }},
      {"use_cache", [](const Settings &s) -> Object { return s.keepsCaches(); }},
      {"attention",
       [](const Settings &s) {
         return s.attention ? Object(nameOf(*s.attention)) : Object(None());
       }},
  });
  return Names;
}

const ScenarioName *findScenarioName(StringRef name) {
  const ScenarioName *found =
      llvm::find_if(scenarioNames(), [&](const ScenarioName &each) { return each.name == name; });
  return found == scenarioNames().end() ? nullptr : found;
}

} // namespace willfit
