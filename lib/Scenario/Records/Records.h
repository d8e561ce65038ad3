// The settings whose value is a call, such as `LoRA(r=8)`. Each reader fails if the value is bad.
#pragma once

#include "Ops/Core/Registry.h"
#include "Scenario/SettingValue.h"

namespace willfit {

constexpr auto LoraCalls = std::to_array<StringRef>({"LoRA", "LoraConfig"});
constexpr auto QuantizeCalls = std::to_array<StringRef>(
    {"NF4", "FP4", "Int8", "GPTQ", "AWQ", "FP8", "MXFP4", "NVFP4", "GGUF"});
constexpr auto ParallelCalls = std::to_array<StringRef>(
    {"DDP", "ZeRO", "FSDP", "Tensor", "Pipeline", "ExpertParallel", "Context"});
constexpr auto OffloadCalls = std::to_array<StringRef>({"Offload"});
constexpr auto ObjectiveCalls = std::to_array<StringRef>({"DPO", "KTO", "ORPO", "GRPO"});
constexpr auto CompileCalls = std::to_array<StringRef>({"Compile"});
constexpr auto EngineCalls = std::to_array<StringRef>({"VLLM", "LlamaCpp"});
constexpr auto KernelCalls =
    std::to_array<StringRef>({"liger", "Liger", "cut_cross_entropy", "ChunkedLoss", "LoRAKernels"});

bool isOptimizer(const Signature &signature);

OptimizerSettings readOptimizer(const SettingValue &given);
OffloadSettings readOffload(const SettingValue &given);
ObjectiveSettings readObjective(const SettingValue &given);
/// Nothing if the value switches it off.
std::optional<CompileSettings> readCompile(const SettingValue &given);
EngineSettings readEngine(const SettingValue &given);
KernelSettings readKernels(const SettingValue &given);
LoraSettings readLora(const SettingValue &given);
QuantizeSettings readQuantize(const SettingValue &given);
QuantizeSettings readGguf(const Arguments &a, SourceRange range);
ParallelSettings readParallel(const SettingValue &given);

/// The arguments of a call to one of `names`.
const Arguments &requireRecord(const Object &value, StringRef setting, ArrayRef<StringRef> names,
                               StringRef example);
std::vector<std::string> namesIn(const Arguments &a, StringRef parameter);
int64_t countIn(const Arguments &a, StringRef parameter, int64_t most);
std::optional<DType> floatingIn(const Arguments &a, StringRef parameter);

} // namespace willfit
