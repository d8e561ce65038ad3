// torch.optim's updates.
#include "Autograd/Updates/Update.h"
#include "Ops/Core/Sparse.h"

namespace willfit {
namespace {

using namespace ops;

StringRef objectionToDecay(const OptimizerSettings &settings, bool isSparse) {
  return isSparse && settings.has("weight_decay") ? "refuses it with `weight_decay`" : "";
}

/// The gradient with each row once, which at worst leaves as many as it or the table has.
Tensor coalesced(const Update::Parameter &parameter, const OptimizerSettings &settings) {
  Tensor grad = settings.has("maximize") ? sparse::clone(*parameter.grad) : *parameter.grad;
  Tensor merged = sparse::make("coalesce", grad, grad.size(0));
  Kernel({"sort"}, grad->indices).makeAll({merged->indices.type(), merged->indices.type()});
  return sparse::of(narrow(merged, 0, std::min(grad.size(0), parameter.weight.size(0))),
                    merged->indices);
}

/// The state's rows where the gradient has one.
Tensor maskedState(const Tensor &grad) { return sparse::make("sparse_mask", grad, grad.size(0)); }

void addRows(const Tensor &table, const Tensor &rows) {
  Kernel({"update"}, {table, rows}).overwrite();
}

struct Sgd : Update {
  using Update::Update;

  void addState(const Tensor &weight) override {
    if (settings.has("momentum") && sparse::is(firstGrad()))
      keep(sparse::clone(firstGrad()));
    else if (settings.has("momentum"))
      keep("momentum_buffer", weight.type());
  }
  StringRef objection(bool isSparse) const override { return objectionToDecay(settings, isSparse); }
  void updateSparse(Parameter &parameter) override {
    Tensor grad = settings.has("maximize") ? sparse::clone(*parameter.grad) : *parameter.grad;
    if (settings.has("momentum") && sparse::is(parameter.state[0])) {
      builder.addDoubt("the momentum of a sparse gradient grows by that gradient in every step");
      grad = sparse::add(parameter.state[0], grad);
    }
    addRows(parameter.weight, grad);
  }
  void update() override {
    prepareGrads();
    if (settings.has("nesterov") && !isForeach())
      grads = like("nesterov", grads);
    else if (settings.has("momentum") && !settings.has("nesterov"))
      grads = state(0);
    finish(grads);
  }
};

struct Adam : Update {
  using Update::Update;
  Tensors denominators;

  void addState(const Tensor &weight) override {
    keep("exp_avg", weight.type());
    keep("exp_avg_sq", weight.type());
    if (settings.has("amsgrad"))
      keep("max_exp_avg_sq", weight.type());
    keepCounter();
  }
  void update() override {
    prepareGrads();
    if (isForeach()) {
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
};

struct SparseAdam : Update {
  using Update::Update;
  Tensor grad;
  std::array<Tensor, 2> oldMoments;
  std::array<Tensor, 2> newMoments;

  void addState(const Tensor &weight) override {
    keep("exp_avg", weight.type());
    keep("exp_avg_sq", weight.type());
  }
  StringRef objection(bool isSparse) const override {
    return isSparse ? "" : "takes only sparse ones";
  }
  void update() override {}
  void updateSparse(Parameter &parameter) override {
    grad = coalesced(parameter, settings);
    std::array<Tensor, 2> changes;
    for (size_t moment : {0, 1}) {
      Tensor rows = detach(maskedState(grad));
      oldMoments[moment] = std::move(rows);
      changes[moment] = untracked("moment", {grad, oldMoments[moment]});
      addRows(parameter.state[moment], changes[moment]);
    }
    newMoments = changes;
    addRows(parameter.weight, untracked("mul", newMoments));
  }
};

struct NAdam : Adam {
  using Adam::Adam;

  void addState(const Tensor &weight) override {
    Adam::addState(weight);
    keepCounter("mu_product");
  }
  void update() override {
    prepareGrads();
    Tensors roots = like("sqrt", isForeach() ? state(1) : withNumber("div", state(1)));
    denominators = std::move(roots);
    finish(denominators);
  }
};

/// From its sixth step on, when the variance is rectified.
struct RAdam : Adam {
  using Adam::Adam;
  Tensors corrected;

  void update() override {
    prepareGrads();
    if (isForeach()) {
      grads.clear();
      denominators = like("sqrt", state(1));
      return finish(denominators);
    }
    corrected = withNumber("div", state(0));
    Tensors steps = withNumber("mul", corrected);
    Tensors rates = adaptiveRates();
    steps = like("mul", steps);
    rates.clear();
    steps = withNumber("mul", steps);
    finish(steps);
  }
  /// A number over a tensor is the tensor's reciprocal, times the number.
  Tensors adaptiveRates() const {
    return withNumber("mul", like("reciprocal", like("sqrt", state(1))));
  }
};

struct Adamax : Update {
  using Update::Update;

  void addState(const Tensor &weight) override {
    keep("exp_avg", weight.type());
    keep("exp_inf", weight.type());
    keepCounter();
  }
  void update() override {
    prepareGrads();
    if (!isForeach()) {
      Tensors magnitudes = like("abs", grads);
      number();
      return finish(magnitudes);
    }
    if (!settings.has("maximize") && !settings.has("weight_decay"))
      grads = like("abs", grads);
    finish(grads);
  }
};

struct Adadelta : Update {
  using Update::Update;
  Tensors deviations;
  Tensors deltas;

  void addState(const Tensor &weight) override {
    keep("square_avg", weight.type());
    keep("acc_delta", weight.type());
    keepCounter();
  }
  void update() override {
    prepareGrads();
    deviations = withNumber("add", state(0));
    deltas = withNumber("add", state(1));
    finish(deltas);
  }
};

struct Asgd : Update {
  using Update::Update;
  Tensors rates;

  void addState(const Tensor &weight) override {
    keep("ax", weight.type());
    for (StringRef name : {"step", "eta", "mu"})
      keep(name, {DType::F32, {}});
  }
  void update() override {
    if (isForeach()) {
      grads = settings.has("maximize") ? like("neg", givenGrads()) : givenGrads();
      if (!settings.has("maximize") || !settings.has("weight_decay"))
        like("add", grads);
      finish(like("sub", state(0)));
    } else {
      prepareGrads();
      number();
      // Averaging starts only after `t0` steps.
      finish(settings.averagesSoon ? like("sub", state(0)) : grads);
    }
    Tensors next = like("eta", state(2));
    next.append(like("mu", state(3)));
    rates = std::move(next);
  }
};

struct Rprop : Update {
  using Update::Update;
  Tensors signs;
  Tensors gradSigns;

  void addState(const Tensor &weight) override {
    keep("prev", weight.type());
    keep("step_size", weight.type());
    keepCounter();
  }
  void update() override {
    if (isForeach()) {
      signs = like("mul", givenGrads());
      for (const Tensor &sign : signs)
        whereElseConstant(compare("eq", sign), sign);
      signs = {signs.back()};
      gradSigns = like("sign", state(0));
      return finish(gradSigns);
    }
    prepareGrads();
    Tensors fresh = like("sign", like("mul", grads));
    signs = std::move(fresh);
    grads = like("clone", grads);
    compare("eq", signs.front());
    finish(like("sign", grads));
  }
};

struct RmsProp : Update {
  using Update::Update;
  Tensors denominators;

  void addState(const Tensor &weight) override {
    keep("square_avg", weight.type());
    if (settings.has("centered"))
      keep("grad_avg", weight.type());
    if (settings.has("momentum"))
      keep("momentum_buffer", weight.type());
    keepCounter();
  }
  void update() override {
    prepareGrads();
    denominators = like("sqrt", state(0));
    number();
    finish(denominators);
  }
};

struct Adagrad : Update {
  using Update::Update;
  Tensors denominators;
  Tensors numerators;
  Tensor grad;

  bool startsWithState() const override { return true; }
  StringRef objection(bool isSparse) const override { return objectionToDecay(settings, isSparse); }
  void updateSparse(Parameter &parameter) override {
    grad = coalesced(parameter, settings);
    addRows(parameter.state[0], untracked("pow", grad));
    denominators = {maskedState(grad)};
    addRows(parameter.weight, untracked("div", {grad, denominators.front()}));
  }
  void addState(const Tensor &weight) override {
    keep("sum", weight.type());
    keepCounter();
  }
  void update() override {
    prepareGrads();
    Tensors roots = like("sqrt", state(0));
    number();
    denominators = std::move(roots);
    if (isForeach())
      numerators =
          settings.has("weight_decay") || settings.has("maximize") ? grads : like("mul", grads);
    finish(denominators);
  }
};

struct Adafactor : Update {
  using Update::Update;
  Tensors denominators;
  Tensors numerators;
  Tensors rowMeans;
  Tensors columnMeans;
  Tensors squares;

  static bool isFactored(const Tensor &weight) { return weight.rank() > 1; }
  static TensorType withSizeOne(const Tensor &weight, int axis) {
    Shape shape = weight.shape();
    shape[weight.axis(axis)] = 1;
    return {weight.dtype(), shape};
  }

  bool prefersForeach() const override { return false; }
  size_t groupKey(const Tensor &weight) const override {
    return (2 * Update::groupKey(weight)) + isFactored(weight);
  }
  void addState(const Tensor &weight) override {
    if (isFactored(weight)) {
      keep("row_var", withSizeOne(weight, -1));
      keep("col_var", withSizeOne(weight, -2));
    } else {
      keep("variance", weight.type());
    }
    keepCounter();
  }
  /// `foreach` deletes each intermediate list once it is used; the loop form leaves them bound.
  void intermediate(Tensors &variable, Tensors value) {
    variable = std::move(value);
    number();
    if (isForeach())
      variable.clear();
  }
  void update() override {
    prepareGrads();
    if (isFactored(firstWeight())) {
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
};

/// Newton-Schulz steps in bf16, on the matrix with its shorter side first.
struct Muon : Update {
  using Update::Update;
  Tensors steps;

  bool takes(const Tensor &weight) const override { return weight.rank() == 2; }
  bool prefersForeach() const override { return false; }
  void addState(const Tensor &weight) override { keep("momentum_buffer", weight.type()); }
  void update() override {
    const Tensor &weight = firstWeight();
    steps = settings.has("nesterov") ? like("lerp", givenGrads()) : state(0);
    Size shorter = std::min(weight.size(0), weight.size(1));
    TensorType square(DType::BF16, {shorter, shorter});
    Tensor orthogonal = to(steps.front(), DType::BF16);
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
    steps = {orthogonal};
    finish(steps);
  }
};

} // namespace

std::unique_ptr<Update> makeTorchUpdate(Builder &builder, const OptimizerSettings &settings) {
  switch (settings.kind->rule) {
  case UpdateRule::Sgd:
    return std::make_unique<Sgd>(builder, settings);
  case UpdateRule::Adam:
    return std::make_unique<Adam>(builder, settings);
  case UpdateRule::SparseAdam:
    return std::make_unique<SparseAdam>(builder, settings);
  case UpdateRule::NAdam:
    return std::make_unique<NAdam>(builder, settings);
  case UpdateRule::RAdam:
    return std::make_unique<RAdam>(builder, settings);
  case UpdateRule::Adamax:
    return std::make_unique<Adamax>(builder, settings);
  case UpdateRule::Adadelta:
    return std::make_unique<Adadelta>(builder, settings);
  case UpdateRule::Asgd:
    return std::make_unique<Asgd>(builder, settings);
  case UpdateRule::Rprop:
    return std::make_unique<Rprop>(builder, settings);
  case UpdateRule::RmsProp:
    return std::make_unique<RmsProp>(builder, settings);
  case UpdateRule::Adagrad:
    return std::make_unique<Adagrad>(builder, settings);
  case UpdateRule::Adafactor:
    return std::make_unique<Adafactor>(builder, settings);
  case UpdateRule::Muon:
    return std::make_unique<Muon>(builder, settings);
  default:
    return nullptr;
  }
}

} // namespace willfit
