// cuDNN publishes no formula for a convolution's workspace, so it is derived from what the plan
// that its heuristic favours has to hold. The forward call and both gradients work on the same
// three tensors, and so share a rule. docs/gpu.md has the evidence.
#include "Ops/Core/ConvolutionCall.h"
#include "Runtime/Cuda/CudaKernels.h"
#include "Runtime/Cuda/Versions.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {
namespace {

/// Tensor cores read this many bytes of channels at a time.
constexpr int64_t ChannelAlignment = 16;

class Convolution : ConvolutionCall {
public:
  explicit Convolution(const ConvolutionCall &call) : ConvolutionCall(call) {}

  bool isChannelsLast() const { return output.suggestedFormat() != MemoryFormat::Contiguous; }
  bool isDepthwise() const { return !isTransposed && groups > 1 && groups == input.shape[1]; }
  bool isStem() const { return input.shape[1] < 8; }

  /// Without a stride, the sides differ by less than the filter's whatever they are.
  bool isStrided() const {
    for (int axis = 2; axis < input.rank(); ++axis) {
      Size lost = input.shape[axis] - output.shape[axis];
      if (!lost.isConstant() || std::abs(lost.value()) >= weight.shape[axis])
        return true;
    }
    return false;
  }

  bool hasFiltersOf(int64_t side) const {
    return llvm::all_of(llvm::drop_begin(weight.shape, 2), [&](Size each) { return each == side; });
  }

  bool suitsWinograd() const {
    return input.rank() == 4 && input.dtype != DType::F64 && groups == 1 && !isStem() &&
           hasFiltersOf(3) && !isStrided();
  }

  Size ofTensors() const { return input.bytes() + weight.bytes() + output.bytes(); }

  /// Tensor cores need channels-last tensors whose channels are aligned, so cuDNN copies the rest.
  Size relaidBytes() const {
    int64_t lanes = ChannelAlignment * 8 / info(input.dtype).bits;
    Size bytes = weight.bytes();
    for (const TensorType *type : {&input, &output}) {
      Shape padded = type->shape;
      padded[1] = ceilDiv(padded[1], lanes) * lanes;
      if (!isChannelsLast() || padded[1] != type->shape[1])
        bytes += TensorType(type->dtype, padded).bytes();
    }
    return bytes;
  }

  /// Winograd's F(4x4, 3x3) holds 6x6 numbers in f32 for each filter, and for each 4x4 tile of the
  /// input and the output.
  Size winogradBytes() const {
    Size tiles = output.shape[0] * ceilDiv(output.shape[2], 4) * ceilDiv(output.shape[3], 4);
    constexpr int64_t TileBytes = int64_t{6} * 6 * 4;
    return TileBytes *
           (tiles * (input.shape[1] + output.shape[1]) + input.shape[1] * output.shape[1]);
  }

  StringRef kind() const {
    enum Form : uint8_t { Depthwise, Volume, Transposed, Grouped, Stem, Strided, Point, Spatial };
    static constexpr std::array<StringRef, 8> Forms{
        "depthwise", "volume", "transposed", "grouped", "stem", "strided", "pointwise", "spatial"};
    static constexpr std::array DTypes{DType::F16, DType::BF16, DType::F32, DType::F64};
    static const std::vector<std::string> Kinds = [] {
      std::vector<std::string> all;
      for (StringRef form : Forms)
        for (DType dtype : DTypes)
          for (StringRef layout : {"contiguous", "channels_last"})
            all.push_back(llvm::join_items('/', form, info(dtype).name, layout));
      return all;
    }();
    Form form = isDepthwise()       ? Depthwise
                : input.rank() == 5 ? Volume
                : isTransposed      ? Transposed
                : groups > 1        ? Grouped
                : isStem()          ? Stem
                : isStrided()       ? Strided
                : hasFiltersOf(1)   ? Point
                                    : Spatial;
    size_t dtype = llvm::find(DTypes, input.dtype) - DTypes.begin();
    if (dtype == DTypes.size())
      return "other";
    return Kinds[(((form * DTypes.size()) + dtype) * 2) + (isChannelsLast() ? 1 : 0)];
  }
};

} // namespace

LibraryWorkspace CudaKernels::convolutionWorkspace(const ConvolutionCall &call) const {
  Convolution conv(call);
  DType dtype = call.input.dtype;
  LibraryWorkspace workspace{.ofTensors = conv.ofTensors(), .kind = conv.kind()};
  if (conv.isDepthwise()) {
    // PyTorch's own kernel takes contiguous f32. cuDNN's are direct too, but it has other plans.
    if (!conv.isChannelsLast() && !isHalf(dtype))
      return {};
    workspace.largest = workspace.ofTensors;
  } else if (CudaVersion(call.target).hasTensorCoresFor(dtype)) {
    workspace.expected = conv.relaidBytes();
    workspace.largest = workspace.expected + workspace.ofTensors;
  } else {
    // An implicit product needs only a table of indices.
    workspace.expected = conv.suitsWinograd() ? conv.winogradBytes() : 0;
    workspace.largest = workspace.expected + (conv.suitsWinograd() ? 1 : 2) * workspace.ofTensors;
  }
  return workspace;
}

} // namespace willfit
