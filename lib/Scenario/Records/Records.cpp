#include "Scenario/Records/Records.h"

#include "Support/Text.h"

namespace willfit {

const Arguments &requireRecord(const Object &value, StringRef setting, ArrayRef<StringRef> names,
                               StringRef example) {
  const Record *record = value.shared<Record>();
  if (value.hasUnknown() || (record && record->arguments.hasUnknown()))
    throw UnknownValue();
  if (!record || !llvm::is_contained(names, record->name()))
    fail(Diag::InvalidSetting, "`{}` must be {}, as in `{}`, not {}", setting, alternatives(names),
         example, value.describe());
  return record->arguments;
}

std::vector<std::string> namesIn(const Arguments &a, StringRef parameter) {
  std::vector<std::string> names;
  a[parameter].forEachLeaf([&](const Object &leaf) {
    if (leaf.is<StringRef>())
      names.push_back(leaf.string("").str());
    else if (!leaf.is<None>())
      a.reject(parameter,
               fmt::format("`{}` lists names in quotes, not {}", parameter, leaf.describe()));
  });
  return names;
}

int64_t countIn(const Arguments &a, StringRef parameter, int64_t most) {
  int64_t count = a.positive(parameter).value();
  if (count > most)
    a.reject(parameter, fmt::format("`{}` can be {} at most", parameter, most));
  return count;
}

std::optional<DType> floatingIn(const Arguments &a, StringRef parameter) {
  std::optional<DType> dtype = a.dtype(parameter);
  if (dtype && !isHalf(*dtype) && dtype != DType::F32)
    a.reject(parameter, fmt::format("`{}` must be `f32`, `bf16` or `f16`", parameter));
  return dtype;
}

} // namespace willfit
