// torch.optim's updates, reduced to what they allocate.
//
// The loop form updates one parameter at a time, and the `foreach` form all of one dtype at once.
// Both are Python, so a temporary lives until its variable is rebound: the last parameter's
// denominator is still there while the next one's is made. `Update` therefore runs each formula
// over a group, which is one parameter or many, with its variables kept from group to group.
#include "Autograd/Optimizer.h"

#include "Ops/Operators.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/Support/SaveAndRestore.h>

namespace willfit {
namespace {

using namespace ops;
using Parameter = Optimizer::Parameter;
using Group = SmallVector<Parameter *>;
using Tensors = SmallVector<Tensor>;

TensorType withSizeOne(const Tensor &weight, int axis) {
  Shape shape = weight.shape();
  shape[weight.axis(axis)] = 1;
  return {weight.dtype(), shape};
}

/// Muon takes matrices only. The usual recipe gives the rest to AdamW.
bool isLeftToAdamW(const OptimizerSettings &settings, const Tensor &weight) {
  return settings.name == "Muon" && weight.rank() != 2;
}

/// bitsandbytes keeps a byte for each element with an f32 scale for each block, or else f32.
/// Gives the bytes that are paged.
int64_t createBlockwiseState(Builder &builder, const OptimizerSettings &settings,
                             Parameter &parameter) {
  constexpr int64_t Block = 256;
  constexpr int64_t LeastPaged = 100'000;
  llvm::SaveAndRestore role(builder.at.role, Role::OptimizerState);
  Size count = parameter.weight.numel();
  bool isNarrow = settings.isEightBit() && count >= settings.leastEightBitSize;
  int64_t paged = 0;
  for (StringRef name : {"state1", "state2"}) {
    Tensor state =
        fresh(builder, name, {isNarrow ? DType::U8 : DType::F32, parameter.weight.shape()});
    if (settings.isPaged() && count >= LeastPaged)
      paged += std::exchange(builder.storageOf(state).bytes, 0).value();
    parameter.state.push_back(state);
    if (isNarrow)
      parameter.state.push_back(fresh(builder, "absmax", {DType::F32, ceilDiv(count, Block)}));
  }
  return paged;
}

bool isBlockwise(const OptimizerSettings &settings) {
  return settings.isEightBit() || settings.isPaged();
}

void createState(Builder &builder, const OptimizerSettings &settings, Parameter &parameter) {
  llvm::SaveAndRestore role(builder.at.role, Role::OptimizerState);
  const Tensor &weight = parameter.weight;
  auto add = [&](StringRef name, bool isWanted, const TensorType &type) {
    if (isWanted)
      parameter.state.push_back(fresh(builder, name, type));
  };
  StringRef name = settings.name;
  bool isAdam = name.starts_with("Adam");
  bool isFactored = name == "Adafactor" && weight.rank() > 1;
  add("exp_avg", isAdam, weight.type());
  add("exp_avg_sq", isAdam, weight.type());
  add("max_exp_avg_sq", settings.has("amsgrad"), weight.type());
  add("square_avg", name == "RMSprop", weight.type());
  add("grad_avg", settings.has("centered"), weight.type());
  add("momentum_buffer", settings.has("momentum") || name == "Muon", weight.type());
  add("sum", name == "Adagrad", weight.type());
  add("variance", name == "Adafactor" && !isFactored, weight.type());
  if (isFactored) {
    add("row_var", true, withSizeOne(weight, -1));
    add("col_var", true, withSizeOne(weight, -2));
  }
  bool countsOnHost = builder.kernels.optimizerUpdate() == Kernels::Update::Foreach &&
                      !settings.has("fused") && !settings.has("capturable");
  add("step", name != "SGD" && name != "Muon" && !countsOnHost, {DType::F32, {}});
}

class Update {
public:
  Update(Builder &builder, const OptimizerSettings &settings, bool isForeach)
      : builder(builder), settings(settings), isForeach(isForeach) {}

  void run(const Group &members) {
    group = &members;
    builder.at.moveTo(builder.storageOf(members.front()->weight));
    StringRef name = settings.name;
    if (settings.has("fused") || builder.kernels.optimizerUpdate() == Kernels::Update::InPlace ||
        isBlockwise(settings))
      return finish(each([](Parameter &p) { return *p.grad; }));
    if (name == "Muon")
      return muon(*members.front());
    bool isDecoupled =
        name == "AdamW" || name == "Adafactor" || settings.has("decoupled_weight_decay");
    grads = each([&](Parameter &p) { return settings.has("maximize") ? -*p.grad : *p.grad; });
    if (settings.has("weight_decay") && !isDecoupled && !(isForeach && settings.has("maximize")))
      grads = like("weight_decay", grads);
    if (name == "SGD")
      sgd();
    else if (name == "RMSprop")
      rmsProp();
    else if (name == "Adagrad")
      adagrad();
    else if (name == "Adafactor")
      adafactor();
    else
      adam();
  }

private:
  Tensors each(function_ref<Tensor(Parameter &)> make) const {
    return Tensors(llvm::map_range(*group, [&](Parameter *p) { return make(*p); }));
  }
  static Tensors like(StringRef name, ArrayRef<Tensor> inputs) {
    return Tensors(
        llvm::map_range(inputs, [&](const Tensor &input) { return untracked(name, input); }));
  }
  Tensors state(size_t index) const {
    return each([&](Parameter &p) { return p.state[index]; });
  }
  /// The loop form passes Python numbers, each wrapped in a tensor while its operator runs.
  Tensor number() const { return isForeach ? Tensor() : operand(builder, 1.0); }

  /// The in-place update of each weight and its state.
  void finish(ArrayRef<Tensor> steps) {
    for (auto [parameter, step] : llvm::zip(*group, steps)) {
      SmallVector<Tensor, 8> operands{parameter->weight, *parameter->grad, step};
      operands.append(parameter->state);
      Kernel({"update", OpClass::Pointwise}, operands).overwrite();
    }
  }

  void sgd() {
    if (settings.has("nesterov") && !isForeach)
      grads = like("nesterov", grads);
    else if (settings.has("momentum") && !settings.has("nesterov"))
      grads = state(0);
    finish(grads);
  }

  void adam() {
    if (isForeach) {
      grads.clear();
      denominators = like("sqrt", state(1));
    } else {
      Tensors roots = like("sqrt", state(1));
      Tensor correction = number();
      Tensors scaled = like("div", roots);
      roots.clear();
      denominators = std::move(scaled);
    }
    finish(denominators);
  }

  void rmsProp() {
    denominators = like("sqrt", state(0));
    number();
    finish(denominators);
  }

  void adagrad() {
    Tensors roots = like("sqrt", state(0));
    number();
    denominators = std::move(roots);
    if (isForeach)
      numerators =
          settings.has("weight_decay") || settings.has("maximize") ? grads : like("mul", grads);
    finish(denominators);
  }

  /// `foreach` deletes each intermediate list once it is used; the loop form leaves them bound.
  void adafactor() {
    auto intermediate = [&](Tensors &variable, Tensors value) {
      variable = std::move(value);
      number();
      if (isForeach)
        variable.clear();
    };
    if (group->front()->weight.rank() > 1) {
      intermediate(rowMeans, like("norm", state(0)));
      intermediate(columnMeans, like("norm", state(1)));
      numerators = each([](Parameter &p) {
        return Kernel({"matmul", OpClass::Product}, p.state).make(p.weight.type());
      });
      each([](Parameter &p) { return mean(p.state[0], p.weight.rank() - 2, true); });
    } else {
      intermediate(squares, like("mul", grads));
      numerators = like("clone", state(0));
    }
    denominators = numerators;
    finish(denominators);
  }

  /// Newton-Schulz steps in bf16, on the matrix with its shorter side first.
  void muon(Parameter &parameter) {
    const Tensor &weight = parameter.weight;
    numerators = settings.has("nesterov") ? like("lerp", *parameter.grad) : state(0);
    Size shorter = std::min(weight.size(0), weight.size(1));
    TensorType square(DType::BF16, {shorter, shorter});
    Tensor orthogonal = to(numerators.front(), DType::BF16);
    Tensor gram;
    Tensor polynomial;
    for (int64_t step = 0; step < settings.newtonSchulzSteps; ++step) {
      gram = Kernel({"mm", OpClass::Product}, orthogonal)
                 .calls(builder.kernels.productLibrary(false))
                 .make(square);
      polynomial = Kernel({"addmm", OpClass::Product}, gram).make(square);
      orthogonal = Kernel({"addmm", OpClass::Product}, {orthogonal, polynomial})
                       .make({DType::BF16, weight.shape()});
    }
    numerators = {orthogonal};
    finish(numerators);
  }

  Builder &builder;
  const OptimizerSettings &settings;
  bool isForeach;
  const Group *group = nullptr;
  // The Python variables.
  Tensors grads;
  Tensors denominators;
  Tensors numerators;
  Tensors rowMeans;
  Tensors columnMeans;
  Tensors squares;
};

} // namespace

Optimizer::Optimizer(Builder &builder, const OptimizerSettings &settings,
                     std::vector<Parameter> all)
    : builder(builder), settings(settings), parameters(std::move(all)) {
  for (Parameter &parameter : parameters) {
    if (settings.name == "Adagrad")
      createState(builder, settings, parameter);
    if (settings.isPaged())
      builder.addCaveat("Paged state is counted on the host, where it goes when the GPU is full.");
    if (isLeftToAdamW(settings, parameter.weight))
      builder.addCaveat("Muon updates matrices only. The other parameters are given to AdamW.");
  }
}

void Optimizer::clipGradients() {
  Tensors norms;
  for (const Parameter &parameter : parameters)
    if (*parameter.grad)
      norms.push_back(norm(*parameter.grad));
  if (norms.empty())
    return;
  Tensor total = norm(stack(norms, 0));
  norms.clear();
  for (const Parameter &parameter : parameters)
    if (*parameter.grad)
      Kernel({"clip", OpClass::Pointwise}, {*parameter.grad, total}).overwrite();
}

void Optimizer::step() {
  for (bool isMain : {true, false}) {
    const OptimizerSettings own = isMain ? settings : OptimizerSettings();
    bool isForeachByDefault =
        builder.kernels.optimizerUpdate() == Kernels::Update::Foreach &&
        (!isMain || (settings.name != "Adafactor" && settings.name != "Muon"));
    bool isForeach = (isMain ? settings.foreach : std::nullopt).value_or(isForeachByDefault);
    llvm::MapVector<size_t, Group> groups;
    for (auto [index, parameter] : llvm::enumerate(parameters)) {
      if (!*parameter.grad || isLeftToAdamW(settings, parameter.weight) == isMain)
        continue;
      builder.at.moveTo(builder.storageOf(parameter.weight));
      if (parameter.state.empty() && isBlockwise(own))
        pagedBytes += createBlockwiseState(builder, own, parameter);
      else if (parameter.state.empty())
        createState(builder, own, parameter);
      bool isFactored = own.name == "Adafactor" && parameter.weight.rank() > 1;
      groups[isForeach ? (2 * static_cast<size_t>(parameter.weight.dtype())) + isFactored : index]
          .push_back(&parameter);
    }
    Update update(builder, own, isForeach);
    for (const auto &[key, group] : groups)
      update.run(group);
  }
}

} // namespace willfit
