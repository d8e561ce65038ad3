// The library of models in tools/zoo, which the build compiles into the program.
#pragma once

#include "Support/LLVM.h"

namespace willfit {

struct ZooFile {
  StringRef name;
  StringRef text;
};

ArrayRef<ZooFile> zooFiles();
/// For `unpackSyntax`. Empty if the build could not parse the file, which is one of `zooFiles`.
StringRef packedSyntaxOf(const ZooFile &file);

/// The text of one model in a file of the zoo.
struct ZooModel {
  StringRef name;
  /// What is between the brackets after the name.
  StringRef hyperparameters;
  /// The lines between the braces, each with its line break.
  StringRef body;
  /// From `model` to the end of the last line.
  StringRef text;
};

/// The zoo is ours and formatted, so its layout tells its models apart without a parse.
std::vector<ZooModel> zooModelsIn(StringRef text);

/// A path that begins so names a file of the zoo.
constexpr StringRef ZooPrefix = "zoo:";

} // namespace willfit
