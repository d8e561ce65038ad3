#include "Scenario/GgufTypes.h"

namespace willfit {

ArrayRef<GgufMix> ggufMixes() {
  static constexpr auto Mixes = std::to_array<GgufMix>({
      {"F32", "f32"},
      {"F16", "f16"},
      {"BF16", "bf16"},
      {"Q8_0", "q8_0", true},
      {"Q6_K", "q6_K", true},
      {"Q5_1", "q5_1"},
      {"Q5_K_M", "q5_K", true},
      {"Q5_K_S", "q5_K"},
      {"Q5_0", "q5_0"},
      {"Q4_1", "q4_1"},
      {"Q4_K_M", "q4_K", true},
      {"IQ4_NL", "iq4_nl"},
      {"Q4_K_S", "q4_K"},
      {"Q4_0", "q4_0"},
      {"MXFP4_MOE", "q8_0"},
      {"IQ4_XS", "iq4_xs", true},
      {"Q3_K_L", "q3_K"},
      {"Q3_K_M", "q3_K", true},
      {"IQ3_M", "iq3_s"},
      {"IQ3_S", "iq3_s"},
      {"Q3_K_S", "q3_K"},
      {"IQ3_XS", "iq3_s", false, true},
      {"IQ3_XXS", "iq3_xxs", false, true},
      {"Q2_K", "q2_K", true},
      {"Q2_K_S", "q2_K", false, true},
      {"IQ2_M", "iq2_s", false, true},
      {"IQ2_S", "iq2_xs", false, true},
      {"IQ2_XS", "iq2_xs", false, true},
      {"TQ2_0", "tq2_0"},
      {"IQ2_XXS", "iq2_xxs", false, true},
      {"TQ1_0", "tq1_0"},
      {"IQ1_M", "iq1_m", false, true},
      {"IQ1_S", "iq1_s", false, true},
  });
  return Mixes;
}

const GgufMix *findGgufMix(StringRef name) {
  // llama-quantize takes `Q4_K` for `Q4_K_M`.
  for (const std::string &spelling : {name.str(), name.str() + "_M"})
    for (const GgufMix &mix : ggufMixes())
      if (mix.name.equals_insensitive(spelling) &&
          (spelling == name || name.ends_with_insensitive("_K")))
        return &mix;
  return nullptr;
}

QuantizeSettings ggufQuantize(StringRef mix) {
  const GgufMix *found = findGgufMix(mix);
  return {.text = fmt::format("GGUF('{}')", found->name),
          .format = QuantizeSettings::Format::GGUF,
          .gguf = std::make_shared<GgufTypes>(GgufTypes{found, found->needsImatrix})};
}

} // namespace willfit
