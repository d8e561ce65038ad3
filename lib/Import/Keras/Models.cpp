#include "Import/Keras/Models.h"

#include "Import/Keras/Body.h"
#include "Import/Keras/Operations.h"
#include "Import/Keras/Placeholders.h"
#include "Import/Keras/TrainStep.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SaveAndRestore.h>

namespace willfit::keras {
namespace {

/// The dtype of each result of a call. The last stands for any more.
struct Results {
  std::vector<std::string> dtypes;
  bool areSeveral = false;
};

/// A layer or a model, once it has been translated.
struct Translated {
  std::string constructor;
  Results results;
  size_t inputCount = 0;
};

bool hasSeveralResults(const Spec &layer) {
  if (layer.className != "Bidirectional" || !layer.find("layer"))
    return layer.flag("return_state");
  return (layer.config->get("merge_mode") && !layer.find("merge_mode")) ||
         Spec(*layer.find("layer")).flag("return_state");
}

/// These only move or combine elements, so integers stay integers.
bool keepsIntegers(StringRef type) {
  return isOneOf(type, "Identity Flatten Reshape Permute RepeatVector Concatenate Add Subtract "
                       "Multiply Maximum Minimum TimeDistributed Masking") ||
         type.starts_with("Cropping") || type.starts_with("ZeroPadding");
}

class ModelWriter final : LayerContext {
public:
  /// The root has no `inputTypes`.
  ModelWriter(Output &output, const Spec &model, std::vector<std::string> inputTypes)
      : output(output), model(model), network(readNetwork(model)),
        inputTypes(std::move(inputTypes)), isRoot(this->inputTypes.empty()),
        body{.reserved = output.newScope()}, weights(model, body.names),
        translated(network.layers.size()), callCounts(network.layers.size()) {}

  Translated write() {
    if (effects())
      for (StringRef name : {"batch", "steps", "grad"})
        body.names.reserve(name);
    for (const Spec &layer : network.layers) {
      output.countLayer();
      std::string shared = output.sharedName(layer);
      names.push_back(shared.empty() ? body.names.claim(layer.name) : shared);
    }
    for (const Call &call : network.calls)
      ++callCounts[call.layer];
    std::string statements;
    for (const Term &input : network.inputs)
      statements += declareInput(input);
    for (const Call &call : ArrayRef(network.calls).drop_front(network.inputs.size()))
      addStep(call);
    Results all = writeOutputs();

    statements += weights.declarations;
    if (isRoot)
      for (const auto &[name, constructor] : output.shared)
        statements += fmt::format("layer {} = {}\n", name, constructor);
    if (std::optional<StringRef> doubt = model.entry->getString("traced_doubt"))
      statements += fmt::format("if training {{ doubt({}) }}\n", stringLiteral(*doubt));
    if (effects()) {
      statements += writeTrainStep(std::move(body), *effects(),
                                   [&](StringRef name) { return ownerNamed(name); });
      return {output.defineStep(model.name, statements), all, network.inputs.size()};
    }
    statements += writeBody(std::move(body), [&](StringRef name, const std::string &text) {
      return output.define(name, text);
    });
    std::string formals = isRoot ? "" : llvm::join(borrowed, ", ");
    std::string name = output.define(model.entry->getString("traced_class").value_or(model.name),
                                     statements, formals.empty() ? "" : "(" + formals + ")");
    return {isRoot ? name : name + "(" + formals + ")", all, network.inputs.size()};
  }

private:
  /// Null unless this is a traced `train_step`.
  const json::Array *effects() const {
    return isRoot ? model.entry->getArray("traced_effects") : nullptr;
  }

  Owner ownerNamed(StringRef wanted) const {
    for (auto [layer, name] : llvm::zip(network.layers, names))
      if (layer.name == wanted)
        return {name, true};
    auto weight = weights.names.find(wanted.str());
    return {weight == weights.names.end() ? "" : weight->second};
  }

  std::string declareInput(const Term &input) {
    const Spec &layer = network.layers[network.calls[input.call].layer];
    const std::string &name = names[network.calls[input.call].layer];
    body.steps.push_back({name});
    if (!isRoot) {
      results.push_back({{inputTypes[std::min(results.size(), inputTypes.size() - 1)]}});
      return "input " + name + "\n";
    }
    const json::Array *shape = input.shape ? input.shape : statedShape(layer);
    if (!shape)
      refuse("its input {} has no shape; give the model a `keras.Input`, or build it before saving",
             quoted(layer.name));
    StringRef stated = layer.config->getString("dtype").value_or("float32");
    std::string dtype = stated == "string" ? "i64" : dtypeName(stated);
    if (dtype.empty())
      refuse("its input {} has the unknown dtype {}", quoted(layer.name), quoted(stated));
    results.push_back({{dtype}});
    if (effects()) {
      std::string sizes = output.inputShape(*shape, layer.name);
      if (StringRef(sizes).starts_with("[-1"))
        sizes.replace(1, 2, "batch");
      body.steps.back().text = fmt::format("torch.zeros({}, dtype={})", sizes, dtype);
      return "";
    }
    StringRef remark = stated == "string" ? "  # strings, counted as one reference each"
                       : layer.flag("sparse") || layer.flag("ragged") ? "  # counted as dense"
                                                                      : "";
    return fmt::format("input {}: {}{}{}\n", name, dtype, output.inputShape(*shape, layer.name),
                       remark);
  }

  Results writeOutputs() {
    Results all{.areSeveral = network.outputs.size() > 1};
    std::vector<std::string> values;
    for (const Term &tensor : network.outputs) {
      values.push_back(writeTerm(tensor, body.output));
      all.dtypes.push_back(dtypeOf(tensor));
    }
    body.output.text = llvm::join(values, ", ");
    const Term &last = network.outputs.back();
    return last.index == Term::Whole ? results[last.call] : all;
  }

  std::string dtypeOf(const Term &tensor) const {
    const std::vector<std::string> &dtypes = results[tensor.call].dtypes;
    return dtypes[std::clamp<int64_t>(tensor.index, 0, std::ssize(dtypes) - 1)];
  }

  std::vector<std::string> dtypesOf(const Call &call) const {
    std::vector<std::string> dtypes;
    for (const Term *tensor : call.tensors())
      dtypes.push_back(dtypeOf(*tensor));
    return dtypes;
  }

  /// Tensors are cast to `dtype`, if there is one; integers only if `castsIntegers`.
  /// A slice can be written in the outermost `sliceLevels` levels of the term.
  std::string writeTerm(const Term &term, Step &step, StringRef dtype = "",
                        bool castsIntegers = false, int sliceLevels = 0) {
    if (term.kind == Term::Slice && sliceLevels <= 0)
      refuse("it has a slice outside a subscript");
    if (term.kind == Term::Tensor) {
      bool isPart = results[term.call].areSeveral && term.index != Term::Whole;
      if (term.index > 0 && !isPart)
        refuse("it refers to result {} of {}, which has only one", term.index, quoted(term.text));
      step.operands.push_back(
          {static_cast<size_t>(term.call), isPart ? std::optional(term.index) : std::nullopt});
      std::string present = dtypeOf(term);
      bool isCast = !dtype.empty() && present != dtype && (castsIntegers || isFloatName(present));
      return isCast ? fmt::format("{}.to({})", OperandMark, dtype) : std::string{OperandMark};
    }
    if (term.kind == Term::Weight)
      return writeWeight(term, step);
    std::vector<std::string> items;
    items.reserve(term.items.size());
    for (const Term &item : term.items)
      items.push_back(term.kind == Term::Slice && item.isNone()
                          ? ""
                          : writeTerm(item, step, dtype, castsIntegers,
                                      term.kind == Term::List ? sliceLevels - 1 : 0));
    if (term.kind == Term::Slice)
      return llvm::join(ArrayRef(items).drop_back(items.back().empty()), ":");
    return term.kind == Term::List ? "[" + llvm::join(items, ", ") + "]" : term.text;
  }

  std::string writeWeight(const Term &weight, Step &step) {
    step.isPinned = true;
    auto found = weights.names.find(weight.text);
    if (found == weights.names.end())
      refuse("it uses a weight {} that {} does not have", quoted(weight.text), quoted(model.name));
    return found->second;
  }

  void addStep(const Call &call) {
    const Spec &layer = network.layers[call.layer];
    Step step;
    Results made;
    auto start = [&] {
      step = {.name = names[call.layer], .isPinned = callCounts[call.layer] > 1};
    };
    try {
      start();
      made = isOperation(layer) ? callOperation(layer, call, step) : callLayer(layer, call, step);
    } catch (const Untranslated &cause) {
      start();
      made = callPlaceholder(layer, call, cause, step);
    }
    if (!output.sharedName(layer).empty()) {
      share(step.name, std::exchange(step.constructor, ""));
      step.isPinned = true;
    }
    body.steps.push_back(step);
    results.push_back(made);
  }

  void share(const std::string &name, const std::string &constructor) {
    borrowed.insert(name);
    if (!constructor.empty() && llvm::count(llvm::make_first_range(output.shared), name) == 0)
      output.shared.emplace_back(name, constructor);
  }

  Results callOperation(const Spec &operation, const Call &call, Step &step) {
    bool hasSlice = false;
    Expression expression = translateOperation(operation, call, [&](const Term &term) {
      hasSlice |= term.contains(Term::Slice);
      return writeTerm(term, step, "", false, /*sliceLevels=*/2);
    });
    if (hasSlice && !StringRef(expression.text).ends_with("]"))
      refuse("it has a slice outside a subscript");
    step.text = expression.text;
    std::string dtype = expression.dtype;
    if (dtype.empty() && !call.results.empty())
      dtype = dtypeName(call.results.begin()->second.dtype);
    std::vector<std::string> operands = dtypesOf(call);
    for (StringRef widest : {"f64", "f32", "bf16", "f16", "i64", "i32", "u8", "bool"})
      if (dtype.empty() && llvm::is_contained(operands, widest))
        dtype = widest;
    return {{dtype}, expression.hasSeveralResults};
  }

  Results callPlaceholder(const Spec &layer, const Call &call, const Untranslated &cause,
                          Step &step) {
    Placeholder placeholder = definePlaceholder(output, layer, call, cause);
    std::optional<Translated> &known = translated[call.layer];
    std::string constructor = placeholder.model + "()";
    if (!known)
      known = Translated{step.constructor = constructor};
    std::vector<std::string> tensors;
    for (const Term *tensor : call.tensors())
      tensors.push_back(writeTerm(*tensor, step));
    step.operands.resize(step.operands.size() + llvm::count(placeholder.arguments, OperandMark),
                         step.operands.empty() ? Operand() : step.operands.front());
    std::string arguments = llvm::join(tensors, ", ") + placeholder.arguments;
    // A later call may have other inputs than the first, and so need a model of its own.
    step.text = fmt::format(
        "{}({})", known->constructor == constructor ? std::string{LayerMark} : constructor,
        StringRef(arguments).ltrim(", "));
    for (std::string &dtype : placeholder.dtypes)
      if (dtype.empty() && !tensors.empty())
        dtype = dtypesOf(call).front();
    return {placeholder.dtypes, placeholder.dtypes.size() > 1};
  }

  Results callLayer(const Spec &layer, const Call &call, Step &step) {
    std::vector<std::string> dtypes = dtypesOf(call);
    if (dtypes.empty())
      dtypes = {"f32"};
    std::optional<Translated> &known = translated[call.layer];
    Translated made = known && layer.isModel() ? *known : translate(layer, dtypes);
    std::string arguments = layer.isModel() ? modelArguments(layer, call, made, step)
                                            : layerArguments(layer, call, step);
    step.text = fmt::format("{}({})", LayerMark, arguments);
    auto isSet = [&](const char *key, StringRef value) {
      return call.named.contains(key) && call.named.at(key).text == value;
    };
    if (!known) {
      known = made;
      step.constructor = made.constructor;
      // Keras 3 overrides the `training` that a call was recorded with.
      if (!output.isKeras3 && callCounts[call.layer] == 1 && isSet("training", "False"))
        step.constructor += ".eval()";
      else if (!output.isKeras3 && callCounts[call.layer] == 1 && isSet("training", "True"))
        step.constructor += ".train()";
    }
    made.results.areSeveral |= isSet("return_attention_scores", "True");
    return made.results;
  }

  std::string modelArguments(const Spec &layer, const Call &call, const Translated &made,
                             Step &step) {
    std::vector<std::string> arguments;
    std::function<void(const Term &)> flatten = [&](const Term &term) {
      if (term.kind == Term::List)
        llvm::for_each(term.items, flatten);
      else if (term.kind == Term::Tensor || term.kind == Term::Weight)
        arguments.push_back(writeTerm(term, step));
    };
    llvm::for_each(call.positional, flatten);
    if (call.positional.empty() && call.named.contains("inputs"))
      flatten(call.named.at("inputs"));
    // A Sequential hands a list of tensors on to its first layer.
    if (!layer.find("input_layers") && arguments.size() > 1)
      return "[" + llvm::join(arguments, ", ") + "]";
    if (arguments.size() != made.inputCount)
      refuse("its model {} has {} inputs, but is called with {}", quoted(layer.name),
             made.inputCount, arguments.size());
    return llvm::join(arguments, ", ");
  }

  std::string layerArguments(const Spec &layer, Call call, Step &step) {
    const ZooLayer &type = *findZooLayer(layer.className);
    auto takes = [&](StringRef name) {
      return llvm::any_of(type.inputs, [&](Formal each) { return each.name == name; });
    };
    for (const char *first : {"inputs", "sequences", "x"})
      if (call.positional.empty() && call.named.contains(first))
        call.positional.push_back(call.named.extract(first).mapped());
    // Keras 2 puts a recurrent layer's initial state in one list with its input.
    if (takes("initial_state") && call.positional.size() == 1 &&
        !call.positional.front().items.empty()) {
      Term &state = call.named["initial_state"] = call.positional.front();
      call.positional.front() = state.items.front();
      state.items.erase(state.items.begin());
    }
    std::string dtype =
        type.takes("dtype") || type.name == "TimeDistributed" ? "" : policyOf(layer).compute;
    auto writeArgument = [&](StringRef name, const Term &term) {
      if (term.contains(Term::Opaque))
        throw Untranslated{layer.className.str(), "is not translated with these arguments"};
      std::string text =
          writeTerm(term, step, name.ends_with("mask") ? "" : dtype, !keepsIntegers(type.name));
      bool isOne = term.kind == Term::Tensor &&
                   (term.index != Term::Whole || !results[term.call].areSeveral);
      return isOne && isOneOf(name, "xs initial_state states") ? "[" + text + "]" : text;
    };
    std::vector<std::string> arguments;
    if (call.positional.size() > type.inputs.size())
      throw Untranslated{layer.className.str(), "is not translated with so many arguments"};
    for (auto [formal, term] : llvm::zip(type.inputs, call.positional))
      arguments.push_back(writeArgument(formal.name, term));
    for (const auto &[name, term] : call.named) {
      // A mask selects between values that are computed anyway.
      bool isMask = StringRef(name).ends_with("mask") && (!takes(name) || term.kind == Term::List);
      if (term.isNone() || term.text == "False" || name == "training" || isMask)
        continue;
      if (!takes(name))
        throw Untranslated{layer.className.str(),
                           "is not translated with the argument " + quoted(name)};
      arguments.push_back(name + "=" + writeArgument(name, term));
    }
    return llvm::join(arguments, ", ");
  }

  Translated translate(const Spec &layer, const std::vector<std::string> &dtypes) {
    if (layer.isModel())
      return translateModel(layer, dtypes);
    const ZooLayer *type = layer.isForeign() ? nullptr : findZooLayer(layer.className);
    if (!type)
      throw Untranslated{layer.className.str(), layer.className == "Lambda"
                                                    ? "holds Python code, which is never run"
                                                    : "is a custom or unknown layer"};
    Policy policy = policyOf(layer);
    if (!policy.unknown.empty())
      throw Untranslated{layer.className.str(),
                         "is not translated with the policy " + quoted(policy.unknown)};
    llvm::SaveAndRestore inner(wrappedTypes, dtypes);
    Translated made{constructorOf(layer, *type, *this),
                    {{policy.compute}, hasSeveralResults(layer)}};
    output.import(type->file);
    if (type->name == "TimeDistributed")
      made.results.dtypes = wrappedTypes;
    else if (keepsIntegers(type->name) && llvm::none_of(dtypes, isFloatName))
      made.results.dtypes = {dtypes.front()};
    if (type->hasWeights && policy.weights != "f32")
      made.constructor += ".to(" + policy.weights + ")";
    bool wraps = type->takes("layer") || type->takes("cell");
    if (layer.isFrozen() && (type->hasWeights || (wraps && !output.isKeras3)))
      made.constructor += ".requires_grad_(False)";
    if (layer.isFrozen() && type->name == "BatchNormalization")
      made.constructor += ".eval()";
    return made;
  }

  Translated translateModel(const Spec &nested, const std::vector<std::string> &dtypes) {
    ModelWriter writer(output, nested, dtypes);
    Translated made = writer.write();
    borrowed.insert(writer.borrowed.begin(), writer.borrowed.end());
    // In Keras 3 each weight has its own flag, which freezing a model sets. A layer that is
    // trainable beside frozen ones was therefore thawed afterwards.
    if (nested.isFrozen() &&
        !(output.isKeras3 && llvm::any_of(writer.network.layers, std::mem_fn(&Spec::isFrozen))))
      made.constructor += ".requires_grad_(False)";
    return made;
  }

  std::string wrapped(const Spec &layer) override {
    output.countLayer();
    Translated made = translate(layer, wrappedTypes);
    wrappedTypes = made.results.dtypes;
    std::string shared = output.sharedName(layer);
    if (!shared.empty())
      share(shared, made.constructor);
    return shared.empty() ? made.constructor : shared;
  }

  std::string customActivation(StringRef name) override {
    return defineActivation(output, name) + "()";
  }

  Output &output;
  const Spec &model;
  Network network;
  std::vector<std::string> inputTypes;
  bool isRoot;
  Body body;
  Weights weights;
  /// By layer.
  std::vector<std::string> names;
  std::vector<std::optional<Translated>> translated;
  std::vector<size_t> callCounts;
  /// By call.
  std::vector<Results> results;
  /// The root's layers that this model uses.
  std::set<std::string> borrowed;
  /// The dtypes that reach a wrapped layer, and then those that leave it.
  std::vector<std::string> wrappedTypes;
};

} // namespace

std::string writeRoot(Output &output, const Spec &root) {
  return ModelWriter(output, root, {}).write().constructor;
}

} // namespace willfit::keras
