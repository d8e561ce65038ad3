#include "Scenario/Records/Records.h"

namespace willfit {

OffloadSettings readOffload(const SettingValue &given) {
  const Record *record = given.value.shared<Record>();
  if (!record || !llvm::is_contained(OffloadCalls, record->name()))
    given.reject("`Offload(...)`");
  const Arguments &a = record->arguments;
  for (auto [name, least] : {std::pair{"n_tensors", -1}, {"lb", 0}, {"min_bytes", 0}, {"lag", 0}})
    if (a.size(name) < least)
      a.reject(name, fmt::format("`{}` must be at least {}", name, least));
  OffloadSettings offload{a.str(), static_cast<size_t>(a.integer("n_tensors")),
                          static_cast<size_t>(a.integer("lb"))};
  SettingValue("incl_scopes", a["incl_scopes"], given.range).addSelectors(offload.included);
  SettingValue("excl_scopes", a["excl_scopes"], given.range).addSelectors(offload.excluded);
  offload.copiesEverySave = a.flag("save_on_cpu");
  offload.sendsOnlyCheckpoints = a.flag("checkpoints_only");
  offload.leastBytes = a.integer("min_bytes");
  offload.tensorsBehind = static_cast<size_t>(a.integer("lag"));
  return offload;
}

} // namespace willfit
