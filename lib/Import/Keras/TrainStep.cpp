#include "Import/Keras/TrainStep.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::keras {
namespace {

class TrainStepWriter {
public:
  TrainStepWriter(Body &body, FindOwner findOwner)
      : body(body), findOwner(findOwner), each(body.names.claim("each")),
        variables(body.steps.size()) {}

  std::string write(const json::Array &effects) {
    for (const Step &step : body.steps)
      if (!step.constructor.empty())
        setUp += fmt::format("layer {} = {}\n", step.name, step.constructor);
    for (const json::Value &effect : effects) {
      if (!effect.getAsObject())
        refuse("an effect of its `train_step` is not an object");
      add(*effect.getAsObject());
    }
    llvm::erase(variables, "");
    if (variables.empty())
      refuse("its `train_step` computes nothing");
    return fmt::format("{}for _ in steps() {{\n{}del {}\n}}\n", setUp, loop,
                       llvm::join(variables, ", "));
  }

private:
  void add(const json::Object &effect) {
    if (effect.get("watch")) {
      std::string tensor = compute(effect.getInteger("watch"));
      loop += tensor + ".requires_grad_()\n";
    } else if (effect.get("loss")) {
      // A tape sums a loss that is no scalar, and may be asked again.
      std::string loss = compute(effect.getInteger("loss"));
      loop += fmt::format("{0}.sum().backward(inputs=[{1} for {1} in {2} if {1}.requires_grad], "
                          "retain_graph=True)\n",
                          loss, each, owners(effect, /*asTensors=*/true));
    } else {
      std::string constructor = optimizer(effect);
      auto [entry, isNew] = optimizers.try_emplace(constructor);
      if (isNew) {
        entry->second = body.names.claim("optimizer");
        setUp += fmt::format("{} = {}\n", entry->second, constructor);
      }
      loop += fmt::format("{0}.step()\n{0}.zero_grad()\n", entry->second);
    }
  }

  std::string optimizer(const json::Object &effect) const {
    StringRef name = effect.getString("optimizer").value_or("");
    if (!isOneOf(name, "SGD Adam AdamW Adamax NAdam RMSprop Adagrad Adadelta Adafactor"))
      refuse("its `train_step` has the unknown optimizer {}", quoted(name));
    std::string text = name.str() + "(" + owners(effect);
    if (const json::Object *options = effect.getObject("options"))
      for (auto [key, value] : sortedEntries(*options))
        if (isOneOf(key, "momentum amsgrad centered"))
          text += fmt::format(", {}={}", key, literal(*value).value_or("None"));
    return text + ")";
  }

  std::string owners(const json::Object &effect, bool asTensors = false) const {
    std::vector<std::string> names;
    if (const json::Array *given = effect.getArray("owners"))
      for (const json::Value &name : *given) {
        Owner owner = findOwner(name.getAsString().value_or(""));
        names.push_back(asTensors && owner.isLayer ? "*" + owner.name + ".parameters()"
                                                   : owner.name);
      }
    if (names.empty() || llvm::is_contained(names, ""))
      refuse("its `train_step` trains a layer that it does not call");
    return "[" + llvm::join(names, ", ") + "]";
  }

  /// Writes what an output needs and is not written yet, and gives its name.
  std::string compute(std::optional<int64_t> output) {
    if (!output || *output < 0 || *output >= std::ssize(body.output.operands))
      refuse("its `train_step` refers to a tensor that it does not compute");
    const Operand &wanted = body.output.operands[*output];
    std::vector<bool> isNeeded(wanted.step + 1);
    isNeeded.back() = true;
    for (size_t index = isNeeded.size(); index-- > 0;)
      if (isNeeded[index])
        for (const Operand &operand : body.steps[index].operands)
          isNeeded[operand.step] = true;
    for (size_t index = 0; index < isNeeded.size(); ++index)
      if (isNeeded[index] && variables[index].empty())
        writeStatement(index);
    return read(wanted);
  }

  void writeStatement(size_t index) {
    const Step &step = body.steps[index];
    std::string value;
    const Operand *next = step.operands.data();
    for (char c : step.text)
      value += c == OperandMark ? read(*next++) : c == LayerMark ? step.name : std::string(1, c);
    bool callsLayer = StringRef(step.text).contains(LayerMark);
    variables[index] = callsLayer ? body.names.claim(step.name + "_out") : step.name;
    loop += fmt::format("{} = {}\n", variables[index], value);
  }

  std::string read(const Operand &operand) const {
    const std::string &name = variables[operand.step];
    return operand.index ? fmt::format("{}[{}]", name, *operand.index) : name;
  }

  Body &body;
  FindOwner findOwner;
  /// A name for a comprehension.
  std::string each;
  /// By step; empty until it is written.
  std::vector<std::string> variables;
  /// Their names, by their constructors.
  std::map<std::string, std::string> optimizers;
  std::string setUp;
  std::string loop;
};

} // namespace

std::string writeTrainStep(Body body, const json::Array &effects, FindOwner findOwner) {
  return TrainStepWriter(body, findOwner).write(effects);
}

} // namespace willfit::keras
