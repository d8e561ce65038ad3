#include "Scenario/Records/Records.h"

#include "Scenario/GgufTypes.h"
#include "Support/Text.h"

namespace willfit {

static const GgufMix *readGgufMix(const Arguments &a) {
  if (!a.has("mix"))
    return nullptr;
  const GgufMix *mix = findGgufMix(a.string("mix"));
  if (!mix)
    a.reject("mix", fmt::format("llama-quantize has no mix `{}`; it has {}. For any other, name "
                                "the GGUF file as the model",
                                printable(a.string("mix")),
                                joinMapped(ggufMixes(), std::mem_fn(&GgufMix::name))));
  return mix;
}

static void readListedTypes(const Arguments &a, GgufTypes &types) {
  const Dict *dict = a["types"].shared<Dict>();
  if (!dict)
    a.reject("types", "`types` must be a dict, as `{\"blk.*.attn_v.weight\": \"q8_0\"}` is");
  for (size_t item = 0; item < dict->items.size(); item += 2) {
    std::vector<const GgmlType *> &list =
        types.listed[dict->items[item].string("a key of `types`")];
    dict->items[item + 1].forEachLeaf([&](const Object &name) {
      list.push_back(name.is<None>() ? nullptr : findGgmlType(name.string("each of `types`")));
      if (!list.back() && !name.is<None>())
        a.reject("types", fmt::format("ggml has no type {}; it has {}", name.repr(),
                                      joinMapped(ggmlTypes(), std::mem_fn(&GgmlType::name))));
    });
    if (list.empty())
      a.reject("types", "a list in `types` is empty");
  }
}

QuantizeSettings readGguf(const Arguments &a, SourceRange range) {
  GgufTypes types{readGgufMix(a)};
  if (!types.mix && !a.has("types"))
    fail(Diag::InvalidSetting, "`GGUF` needs a mix, as in `GGUF(\"Q4_K_M\")`");
  types.hasImatrix = a.flag("imatrix") || (types.mix && types.mix->needsImatrix);
  std::vector<std::string> given;
  if (types.mix)
    given.push_back(fmt::format("'{}'", types.mix->name));
  if (a.flag("imatrix"))
    given.emplace_back("imatrix=True");
  if (a.has("types")) {
    readListedTypes(a, types);
    given.push_back("types=" + (types.mix ? a["types"].repr() : "{...}"));
  }
  return {.text = fmt::format("GGUF({})", joinMapped(given, std::identity())),
          .range = range,
          .format = QuantizeSettings::Format::GGUF,
          .gguf = std::make_shared<GgufTypes>(std::move(types))};
}

} // namespace willfit
