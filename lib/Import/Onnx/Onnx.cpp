// A file gives no value for a symbolic axis, yet a model seldom works at every one: it may have 64
// positions, or a classifier for one image size. So the usual values are tried in turn.
#include "Import/Onnx/Onnx.h"

#include "Import/Onnx/Translator.h"
#include "Support/Diagnostic.h"

#include <llvm/Support/Path.h>

namespace willfit {

using namespace onnx;

/// If one of two sizes that differ is a dim, requires it to be the other.
static bool learn(const Mismatch &mismatch, const onnx::Program &program,
                  Assumptions &assumptions) {
  for (const auto &[name, value] : llvm::reverse(program.dims))
    if (name == mismatch.left || name == mismatch.right) {
      bool isLeft = name == mismatch.left;
      const std::string &other = isLeft ? mismatch.right : mismatch.left;
      int64_t otherValue = isLeft ? mismatch.rightValue : mismatch.leftValue;
      bool isSum = other.find('+') != std::string::npos && other.find('/') == std::string::npos;
      return otherValue > 0 &&
             assumptions.required.try_emplace(name, isSum ? other : std::to_string(otherValue))
                 .second;
    }
  return false;
}

static onnx::Program translate(const Model &model) {
  constexpr size_t MostRequirements = 8;
  constexpr std::pair<int64_t, int64_t> SidesAndLengths[] = {{224, 128}, {256, 64}, {512, 32},
                                                             {128, 16},  {64, 8},   {32, 1}};
  std::optional<std::string> firstError;
  // At a batch of 1, the batch could not be told from an axis that broadcasts.
  for (int64_t batch : {2, 1})
    for (auto [side, length] : SidesAndLengths) {
      Assumptions assumptions{batch, side, length};
      bool hasDims = false;
      for (bool hasLearnt = true; std::exchange(hasLearnt, false);) {
        Translator translator(model, assumptions);
        try {
          return translator.translate();
        } catch (const Mismatch &mismatch) {
          firstError = firstError.value_or(mismatch.message);
          hasLearnt = assumptions.required.size() < MostRequirements &&
                      learn(mismatch, translator.program, assumptions);
        } catch (const ImportError &error) {
          firstError = firstError.value_or(error.message);
        } catch (const Failure &failure) {
          firstError = firstError.value_or(failure.message);
        }
        hasDims = !translator.program.dims.empty();
      }
      if (!hasDims)
        break;
    }
  throw ImportError{*firstError};
}

std::string importOnnx(const ForeignFile &file) {
  Model model = readModel(file.bytes);
  onnx::Program program = translate(model);
  program.name = rootClassOf(model.graph);
  if (program.name.empty())
    program.name = llvm::sys::path::stem(file.path);
  return writeProgram(std::move(program));
}

} // namespace willfit
