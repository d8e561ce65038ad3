#include "Scenario/Records/Records.h"

#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit {
namespace {

/// A call, or a bare name that stands for one with its defaults.
class KernelCall {
public:
  KernelCall(const Object &value, StringRef setting) {
    const Builtin *const *bare = value.get<const Builtin *>();
    if (bare && llvm::is_contained(KernelCalls, (*bare)->name())) {
      signature = &(*bare)->signature;
    } else {
      arguments = &requireRecord(value, setting, KernelCalls, "[liger, LoRAKernels()]");
      signature = arguments->signature;
    }
  }

  bool is(StringRef name) const { return signature->name.equals_insensitive(name); }
  bool isSameKind(const KernelCall &other) const { return is(other.signature->name); }
  bool isGiven(StringRef name) const { return arguments && arguments->has(name); }
  bool flag(StringRef name) const {
    return arguments ? arguments->flag(name)
                     : signature->parameters[*signature->find(name)].fallback->truth();
  }
  std::string text() const {
    std::string name = signature->name.str();
    std::string call = arguments ? arguments->str() : name + "()";
    return llvm::isLower(name.front()) && call == name + "()" ? name : call;
  }

  const Signature *signature = nullptr;
  const Arguments *arguments = nullptr;
};

using LossKernel = KernelSettings::Loss;

LossKernel readLiger(const KernelCall &call, KernelSettings &kernels) {
  kernels.ligerText = call.text();
  kernels.rope = call.flag("rope");
  kernels.rmsNorm = call.flag("rms_norm");
  kernels.glu = call.flag("glu");
  kernels.layerNorm = call.flag("layer_norm");
  kernels.patchesClasses = call.flag("before_load");
  bool isFused = call.flag("fused_linear_cross_entropy");
  if (!call.flag("cross_entropy"))
    return isFused ? LossKernel::LigerFused : LossKernel::Plain;
  if (isFused)
    call.arguments->reject("cross_entropy", "as in Liger, `cross_entropy` needs "
                                            "`fused_linear_cross_entropy=False`");
  return LossKernel::LigerOnLogits;
}

LossKernel readChunkedLoss(const KernelCall &call, KernelSettings &kernels) {
  constexpr int64_t TorchtuneChunks = 8;
  constexpr int64_t MostChunks = 1024;
  const Arguments *a = call.arguments;
  if (call.isGiven("labelled"))
    kernels.labelled = a->probability("labelled");
  if (kernels.labelled == 0)
    a->reject("labelled", "`labelled` must be above 0");
  if (!call.isGiven("tokens")) {
    kernels.chunks = call.isGiven("chunks") ? countIn(*a, "chunks", MostChunks) : TorchtuneChunks;
    return call.flag("logits") ? LossKernel::ChunkedLogits : LossKernel::ChunkedHead;
  }
  if (call.isGiven("chunks") || call.flag("logits"))
    a->reject("tokens", "`tokens` goes with neither `chunks` nor `logits`");
  kernels.chunkTokens = countIn(*a, "tokens", 1 << 30);
  return LossKernel::ChunkedTokens;
}

void readKernelCall(const KernelCall &call, KernelSettings &kernels) {
  if (call.is("LoRAKernels")) {
    kernels.loraText = call.text();
    kernels.loraMlp = call.flag("mlp");
    kernels.loraQkv = call.flag("qkv");
    kernels.loraOutput = call.flag("o");
    return;
  }
  LossKernel loss = call.is("Liger")         ? readLiger(call, kernels)
                    : call.is("ChunkedLoss") ? readChunkedLoss(call, kernels)
                                             : LossKernel::CutCrossEntropy;
  if (loss == LossKernel::Plain)
    return;
  if (kernels.loss != LossKernel::Plain)
    fail(Diag::InvalidSetting, "`{}` and `{}` each replace the loss; choose one{}",
         kernels.lossText, call.text(),
         kernels.ligerText.empty() ? "" : ", or write `Liger(fused_linear_cross_entropy=False)`");
  kernels.loss = loss;
  kernels.lossText = call.text();
}

} // namespace

/// A later flag replaces an earlier one of its kind, and joins the others.
KernelSettings readKernels(const SettingValue &given) {
  std::vector<KernelCall> calls;
  for (const Object &value : llvm::concat<const Object>(given.earlier, ArrayRef(given.value))) {
    std::vector<KernelCall> added;
    value.forEachLeaf([&](const Object &part) {
      KernelCall call(part, given.name);
      auto isAlike = [&](const KernelCall &other) { return call.isSameKind(other); };
      if (llvm::any_of(added, isAlike))
        fail(Diag::InvalidSetting, "`{}` is given twice", call.signature->name);
      llvm::erase_if(calls, isAlike);
      added.push_back(call);
    });
    if (added.empty())
      fail(Diag::InvalidSetting, "`kernels` lists nothing; `None` turns it off");
    llvm::append_range(calls, added);
  }
  std::string text = joinMapped(calls, std::mem_fn(&KernelCall::text));
  KernelSettings kernels{calls.size() == 1 ? text : "[" + text + "]", given.range};
  for (const KernelCall &call : calls)
    readKernelCall(call, kernels);
  return kernels;
}

} // namespace willfit
