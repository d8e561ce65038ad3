#include "Serve/Engine.h"

#include "Serve/ServingRuntime.h"
#include "Support/Diagnostic.h"

namespace willfit {

const Engine &engineOf(const Settings &asked) {
  static const std::vector<const Engine *> All{
#define ENGINE(NAME) &engine##NAME(),
#include "Serve/Engines.def"
  };
  for (const Engine *engine : All)
    if (engine->name() == asked.engine->name)
      return *engine;
  fail(Diag::InvalidSetting, "there is no engine `{}`", asked.engine->name);
}

Settings passOf(const Settings &asked) {
  Settings pass = asked;
  pass.mode = Mode::Generate;
  pass.isEnginePass = true;
  pass.runtime = &servingRuntime();
  pass.batch = 1;
  pass.newTokens = pass.contextLength = 0;
  pass.padding = false;
  pass.attention.reset();
  pass.autocast.reset();
  pass.cacheDType.reset();
  engineOf(asked).shapePass(asked, pass);
  return pass;
}

bool isSamePass(const Settings &a, const Settings &b) {
  auto textOf = [](const auto &setting) { return setting ? setting->text : std::string(); };
  auto keyOf = [&](const Settings &each) {
    return std::tuple(each.batch, each.dims, each.dtype, each.runtime, textOf(each.quantize),
                      textOf(each.parallel), textOf(each.lora));
  };
  return keyOf(a) == keyOf(b);
}

} // namespace willfit
