// Reading an image or a volume at given places, as spatial transformers and optical flow do.
#include "Ops/Operators.h"

namespace willfit {

using namespace ops;

namespace {

/// The grid's gradient is made even if nothing needs it.
void gridSampleBackward(Backward &b) {
  SmallVector<TensorType, 2> types{b.gradientType(1)};
  if (b.needs(0))
    types.push_back(b.gradientType(0));
  SmallVector<Tensor, 3> gradients = b.kernel().makeAll(types);
  if (b.needs(0))
    b.set(0, gradients[1]);
  b.set(1, gradients[0]);
}
constexpr Derivative GridSampling{saves::Inputs, gridSampleBackward};

Object sampleGrid(Arguments &a) {
  Tensor input = a.input();
  Tensor grid = a.tensor("grid");
  AutocastScope cast(Cast::WidestOnCuda, {&input, &grid});
  requireRank(input, 4, a.string("mode") == "bicubic" ? 4 : 5, "`grid_sample`");
  requireRank(grid, input.rank(), input.rank(), "the grid of `grid_sample`");
  requireFloating(input, "grid_sample");
  requireSameDType(input, grid, "grid_sample");
  if (grid.size(-1) != input.rank() - 2)
    fail(Diag::ShapeMismatch, "a place in {} has {} coordinates, but the grid {} gives {}",
         input.str(), input.rank() - 2, grid.str(), grid.size(-1));
  Shape shape{requireSameSize(input, 0, grid, 0, "grid_sample"), input.size(1)};
  llvm::append_range(shape, ArrayRef(grid.shape()).drop_front().drop_back());
  return Kernel({"grid_sample", OpClass::Opaque, &GridSampling}, {input, grid})
      .make({input.dtype(), shape});
}

/// The places before the transform, each with a last coordinate of 1. Both passes make them.
TensorType plainGrid(TensorType grid) {
  grid.shape.back() += 1;
  return {grid.dtype, grid.shape};
}

void affineGridBackward(Backward &b) {
  Tensor places = fresh(b.builder, "empty", plainGrid(b.resultType()));
  const Shape &theta = b.inputType().shape;
  b.set(0, transpose(Kernel({"bmm"}, {places, contiguous(b.grad())})
                         .make({places.dtype(), {theta[0], theta[2], theta[1]}})));
}
constexpr Derivative AffineMap{saves::Nothing, affineGridBackward};
constexpr OpInfo AffineGrid{.name = "affine_grid",
                            .derivative = &AffineMap,
                            .cast = Cast::Lower,
                            .cost = [](const OperationTypes &types) {
                              return saturatedProduct(types.result(), types.operand(0).back());
                            }};

Object affineGrid(Arguments &a) {
  Tensor theta = a.input();
  requireFloating(theta, "affine_grid");
  size_t rank = a.sizes("size").size();
  if (rank != 4 && rank != 5)
    a.reject("size", "`size` is that of a batch of images or volumes, and so has 4 or 5 numbers");
  Shape shape = a.sizes("size", rank, 1);
  auto axes = static_cast<int64_t>(rank) - 2;
  requireShape(theta, {shape[0], axes, axes + 1}, "`theta`");
  shape.erase(shape.begin() + 1);
  shape.emplace_back(axes);
  AutocastScope cast(AffineGrid.cast, &theta, AutocastScope::OfKernel);
  TensorType grid(theta.dtype(), shape);
  return Kernel(AffineGrid, theta)
      .calls(theta.kernels().productLibrary(false))
      .scratch(plainGrid(grid).bytes())
      .make(grid);
}

} // namespace

void registerGridSampling(Registry &registry) {
  registry.describe("Padding and resampling",
                    "`grid_sample` keeps its input and its grid for the backward pass.");
  registry
      .function(Functional,
                "grid_sample(input, grid, mode='bilinear'|'nearest'|'bicubic', "
                "padding_mode='zeros'|'border'|'reflection', align_corners=None)",
                sampleGrid)
      .cast = Cast::FloatOnCpu;
  registry.function(Functional, "affine_grid(theta, size, align_corners=None)", affineGrid);
}

} // namespace willfit
