#include "Recipe/Frameworks/Compiling.h"

#include "Recipe/Call.h"

namespace willfit::recipe {

void setCompile(const CompileKeys &keys, Reading &run) {
  std::string backend = StringRef(keys.backend.text("inductor")).lower();
  StringRef mode = keys.mode.choice(
      {"default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"}, "default");
  run.set("compile",
          Call("Compile")
              .text("backend", backend == "inductor" ? "" : backend)
              .text("mode", mode == "default" ? "" : mode)
              .flag("dynamic", keys.dynamic.flag())
              .flag("fullgraph", keys.fullgraph.flag())
              .text("layers", keys.regional.flag() ? "blocks" : "")
              .str(),
          keys.origin);
}

void readTorchCompile(const Key &top, Reading &run, bool needsSwitch) {
  Key key = top["torch_compile"];
  Key backend = top["torch_compile_backend"];
  Key mode = top["torch_compile_mode"];
  // axolotl's `auto` is on with every PyTorch that it runs on.
  bool isOn = key.is("auto") || key.flag();
  if (isOn || (!needsSwitch && (backend.isOn() || mode.isOn())))
    setCompile({isOn ? key : backend.isOn() ? backend : mode, backend, mode}, run);
  else
    run.offer(Saving::Compiling, {{key.path, true}});
}

} // namespace willfit::recipe
