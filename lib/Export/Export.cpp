// The exported file: imports, helpers, the classes, and functions that set up the scenario.
#include "Export/Export.h"

#include "Export/Classes.h"
#include "Export/Compiling.h"
#include "Scenario/Formats.h"
#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {
namespace {

using namespace exporter;

constexpr StringRef RunsMain = "\n\nif __name__ == \"__main__\":\n    main()\n";

class ScenarioWriter {
public:
  ScenarioWriter(const Analysis &analysis, const Classes &classes, Needs &needs)
      : analysis(analysis), settings(analysis.settings), run(*analysis.specialization),
        module(run.module), classes(classes), needs(needs) {
    for (const Instance &layer : run.evaluator.layers.all())
      instances[layer.id.index] = &layer;
  }

  std::string write() {
    makeModel();
    if (settings.runsStep) {
      runStep();
      return text;
    }
    tensors("example_inputs", module.calls[RootCall].inputs);
    if (settings.isTraining()) {
      SmallVector<ValueId> targets;
      for (const AppliedLoss &loss : run.losses)
        if (loss.target)
          targets.push_back(loss.target);
      tensors("example_targets", targets);
      computeLoss();
      makeOptimizers();
    }
    mainFunction();
    return text;
  }

private:
  void line(const std::string &code, size_t depth = 1) { text += wrapped(code, 4 * depth); }
  void begin(const std::string &signature) {
    text += "\n\n" + wrapped("def " + signature + ":", 0);
  }
  std::string inModel(LayerId layer) {
    return "model" + reference(*instances[layer.index], *run.root).substr(4);
  }

  void makeModel() {
    ArrayRef<LayerId> checkpointed = analysis.worst().training
                                         ? ArrayRef(analysis.worst().training->checkpointed)
                                         : ArrayRef<LayerId>();
    begin(fmt::format("make_model({}) -> nn.Module",
                      checkpointed.empty() ? "" : "preserve_rng_state: bool = True"));
    line("model = " + classes.constructors.at(run.root) +
         (settings.dtype ? ".to(" + dtypeName(*settings.dtype) + ")" : ""));
    if (usesChannelsLast(settings))
      line("model = model.to(memory_format=torch.channels_last)");
    for (auto [weight, isFrozen] : llvm::zip(module.weights, run.evaluator.layers.frozen))
      if (isFrozen && !weight.isBuffer)
        line(inModel(weight.owner) + memberAccess(weight.name) + ".requires_grad_(False)");
    for (auto [weight, isUpcast] : llvm::zip(module.weights, run.evaluator.layers.upcast))
      if (isUpcast && !weight.isBuffer && module.forward.typeOf(weight.value).dtype == DType::F32)
        line(fmt::format("{0}.data = {0}.data.float()",
                         inModel(weight.owner) + memberAccess(weight.name)));
    bool isWholeCompiled = settings.compiles() && !compileLayers();
    if (!checkpointed.empty()) {
      needs.helpers.insert("recompute");
      forEachLayer(checkpointed);
      line("recompute(layer, preserve_rng_state)", 2);
    }
    std::string ready = settings.isTraining() ? "model.train()" : "model.eval()";
    line("return " + (isWholeCompiled ? compileCall(*settings.compile, ready) : ready));
  }

  void forEachLayer(ArrayRef<LayerId> layers) {
    line(fmt::format("for layer in [{}]:",
                     joinMapped(layers, [&](LayerId layer) { return inModel(layer); })));
  }

  /// False if it is the whole model that is compiled.
  bool compileLayers() {
    std::vector<LayerId> layers = compiledLayers(analysis);
    if (double budget = settings.compile->options.activationMemoryBudget; budget < 1)
      line(fmt::format("torch._functorch.config.activation_memory_budget = {:#}", budget));
    if (layers.empty())
      return settings.runsStep;
    forEachLayer(layers);
    // `layer.compile()` would skip one of PyTorch's own layers.
    line("layer.forward = " + compileCall(*settings.compile, "layer.forward"), 2);
    return true;
  }

  /// Integers are zero, which is a valid index; masks are true, which is their worst case.
  void tensors(StringRef function, ArrayRef<ValueId> values) {
    auto make = [&](ValueId value) {
      const TensorType &type = module.forward.typeOf(value);
      if (info(type.dtype).bits < 8)
        throw Failure{.id = Diag::Unsupported,
                      .message =
                          fmt::format("PyTorch has no tensors of `{}` to export", type.dtype),
                      .range = module.forward.storageOf(value).range};
      StringRef maker = type.dtype == DType::Bool                            ? "ones"
                        : isInexact(type.dtype) && info(type.dtype).bits > 8 ? "rand"
                                                                             : "zeros";
      std::string made = fmt::format("torch.{}({}, dtype={}, device=device)", maker,
                                     shapeLiteral(type.shape), dtypeName(type.dtype));
      if (function == "example_inputs" && type.rank() == 4 && usesChannelsLast(settings))
        made += ".to(memory_format=torch.channels_last)";
      return function == "example_inputs"
                 ? quoted(variableName(module.forward.storageOf(value).name)) + ": " + made
                 : made;
    };
    bool isNamed = function == "example_inputs";
    begin(fmt::format("{}(device: str = \"cpu\") -> {}", function,
                      isNamed ? "dict[str, torch.Tensor]" : "list[torch.Tensor]"));
    line(fmt::format(fmt::runtime(isNamed ? "return {{{}}}" : "return [{}]"),
                     joinMapped(values, make)));
  }

  void computeLoss() {
    needs.helpers.insert("tensors_in");
    begin("compute_loss(output: Any, inputs: dict[str, Any], targets: list[Any]) -> torch.Tensor");
    line("outputs = tensors_in(output)");
    size_t nextTarget = 0;
    line("return " + joinMapped(
                         run.losses,
                         [&](const AppliedLoss &loss) {
                           std::string output = fmt::format("outputs[{}]", loss.output);
                           if (!loss.layer)
                             return output;
                           return fmt::format("{}({}, {})", classes.constructors.at(loss.layer),
                                              output,
                                              loss.target ? fmt::format("targets[{}]", nextTarget++)
                                                          : "next(iter(inputs.values()))");
                         },
                         " + "));
    if (settings.compiles() && settings.compile->coversLoss)
      text +=
          "\n\n" + wrapped("compute_loss = " + compileCall(*settings.compile, "compute_loss"), 0);
  }

  void makeOptimizers() {
    const OptimizerSettings &optimizer = settings.optimizer;
    std::string arguments = optimizer.argumentText();
    auto over = [&](StringRef parameters) {
      return fmt::format("torch.optim.{}({}{}{})", optimizer.name, parameters,
                         arguments.empty() ? "" : ", ", arguments);
    };
    begin("make_optimizers(model: nn.Module) -> list[torch.optim.Optimizer]");
    if (optimizer.name != "Muon") {
      line("return [" + over("model.parameters()") + "]");
      return;
    }
    line("matrices = [p for p in model.parameters() if p.ndim == 2]");
    line("others = [p for p in model.parameters() if p.ndim != 2]");
    line("muon = [" + over("matrices") + "] if matrices else []");
    line("return muon + ([torch.optim.AdamW(others)] if others else [])");
  }

  /// The root's `forward` is the whole step.
  void runStep() {
    begin("main(device: str = \"cpu\") -> None");
    if (needs.readsCurrent)
      line("current.device = torch.device(device)");
    if (usesGradScaler(settings))
      line("# The step is as it was written, without the scenario's GradScaler.");
    line("make_model().to(device)()");
    text += RunsMain;
  }

  void mainFunction() {
    begin("main(device: str = \"cpu\") -> None");
    line("model = make_model().to(device)");
    line("inputs = example_inputs(device)");
    SmallVector<std::string> contexts;
    if (!settings.isTraining())
      contexts.emplace_back("torch.no_grad()");
    if (settings.autocast)
      contexts.push_back(fmt::format("torch.autocast(torch.device(device).type, {})",
                                     dtypeName(*settings.autocast)));
    if (settings.isTraining()) {
      line("targets = example_targets(device)");
      line("optimizers = make_optimizers(model)");
    }
    bool scales = usesGradScaler(settings);
    if (scales)
      line("scaler = torch.amp.GradScaler(torch.device(device).type)");
    if (!contexts.empty())
      line("with " + llvm::join(contexts, ", ") + ":");
    line(settings.isTraining() ? "loss = compute_loss(model(**inputs), inputs, targets)"
                               : "print(model(**inputs))",
         contexts.empty() ? 1 : 2);
    if (settings.isTraining()) {
      line(scales ? "scaler.scale(loss).backward()" : "loss.backward()");
      line("for optimizer in optimizers:");
      line(scales ? "scaler.step(optimizer)" : "optimizer.step()", 2);
      line("optimizer.zero_grad()", 2);
      if (scales)
        line("scaler.update()");
      line("print(\"loss\", loss.item())");
    }
    text += RunsMain;
  }

  const Analysis &analysis;
  const Settings &settings;
  Specialization &run;
  const Module &module;
  const Classes &classes;
  Needs &needs;
  llvm::DenseMap<uint32_t, const Instance *> instances;
  std::string text;
};

std::string preamble(const Analysis &analysis, const Needs &needs, StringRef code) {
  auto ifUsed = [&](StringRef use, StringRef import) {
    return code.contains(use) ? import.str() + "\n" : "";
  };
  std::string text =
      fmt::format("\"\"\"{} as a PyTorch module, written by `willfit export`.\"\"\"\n\n",
                  analysis.module().layers[RootLayer].type);
  text += ifUsed("math.", "import math") +
          ifUsed("OrderedDict(", "from collections import OrderedDict") +
          ifUsed("nullcontext()", "from contextlib import nullcontext");
  text += (needs.readsCurrent ? "from types import SimpleNamespace\n" : "") +
          std::string("from typing import Any\n\nimport torch\n");
  text += ifUsed("torch._functorch.", "import torch._functorch.config");
  text += ifUsed("F.", "import torch.nn.functional as F") + "from torch import nn\n" +
          ifUsed("= lambda *inputs", "from torch.utils.checkpoint import checkpoint");
  if (!needs.constants.empty())
    text += "\n";
  for (const auto &[name, value] : needs.constants)
    text += wrapped(fmt::format("{} = {}", name, value), 0);
  if (needs.readsCurrent) {
    auto define = [](const Symbol &symbol) {
      return fmt::format("{}={}", variableName(symbol.name), symbol.size.value());
    };
    text +=
        "\n# The sizes and device of the present call, which the model reads off its inputs.\n" +
        wrapped(fmt::format("current = SimpleNamespace({}, device=torch.device(\"cpu\"))",
                            joinMapped(analysis.sizes.symbols(), define)),
                0);
    bool isCheckpointed =
        analysis.worst().training && !analysis.worst().training->checkpointed.empty();
    text += ifUsed("current.checkpointing", isCheckpointed ? "current.checkpointing = True"
                                                           : "current.checkpointing = False");
  }
  return text;
}

} // namespace

std::optional<std::string> exportToPyTorch(Workspace &workspace, const Analysis &analysis) {
  try {
    const Settings &settings = analysis.settings;
    if (settings.lora || settings.quantize || settings.parallel || settings.mode >= Mode::Generate)
      throw Failure{.id = Diag::Unsupported,
                    .message = "`export` writes the model alone, without `lora`, `quantize`, "
                               "`parallel`, `mode = generate` or `serve`; a flag such as "
                               "`--quantize None` switches one off",
                    .range = settings.range};
    if (settings.isTraining() &&
        (settings.kernels || settings.optimizer.kind->package != TorchOptim))
      throw Failure{
          .id = Diag::Unsupported,
          .message =
              settings.kernels
                  ? "`export` writes plain PyTorch; `--kernels None` switches the fused kernels off"
                  : fmt::format("`export` writes plain PyTorch, and `{}` is from {}; choose "
                                "another `--optimizer`",
                                settings.optimizer.name, settings.optimizer.kind->package),
          .range = settings.range};
    if (settings.isTraining() &&
        (settings.trainerLoss || settings.isReentrant || settings.stepsInBackward))
      throw Failure{.id = Diag::Unsupported,
                    .message = "`export` writes a plain loop, without `trainer`, `objective`, "
                               "`eval_batch`, `reentrant` or `optimizer_in_backward`",
                    .range = settings.range};
    if (settings.keepsCaches() || settings.attention == Attention::Flash)
      throw Failure{.id = Diag::Unsupported,
                    .message = "`export` writes plain PyTorch that keeps no cache; leave out "
                               "`use_cache` and `attention = flash`",
                    .range = settings.range};
    if (settings.runsStep && (settings.dtype || settings.autocast))
      throw Failure{.id = Diag::Unsupported,
                    .message =
                        "`export` writes a step as it stands; in place of `dtype` or `autocast`, "
                        "write `.to(bf16)` or `with autocast(bf16)` in it",
                    .range = settings.range};
    // Each layer is written from its instance.
    if (Diagnostics repeats; analysis.specialization->hasCopies)
      return exportToPyTorch(
          workspace, *analyze(workspace.program, settings, repeats, nullptr, Blocks::Evaluated));
    for (auto [name, isSet] : {std::pair("offload", settings.offload.has_value()),
                               std::pair("optimized", !settings.optimized.empty())})
      if (isSet && settings.isTraining())
        workspace.diagnostics.report(
            Diag::NoEffect, settings.range,
            fmt::format("`{}` has no effect on what `export` writes", name));
    Needs needs;
    Classes classes = writeClasses(workspace, *analysis.specialization, needs);
    std::string scenario = ScenarioWriter(analysis, classes, needs).write();
    std::string code;
#define HELPER(NAME, TEXT) code += needs.helpers.contains(NAME) ? "\n" TEXT : "";
#include "Export/Helpers.def"
    code += classes.text + scenario;
    return preamble(analysis, needs, code) + code;
  } catch (const Failure &failure) {
    workspace.diagnostics.report(failure.id, failure.range, failure.message);
  } catch (const Abort &) {
    workspace.diagnostics.absorb(analysis.specialization->diagnostics);
  }
  return std::nullopt;
}

} // namespace willfit
