// A bound on all that a snapshot can inflate. docs/limits.md lists them for users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace willfit::snapshot::limits {

constexpr size_t FileBytes = size_t{4} << 30;
/// Of 8 bytes each, for the pickle's values.
constexpr size_t Words = size_t{1} << 29;
constexpr size_t OpenContainers = 100;
/// Segments, blocks, annotations and entries of the traces, together.
constexpr size_t Records = 20'000'000;
/// A pickle can name one list many times over. Reading may visit this many items for each byte.
constexpr size_t VisitsPerByte = 8;
constexpr size_t Gpus = 1024;
constexpr int64_t BlockBytes = int64_t{1} << 44;
constexpr int64_t SumOfBytes = int64_t{1} << 60;
/// A longer name is cut.
constexpr size_t NameBytes = 1024;

} // namespace willfit::snapshot::limits
