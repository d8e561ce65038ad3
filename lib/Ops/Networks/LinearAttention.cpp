// What linear attention needs beyond the plain operators.
//
// The delta rule visits the chunks of a sequence in a Python loop, with some forty operators for
// each. One operation stands for that loop, so that the graph does not grow with the length and the
// length stays symbolic. `delta_rule_scan` in Export/Helpers.def is the loop itself.
#include "Ops/Operators.h"

namespace willfit {

using namespace ops;

namespace {

/// As LAPACK leaves it, each matrix of the solution is transposed in memory.
Tensor solveTriangular(const Tensor &system, const Tensor &right);

constexpr Derivative TriangularSolution{saves::input(0) | saves::result(0), [](Backward &b) {
                                          Tensor ofRight =
                                              solveTriangular(transpose(b.input()), b.grad());
                                          if (b.needs(0)) {
                                            Tensor whole = -matmul(ofRight, transpose(b.result()));
                                            b.set(0, triangle("tril", whole));
                                          }
                                          if (b.needs(1))
                                            b.set(1, ofRight);
                                        }};

Tensor solveTriangular(const Tensor &system, const Tensor &right) {
  Shape shape = broadcastShapes(system.builder(), ArrayRef(system.shape()).drop_back(2),
                                ArrayRef(right.shape()).drop_back(2));
  shape.append({right.size(-1), right.size(-2)});
  TensorType type(right.dtype(), shape);
  std::swap(type.shape.end()[-1], type.shape.end()[-2]);
  std::swap(type.strides.end()[-1], type.strides.end()[-2]);
  auto cost = [](const OperationTypes &types) {
    return saturatedProduct(types.result(), types.operand(0).back() / 2);
  };
  return Kernel({"solve_triangular", OpClass::Opaque, &TriangularSolution, 0, Cast::None, cost},
                {system, right})
      .calls(system.kernels().productLibrary(false))
      .make(type);
}

Object callSolveTriangular(Arguments &a) {
  constexpr StringRef Name = "solve_triangular";
  const Tensor &system = a.input();
  const Tensor &right = a.tensor("B");
  for (const Tensor &side : {system, right}) {
    requireRank(side, 2, INT_MAX, "`solve_triangular`");
    requireDType(side, {DType::F32, DType::F64}, "an operand of `solve_triangular`");
  }
  requireSameDType(system, right, Name);
  requireSameSize(system, -1, system, -2, Name);
  requireSameSize(system, -1, right, -2, Name);
  return solveTriangular(system, right);
}

namespace delta_rule {

enum Operand : uint8_t { Values, Reads, Queries, Scores, Keys, Decays, State, OperandCount };
enum Result : uint8_t { Output, LastState, Leftovers, Kept };

/// One chunk of a tensor of them.
TensorType chunkOf(const TensorType &all) {
  return {all.dtype, {all.shape[0], all.shape[1], all.shape[3], all.shape[4]}};
}

/// The gradient of each chunk is a whole tensor of zeros around it, which is then added to the sum
/// so far. The peak comes as soon as all the sums exist: the gradients of the state and the new
/// values have then just taken the place of the two that were saved for the last chunk.
void differentiate(Backward &b) {
  b.setAllByKernel();
  if (!b.hasInput(Keys))
    return;
  Shape shape = b.inputType(Values).shape;
  shape.back() = std::max({shape[3], shape[4], b.inputType(Reads).shape[4]});
  TensorType widest(b.inputType(Values).dtype, shape);
  Kernel({"select_backward"}, b.grad()).makeAll({widest, chunkOf(widest)});
}

/// A product saves its factors as it reads them. Casts and copies count among what is kept.
constexpr Derivative FromCasts{saves::input(Decays) | saves::input(State) | saves::result(Kept),
                               differentiate};
constexpr Derivative FromCopies{FromCasts.saves | saves::input(Reads) | saves::input(Scores),
                                differentiate};
constexpr Derivative FromOperands{FromCopies.saves | saves::input(Queries) | saves::input(Keys),
                                  differentiate};

/// Three products with the state, and one with the scores.
int64_t cost(const OperationTypes &types) {
  SmallVector<int64_t> reads = types.operand(Reads);
  return saturatedProduct(types.result(), (3 * reads[4]) + reads[3]);
}

void check(ArrayRef<Tensor> operands, const Signature &signature) {
  const Tensor &values = operands[Values];
  for (const Tensor &operand : operands.drop_back())
    requireRank(operand, 5, 5, "`delta_rule_scan`");
  requireFloating(values, "`delta_rule_scan`");
  auto [batch, heads, chunks] = std::tuple(values.size(0), values.size(1), values.size(2));
  Size length = values.size(3);
  Size width = operands[Reads].size(4);
  Shape ofKeys{batch, heads, chunks, length, width};
  std::array<Shape, OperandCount> shapes{values.shape(),
                                         ofKeys,
                                         ofKeys,
                                         {batch, heads, chunks, length, length},
                                         ofKeys,
                                         {batch, heads, chunks, 1, 1},
                                         {batch, heads, width, values.size(4)}};
  for (auto [operand, shape, parameter] : llvm::zip(operands, shapes, signature.parameters)) {
    requireSameDType(values, operand, signature.name);
    requireShape(operand, shape, fmt::format("`{}`", parameter.name));
  }
}

/// Whether a product can read one chunk as a stack of matrices, without a copy.
bool isStack(const TensorType &all) {
  return all.strides[0] == all.strides[1] * all.shape[1] || all.shape[0] == 1 || all.shape[1] == 1;
}

struct Saving {
  const Derivative *derivative;
  /// Of the loop's own tensors.
  Size bytes;
};

/// The update after the last chunk leads to no loss, so what it saves is dropped. What is
/// multiplied by the first state is saved only if that state needs a gradient.
Saving planSaving(ArrayRef<Tensor> operands, std::optional<DType> lowered) {
  Size chunks = operands[Values].size(2);
  Size updates = chunks - 1;
  Size reads = operands[State].isTracked() ? chunks : updates;
  auto perChunk = [&](Operand index) { return chunkOf(operands[index].type()).numel(); };
  auto bytesOf = [](DType dtype, Size elements) { return TensorType(dtype, elements).bytes(); };
  DType dtype = operands[Values].dtype();
  Size state = operands[State].numel();
  Size copies = (reads * perChunk(Queries)) + (updates * perChunk(Keys));
  if (lowered) {
    // The state and the new values are each cast for two products.
    Size casts = copies + (reads * perChunk(Reads)) + operands[Scores].numel() +
                 (2 * chunks * state) + ((chunks + updates) * perChunk(Values));
    return {&FromCasts,
            bytesOf(*lowered, casts) + bytesOf(dtype, std::max<Size>(updates - 1, 0) * state)};
  }
  Size own = (updates * state) + operands[Values].numel();
  if (updates > 0 && isStack(operands[Queries].type()) && isStack(operands[Keys].type()))
    return {&FromOperands, bytesOf(dtype, own)};
  return {&FromCopies, bytesOf(dtype, own + copies)};
}

Object call(Arguments &a) {
  SmallVector<Tensor, OperandCount> operands;
  for (const Parameter &parameter : a.signature->parameters)
    operands.push_back(a.tensor(parameter.name));
  check(operands, *a.signature);
  Builder &builder = *a.builder;
  const TensorType &values = operands[Values].type();
  TensorType state(values.dtype, operands[State].shape());
  TensorType chunk = chunkOf(values);
  std::optional<DType> lowered = values.dtype == DType::F32 ? builder.modes.autocast : std::nullopt;
  bool isTracked = llvm::any_of(operands, [](const Tensor &each) { return each.isTracked(); });
  Saving saving = isTracked ? planSaving(operands, lowered) : Saving{&FromOperands, 0};
  // The last chunk's read of the state, and its new values unless they are among what is kept.
  Size leftovers = TensorType(lowered.value_or(values.dtype), chunk.shape).bytes() +
                   (isTracked && !lowered ? 0 : chunk.bytes());
  bool isSingle = values.shape[2] == 1;
  if (isSingle)
    operands[Keys] = operands[Decays] = {};
  SmallVector<Tensor, 3> results =
      Kernel({"delta_rule_scan", OpClass::Opaque, saving.derivative, 0, Cast::None, cost}, operands)
          .calls(builder.kernels.productLibrary(false))
          .makeAll({values.like(), state, {DType::U8, leftovers}, {DType::U8, saving.bytes}});
  // A chunk's output is a product and then a sum. The only chunk's comes before any new state.
  Size sum = std::max<Size>((2 * chunk.bytes()) - (isSingle ? state.bytes() : 0), 0);
  Kernel({"write_chunk"}, results[Output]).storageBytes(sum).make(chunk);
  // An update holds the decayed state and what is added to it, beside the state before it.
  SmallVector<TensorType, 4> passing(isSingle || (isTracked && !lowered) ? 2 : 3, state);
  if (!isSingle && !isStack(operands[Keys].type()))
    passing.push_back(chunkOf(operands[Keys].type()));
  Kernel({"update_state"}, results[LastState]).makeAll(passing);
  return Object::tuple({results[Output], detach(results[LastState]), results[Leftovers]});
}

} // namespace delta_rule
} // namespace

void registerLinearAttention(Registry &registry) {
  registry.describe("Linear attention",
                    "`torch.linalg.solve_triangular`. The backward pass keeps `A` and the result.");
  registry.function(Torch, "solve_triangular(A, B, *, upper, unitriangular=False)",
                    callSolveTriangular);
  registry.describe(
      "Linear attention",
      "The gated delta rule's loop over chunks, with the memory of the Python loop that `export` "
      "writes for it. The `state` is `[batch, heads, key size, value size]`, and the others are "
      "`[batch, heads, chunks, chunk length, size]`, with one of the `decays` for each chunk. It "
      "gives the output, the last state, which takes no gradient, and what the loop's variables "
      "still hold. The backward pass keeps the state and the new values of every chunk.");
  registry.function(Functional,
                    "delta_rule_scan(values, reads, queries, scores, keys, decays, state)",
                    delta_rule::call);
}

} // namespace willfit
