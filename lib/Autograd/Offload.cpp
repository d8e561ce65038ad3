#include "Autograd/Offload.h"

#include "Scenario/Selectors.h"

#include <llvm/Support/SaveAndRestore.h>

namespace willfit {

struct Offloader::Copy {
  Copy(Size bytes, size_t position, std::shared_ptr<int64_t> hostBytes)
      : bytes(bytes), position(position), hostBytes(std::move(hostBytes)) {}
  Copy(const Copy &) = delete;
  Copy &operator=(const Copy &) = delete;
  ~Copy() { *hostBytes -= bytes.value(); }

  Size bytes;
  size_t position;
  std::shared_ptr<int64_t> hostBytes;
  Tensor onDevice;
};

Offloader::Offloader(Builder &builder, const std::optional<OffloadSettings> &settings, bool hasHost,
                     Diagnostics &diagnostics)
    : builder(builder), settings(settings), hasHost(hasHost),
      isEligible(builder.module.layers.size(), settings && settings->included.empty()) {
  if (!settings)
    return;
  for (bool isIncluded : {true, false}) {
    std::vector<LayerId> pending =
        select(builder.module, isIncluded ? settings->included : settings->excluded, false,
               diagnostics)
            .layers;
    while (!pending.empty()) {
      LayerId layer = pending.back();
      pending.pop_back();
      isEligible[layer] = static_cast<char>(isIncluded);
      llvm::append_range(pending, builder.module.layers[layer].children);
    }
  }
}

void Offloader::beginForward() {
  sent.clear();
  byStorage.clear();
  traffic.movedBytes = 0;
}

std::shared_ptr<Offloader::Copy> Offloader::send(const Tensor &tensor, CallId savedBy,
                                                 bool isCheckpointInput) {
  if (!settings || !hasHost || (settings->sendsOnlyCheckpoints && !isCheckpointInput) ||
      (settings->leastBytes > 0 && tensor.type().bytes() < settings->leastBytes))
    return nullptr;
  const Storage &storage = builder.storageOf(tensor);
  std::weak_ptr<Copy> &known = byStorage[builder.graph.values[tensor->value].storage.index];
  if (!settings->copiesEverySave && !known.expired())
    return known.lock();
  // A scope is judged by the layer that made the tensor. Weights and inputs stay in any case, so
  // only `save_on_cpu` bothers to copy them.
  bool isResident = storage.role <= Role::Input;
  CallId call = isResident ? savedBy : storage.call;
  if (storage.role == Role::Scalar || (isResident && !settings->copiesEverySave) ||
      sent.size() >= settings->mostTensors ||
      !isEligible[call ? builder.module.calls[call].layer : RootLayer])
    return nullptr;
  auto copy = std::make_shared<Copy>(
      settings->copiesEverySave ? tensor.type().bytes() : storage.bytes, sent.size(), hostBytes);
  known = sent.emplace_back(copy);
  *hostBytes = checkedAdd(*hostBytes, copy->bytes.value());
  traffic.peakBytes = std::max(traffic.peakBytes, *hostBytes);
  traffic.movedBytes = checkedAdd(traffic.movedBytes, copy->bytes.value());
  Kernel({"offload", OpClass::View}, tensor).alias(tensor.type());
  if (size_t lag = settings->tensorsBehind; lag > 0) {
    copy->onDevice = tensor;
    if (std::shared_ptr<Copy> earlier =
            sent.size() > lag ? sent[copy->position - lag].lock() : nullptr)
      earlier->onDevice = {};
  }
  return copy;
}

void Offloader::bringBack(Copy &copy) {
  if (copy.onDevice)
    return;
  llvm::SaveAndRestore role(builder.at.role, Role::Saved);
  copy.onDevice = Kernel("fetch", builder).make({DType::U8, copy.bytes});
  traffic.movedBytes = checkedAdd(traffic.movedBytes, copy.bytes.value());
}

Tensor Offloader::fetch(Copy &copy, const TensorType &type) {
  bringBack(copy);
  size_t ahead = settings && !settings->copiesEverySave ? settings->tensorsAhead : 0;
  for (size_t distance = 1; distance <= std::min(ahead, copy.position); ++distance)
    if (std::shared_ptr<Copy> next = sent[copy.position - distance].lock())
      bringBack(*next);
  return Kernel({"fetched", OpClass::View}, copy.onDevice).alias(type);
}

} // namespace willfit
