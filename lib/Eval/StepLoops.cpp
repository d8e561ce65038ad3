// A loop over `steps()`. The first time round makes the optimizer's state, the second finds what
// the first left, and the third shows whether anything goes on growing.
#include "Eval/Evaluator.h"
#include "Eval/StepRecorder.h"

#include <llvm/ADT/BitVector.h>

namespace willfit {
namespace {

/// Finds a branch or a loop that reads a number which changes from step to step, as in
/// `if i % 100 == 99`. Three steps do not show all that such a branch can do.
class CounterFlow {
public:
  CounterFlow(const Function &function, ArrayRef<std::optional<Object>> values)
      : values(values), variables(values.size()), registers(function.registers.size()) {}

  void addVariable(size_t slot) { variables.set(slot); }

  SourceRange findDecision(const Instruction &loop) {
    registers.set(loop.result.index);
    for (size_t before = SIZE_MAX; before != variables.count() && !decision;) {
      before = variables.count();
      follow(loop.regions[0]);
    }
    return decision;
  }

private:
  void follow(const Region &region) {
    for (const Instruction &each : region) {
      bool counts = each.opcode == Opcode::Load ? variables.test(each.index)
                                                : llvm::any_of(each.operands, [&](Register read) {
                                                    return registers.test(read.index);
                                                  });
      if (counts && each.result)
        registers.set(each.result.index);
      if (counts && each.opcode == Opcode::Store &&
          (!values[each.index] || values[each.index]->isNumber()))
        variables.set(each.index);
      if (counts && !decision && (each.opcode == Opcode::If || each.opcode == Opcode::For))
        decision = each.range;
      for (const Region &inner : each.regions)
        follow(inner);
    }
  }

  ArrayRef<std::optional<Object>> values;
  llvm::BitVector variables;
  llvm::BitVector registers;
  SourceRange decision;
};

} // namespace

/// A list counts as its length.
static std::vector<double> numbersIn(ArrayRef<std::optional<Object>> variables) {
  std::vector<double> numbers;
  for (const std::optional<Object> &each : variables) {
    if (const Sequence *list = each ? each->shared<Sequence>() : nullptr)
      numbers.push_back(static_cast<double>(list->items.size()));
    else
      numbers.push_back(each && each->isNumber() && !isReadFromTensor(*each) ? each->real("") : 0);
  }
  return numbers;
}

/// Of the tensors that the operations from `first` on make.
static std::vector<int64_t> sizesFrom(const Graph &graph, size_t first) {
  std::vector<int64_t> sizes;
  for (const Operation &operation : llvm::drop_begin(graph.operations, first))
    if (operation.effect == Effect::Allocate)
      for (ValueId result : operation.results)
        sizes.push_back(graph.storageOf(result).bytes.value());
  return sizes;
}

Evaluator::Flow Evaluator::runSteps(Frame &frame, const Instruction &loop) {
  constexpr int64_t Iterations = 3;
  if (reporter
          .attempt(loop.range,
                   [&] {
                     if (!frame.function.isStep)
                       fail(Diag::InvalidStep, "only a step's own body can loop over `steps()`");
                     step->beginLoop();
                     return Object();
                   })
          .is<Unknown>())
    return Flow::Next;
  std::vector<double> before;
  std::vector<int64_t> sizes;
  bool isSteady = true;
  Flow flow = Flow::Next;
  for (int64_t index = 0; index < Iterations && flow != Flow::Break; ++index) {
    before = numbersIn(frame.variables);
    frame.registers[loop.result] = index;
    size_t first = builder.graph.operations.size();
    step->iterate(loop.range, [&] { flow = run(frame, loop.regions[0]); });
    std::vector<int64_t> earlier = std::exchange(sizes, sizesFrom(builder.graph, first));
    isSteady = earlier == sizes;
  }
  step->endLoop();
  if (flow == Flow::Break)
    return Flow::Next;
  CounterFlow counters(frame.function, frame.variables);
  for (auto [slot, number] : llvm::enumerate(numbersIn(frame.variables)))
    if (number != before[slot])
      counters.addVariable(slot);
  const SourceFile &file = *frame.function.file;
  auto doubt = [&](SourceRange at, StringRef what) {
    builder.addDoubt(fmt::format("line {} {}, and only the first {} steps are followed",
                                 llvm::upper_bound(file.lineStarts, at.begin - file.base) -
                                     file.lineStarts.begin(),
                                 what, Iterations));
  };
  if (SourceRange decision = counters.findDecision(loop))
    doubt(decision, "depends on the number of the step");
  else if (!isSteady)
    doubt(loop.range, "loops over steps whose tensors change in size");
  return Flow::Next;
}

} // namespace willfit
