// Each library's keys for a format, as one of the calls that `quantize` takes.
#pragma once

#include "Import/HuggingFace/Config.h"
#include "Import/HuggingFace/Construction.h"

namespace willfit::huggingface {

/// Nothing for a variant that `quantize` has no value for.
using Format = std::optional<Construction>;

Format bitsAndBytesFormat(const Config &keys);
/// `name` is `GPTQ` or `AWQ`. A group of -1 is a whole row.
Format groupedFormat(StringRef name, const Config &keys, int64_t usualBits, int64_t usualGroup);
/// transformers' fine-grained FP8.
Format blockFp8Format(const Config &keys);
Format rowFp8Format();
/// Of ModelOpt's `quant_algo`.
Format modelOptFormat(const Config &keys);
/// Of one of compressed-tensors' `config_groups`.
Format compressedFormat(const Config &group);

} // namespace willfit::huggingface
