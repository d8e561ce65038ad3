// What an importer writes for a layer or an operator that it cannot translate.
#include "Ops/Operators.h"
#include "Support/Text.h"

namespace willfit {

static Object placeholder(Arguments &a) {
  StringRef name = a.string("name");
  if (!a.has("shape"))
    throw Failure{.id = Diag::Untranslated,
                  .message = fmt::format("`{}` is not translated, and its shape is unknown", name),
                  .hint = "write its computation here, or give the placeholder a `shape`"};
  SmallVector<Tensor> inputs;
  a["inputs"].forEachLeaf([&](const Object &leaf) {
    if (leaf.is<Tensor>())
      inputs.push_back(leaf.tensor(""));
  });
  TensorType type(a.dtype().value_or(inputs.empty() ? DType::F32 : inputs.front().dtype()),
                  a.sizes("shape"));
  Builder &builder = *a.builder;
  builder.addDoubt("the placeholders' own memory is unknown");
  builder.addCaveat("Placeholders count their outputs alone, so the real figures are higher.");
  builder.findings.push_back(
      {Diag::Placeholder,
       fmt::format("`{}` is not translated, so its weights and temporaries are left out", name)});
  static constexpr Derivative FromInputs{saves::Inputs, rules::contiguous};
  return inputs.empty() ? ops::fresh(builder, "placeholder", type)
                        : Kernel({"placeholder", OpClass::Opaque, &FromInputs}, inputs).make(type);
}

void registerPlaceholder(Registry &registry) {
  registry.describe("Placeholders",
                    "Stands for a computation that is still to be written. With a `shape` the "
                    "analysis goes on, with a warning; the dtype defaults to the first input's.");
  registry.function(Functional, "placeholder(name, *inputs, shape=None, dtype=None)", placeholder);
  registry.describe("Placeholders", "Adds a sentence to the report's notes, once: an assumption "
                                    "of the model, or something that it leaves out.");
  registry.function(Functional, "note(text)", [](Arguments &a) -> Object {
    a.builder->addCaveat(printable(a.string("text")));
    return {};
  });
  registry.describe("Placeholders",
                    "Says, in a clause, why a real run could take more than the "
                    "ceiling. It stops the verdict `fits`, and is printed beside it.");
  registry.function(Functional, "doubt(text)", [](Arguments &a) -> Object {
    if (std::string text = printable(a.string("text")); !a.builder->isMuted)
      a.builder->addDoubt(text);
    return {};
  });
  registry.describe("Placeholders", "Warns that a setting does nothing in this model, and why.");
  registry.function(Functional, "no_effect(setting, reason)", [](Arguments &a) -> Object {
    if (!a.builder->isMuted)
      a.builder->findings.push_back(
          {Diag::NoEffect, fmt::format("`{}` has no effect: {}", printable(a.string("setting")),
                                       printable(a.string("reason")))});
    return {};
  });
}

} // namespace willfit
