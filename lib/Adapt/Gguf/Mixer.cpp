#include "Adapt/Gguf/Mixer.h"

#include <llvm/ADT/StringExtras.h>

namespace willfit::gguf {
namespace {

/// What a rule may ask of a weight and its model.
enum Condition : uint16_t {
  Always = 0,
  /// Four or more query heads share a key head.
  Grouped = 1 << 0,
  FourExperts = 1 << 1,
  EightExperts = 1 << 2,
  Falcon = 1 << 3,
  Imatrix = 1 << 4,
  NoImatrix = 1 << 5,
  /// These are of its place among those of its role.
  FirstTwo = 1 << 6,
  FirstFour = 1 << 7,
  FirstSixteenth = 1 << 8,
  FirstEighth = 1 << 9,
  /// Neither in the first eighth nor in the last.
  Middle = 1 << 10,
  /// Not in the middle, or every third there.
  Favoured = 1 << 11,
  Stacked = 1 << 12,
};

struct MixRule {
  WeightRole role;
  /// Their names; `*` for all.
  StringRef mixes;
  unsigned conditions;
  /// Empty for the mix's usual type.
  StringRef type;
};

constexpr StringRef Tiny = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ2_M";
using enum WeightRole;

/// The first that applies holds.
constexpr auto MixRules = std::to_array<MixRule>({
    {Output, "Q8_0 MXFP4_MOE", Always, ""},
    {Output, "*", Falcon, "q8_0"},
    {Output, Tiny, Always, "q5_K"},
    {Output, "IQ3_XXS", Always, "q5_K"},
    {Output, "*", Always, "q6_K"},

    {Embedding, "IQ2_S IQ2_M IQ3_XXS", Always, "iq3_s"},
    {Embedding, Tiny, Always, "q2_K"},
    {Embedding, "TQ1_0 TQ2_0", Always, "q4_K"},

    {Query, "IQ3_XS", Always, "iq3_xxs"},
    {Query, "IQ3_XXS", Always, "iq2_s"},

    {Key, Tiny, EightExperts, "q4_K"},
    {Key, "*", EightExperts, "q8_0"},
    {Key, "IQ3_XS", Always, "iq3_xxs"},
    {Key, "IQ3_XXS", Always, "iq2_s"},

    {Value, Tiny, Grouped, "q4_K"},
    {Value, Tiny, FourExperts, "q4_K"},
    {Value, "IQ2_S IQ2_M", Always, "iq3_s"},
    {Value, Tiny, Always, "q2_K"},
    {Value, "*", EightExperts, "q8_0"},
    {Value, "Q2_K Q2_K_S IQ3_XXS IQ3_XS IQ3_S", Grouped, "q4_K"},
    {Value, "Q2_K", Always, "q3_K"},
    {Value, "Q3_K_M", FirstTwo, "q5_K"},
    {Value, "Q3_K_M IQ3_M", Always, "q4_K"},
    {Value, "Q3_K_L", Always, "q5_K"},
    {Value, "IQ4_NL IQ4_XS", Grouped, "q5_K"},
    {Value, "Q4_K_M Q5_K_M", Favoured, "q6_K"},
    {Value, "Q4_K_S", FirstFour, "q5_K"},

    {AttentionOutput, Tiny, EightExperts, "q5_K"},
    {AttentionOutput, "IQ1_S IQ1_M", Always, "iq2_xxs"},
    {AttentionOutput, "IQ2_S IQ2_M", Always, "iq3_s"},
    {AttentionOutput, "Q3_K_L", Falcon, "q4_K"},
    {AttentionOutput, "*", Falcon, ""},
    {AttentionOutput, "Q2_K IQ3_XXS IQ3_XS IQ3_S IQ3_M Q3_K_S Q3_K_M IQ4_XS IQ4_NL Q4_K_S Q4_K_M",
     EightExperts, "q5_K"},
    {AttentionOutput, "*", EightExperts, ""},
    {AttentionOutput, "Q2_K", Always, "q3_K"},
    {AttentionOutput, "IQ3_XXS", Always, "iq3_s"},
    {AttentionOutput, "Q3_K_M IQ3_M", Always, "q4_K"},
    {AttentionOutput, "Q3_K_L", Always, "q5_K"},

    {Up, "MXFP4_MOE", Stacked, "mxfp4"},
    {Up, "IQ3_XS", Middle, "iq3_xxs"},

    {Down, "MXFP4_MOE", Stacked, "mxfp4"},
    {Down, "IQ2_S IQ2_M", FirstEighth, "iq3_s"},
    {Down, Tiny, FirstEighth, "q2_K"},
    {Down, "Q2_K", Always, "q3_K"},
    {Down, "Q2_K_S IQ3_M", FirstEighth, "q4_K"},
    {Down, "IQ3_M", EightExperts | Favoured, "q4_K"},
    {Down, "Q3_K_M", FirstSixteenth, "q5_K"},
    {Down, "Q3_K_M", Favoured, "q4_K"},
    {Down, "Q3_K_M Q4_K_S", Falcon, ""},
    {Down, "Q3_K_M", Always, "q4_K"},
    {Down, "Q3_K_L", Falcon, "q4_K"},
    {Down, "Q3_K_L", Always, "q5_K"},
    {Down, "Q4_K_M", FirstSixteenth, "q6_K"},
    {Down, "Q4_K_M", Falcon | Favoured, "q5_K"},
    {Down, "Q4_K_M Q5_K_M", Favoured, "q6_K"},
    {Down, "IQ4_NL IQ4_XS", FirstEighth | NoImatrix, "q5_K"},
    {Down, "Q4_K_S", FirstEighth, "q5_K"},
    {Down, "Q4_0", FirstEighth | Imatrix, "q4_1"},
    {Down, "Q5_0", FirstEighth | Imatrix, "q5_1"},
});

bool covers(StringRef mixes, const GgufMix &mix) {
  return mixes == "*" || llvm::is_contained(llvm::split(mixes, ' '), mix.name);
}

unsigned when(bool holds, unsigned conditions) { return holds ? conditions : 0; }

unsigned conditionsOfPlace(int64_t place, int64_t count) {
  bool isMiddle = place >= count / 8 && place < 7 * count / 8;
  return when(place < 2, FirstTwo) | when(place < 4, FirstFour) |
         when(place < count / 16, FirstSixteenth) | when(place < count / 8, FirstEighth) |
         when(isMiddle, Middle) | when(!isMiddle || (place - count / 8) % 3 == 2, Favoured);
}

/// For rows that are not whole blocks of `wanted`.
const GgmlType *fallBack(const GgmlType *wanted, int64_t rowLength) {
  if (rowLength % wanted->blockElements == 0)
    return wanted;
  StringRef name = wanted->name;
  const GgmlType *narrow = findGgmlType(name.starts_with("iq") ? "iq4_nl"
                                        : name == "q4_K"       ? "q5_0"
                                        : name == "q5_K"       ? "q5_1"
                                        : name == "q6_K"       ? "q8_0"
                                                               : "q4_0");
  return rowLength % narrow->blockElements == 0 ? narrow : findGgmlType("f16");
}

} // namespace

std::vector<const GgmlType *> mixTypes(const RoledModel &model, const GgufMix &mix,
                                       bool hasImatrix) {
  auto countOf = [&](WeightRole role) {
    return llvm::count(llvm::map_range(model.weights, std::mem_fn(&RoledWeight::role)), role);
  };
  const auto rules = llvm::to_vector(llvm::make_filter_range(
      MixRules, [&](const MixRule &rule) { return covers(rule.mixes, mix); }));
  const GgmlType *usual = findGgmlType(mix.usualType);
  const unsigned ofModel = when(model.groupSize >= 4, Grouped) |
                           when(model.experts >= 4, FourExperts) |
                           when(model.experts == 8, EightExperts) | when(model.isFalcon, Falcon) |
                           (hasImatrix ? Imatrix : NoImatrix);
  const bool isTied = countOf(Output) == 0;
  const bool isTiny = covers(Tiny, mix);
  // llama.cpp tells a 70B model by its depth.
  const bool is70B = model.blocks == 80 && model.groupSize > 1 && !isTiny;
  const int64_t values = countOf(Value);
  int64_t valuesBefore = 0;
  int64_t downsBefore = 0;

  auto choose = [&](const RoledWeight &weight) {
    WeightRole role = weight.role == Embedding && isTied ? Output : weight.role;
    if (role == Exact || role == Half)
      return findGgmlType(role == Half && usual->name != "f32" ? "f16" : "f32");
    if (weight.isExpert && model.hasPackedExperts)
      return fallBack(findGgmlType("mxfp4"), weight.rowLength);
    if (!usual->isQuantized())
      return usual;
    if (role == Output && weight.rowLength % usual->blockElements != 0)
      return fallBack(findGgmlType("q8_0"), weight.rowLength);
    unsigned holding =
        ofModel | when(weight.isExpert, Stacked) |
        (role == Value ? conditionsOfPlace(valuesBefore++, values)
                       : conditionsOfPlace(role == Down && isTiny ? downsBefore++ : weight.block,
                                           model.blocks));
    const MixRule *rule = llvm::find_if(rules, [&](const MixRule &each) {
      return each.role == role && (each.conditions & ~holding) == 0;
    });
    const GgmlType *type =
        rule == rules.end() || rule->type.empty() ? usual : findGgmlType(rule->type);
    if (role == Value && is70B && (type->name == "q3_K" || type->name == "q4_K"))
      type = findGgmlType("q5_K");
    return fallBack(type, weight.rowLength);
  };
  std::vector<const GgmlType *> types;
  types.reserve(model.weights.size());
  for (const RoledWeight &weight : model.weights)
    types.push_back(choose(weight));
  return types;
}

} // namespace willfit::gguf
