// Where one runtime's kernels differ from another's. Operators ask, and `lib/Runtime` answers.
//
// The defaults are plain: no fused kernel, no scratch, no library.
#pragma once

#include "IR/Builder.h"

namespace willfit {

struct Instance;
struct AttentionOptions;
struct RecurrentState;
struct RecurrentPass;

class Kernels {
public:
  virtual ~Kernels() = default;

  /// One of the classes that name no device.
  virtual Cast resolve(Cast cast, const Target &target) const = 0;
  /// What `autocast()` means when it is given no dtype.
  virtual DType autocastDType() const { return DType::F16; }
  /// PyTorch asks whether this device's autocast is on, to refuse `binary_cross_entropy` and to
  /// close the fast path of `MultiheadAttention`.
  virtual bool hasStrictAutocast() const { return false; }

  /// What `x.is_cuda` says.
  virtual bool isCuda() const { return false; }

  virtual Library productLibrary(bool /*addsBias*/) const { return Library::None; }
  virtual Size embeddingBackwardScratch(Size /*indices*/, const Shape & /*table*/) const {
    return 0;
  }

  /// `inputs` are the query, key and value. The mask is additive.
  using FusedAttention = Tensor (*)(ArrayRef<Tensor> inputs, Tensor mask);
  /// For inputs of the shapes that every fused kernel needs. Null if none will do.
  virtual FusedAttention chooseAttention(ArrayRef<Tensor> /*inputs*/, const Tensor & /*mask*/,
                                         const AttentionOptions & /*options*/) const {
    return nullptr;
  }
  virtual bool widensInSoftmax(DType /*input*/) const { return false; }
  virtual Size softmaxBackwardScratch(const TensorType & /*result*/) const { return 0; }

  /// Uneven "same" padding needs no padded copy of the input.
  virtual bool padsInKernel() const { return false; }
  virtual LibraryWorkspace convolutionWorkspace(const struct ConvolutionCall & /*call*/) const {
    return {};
  }
  /// Whether a convolution's bias gets its gradient only together with the weight's.
  virtual bool joinsBiasGradient(DType /*dtype*/) const { return false; }
  /// Whether 1-d max pooling can do without indices where nothing needs them.
  virtual bool poolsWithoutIndices() const { return false; }

  /// For the statistics of batch and layer norms.
  virtual DType statisticsType(DType input) const { return input; }
  virtual MemoryFormat groupNormFormat(const TensorType &input) const {
    return input.suggestedFormat();
  }

  // Each of these gives nothing where the operator is to be composed of others.
  virtual Tensor fusedDropout(const Tensor & /*input*/) const { return {}; }
  virtual Tensor fusedRmsNorm(const Tensor & /*input*/, const Tensor & /*weight*/,
                              size_t /*axes*/) const {
    return {};
  }
  virtual RecurrentState fusedCell(Instance &layer, const Tensor &input,
                                   const RecurrentState &state) const;
  virtual RecurrentPass fusedStack(Instance &layer, const Tensor &input,
                                   const RecurrentState &state) const;

  enum class Update : uint8_t {
    /// One parameter at a time.
    Loop,
    /// All of one dtype at once, with the count of steps kept on the host.
    Foreach,
    /// With no temporaries, whatever the optimizer's arguments say.
    InPlace,
  };
  /// How an optimizer updates by default.
  virtual Update optimizerUpdate() const { return Update::Loop; }
};

} // namespace willfit
