#include "Device/AllocatorOptions.h"

#include "Support/Diagnostic.h"
#include "Support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/bit.h>

namespace willfit {

AllocatorOptions AllocatorOptions::parse(StringRef text) {
  AllocatorOptions options;
  for (StringRef item : llvm::split(text, ',')) {
    StringRef key = item.split(':').first.trim();
    StringRef value = item.split(':').second.trim();
    auto number = [&](int64_t least) {
      int32_t parsed = 0;
      if (value.getAsInteger(10, parsed) || parsed < least)
        fail(Diag::InvalidSetting, "`{}` must be an integer of at least {}, not `{}`", key, least,
             value);
      return int64_t{parsed};
    };
    if (key == "max_split_size_mb") {
      options.maxSplitBytes = number(21) * MiB;
    } else if (key == "max_non_split_rounding_mb") {
      options.maxNonSplitRoundingBytes = number(20) * MiB;
    } else if (key == "roundup_power2_divisions") {
      options.powerOfTwoDivisions = number(1);
      if (!llvm::has_single_bit(static_cast<uint64_t>(options.powerOfTwoDivisions)))
        fail(Diag::InvalidSetting, "`{}` must be a power of two", key);
    } else if (key == "expandable_segments") {
      if (value != "True" && value != "False")
        fail(Diag::InvalidSetting, "`{}` must be `True` or `False`, not `{}`", key, value);
      options.hasExpandableSegments = value == "True";
    } else if (!key.empty() && key != "garbage_collection_threshold" &&
               !(key == "backend" && value == "native")) {
      fail(Diag::InvalidSetting,
           "`{}` is not an allocator option that willfit follows; it knows `max_split_size_mb`, "
           "`max_non_split_rounding_mb`, `roundup_power2_divisions` and `expandable_segments`",
           item.trim());
    }
  }
  return options;
}

} // namespace willfit
