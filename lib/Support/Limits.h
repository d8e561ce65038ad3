// A bound on everything that input can inflate. docs/limits.md lists them for users.
#pragma once

#include <cstddef>

namespace willfit::limits {

constexpr size_t FileBytes = size_t{32} << 20;
constexpr size_t RecipeBytes = size_t{1} << 20;
constexpr size_t StatementTokens = 200'000;
/// Brackets, blocks, nested containers and chains of imports or constants.
constexpr size_t Nesting = 100;
constexpr size_t JsonNesting = 500;
/// The height of an expression's tree: a sum or a pipeline is as high as it is long.
constexpr size_t ExpressionDepth = 2'000;
constexpr size_t InstantiationDepth = 256;
constexpr size_t Instances = 250'000;
/// Parameters and buffers, as tensors.
constexpr size_t Weights = 500'000;
/// For one scenario; see Steps.h.
constexpr size_t EvaluationSteps = 10'000'000;
/// Operators in one forward pass.
constexpr size_t Operators = 1'000'000;
constexpr size_t ListLength = 1'000'000;
constexpr size_t DictLength = 5'000;
constexpr size_t Rank = 64;
/// A symbolic size with more factors than this is replaced by its present value.
constexpr size_t SizeFactors = 64;
constexpr size_t Errors = 100;

} // namespace willfit::limits
