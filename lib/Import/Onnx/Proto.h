// The parts of onnx.proto that decide shapes. Strings point into the model's message.
#pragma once

#include "IR/DType.h"
#include "Import/Onnx/Weightless.h"

namespace willfit::onnx {

/// Subgraphs, and calls of local functions.
constexpr size_t MaxNesting = 64;
/// The data of a larger tensor is never read.
constexpr int64_t MaxFoldedIntegers = 256;
constexpr int64_t MaxFoldedReals = 8;

struct StoredTensor {
  StringRef name;
  int elementType = 0;
  std::vector<int64_t> dims;
  /// Whether it is small enough to have been read, into one of the lists below.
  bool isRead = false;
  std::vector<int64_t> integers;
  std::vector<double> reals;
};

struct Axis {
  std::optional<int64_t> size;
  StringRef name;
};

struct ValueInfo {
  StringRef name;
  /// Zero for anything but a tensor.
  int elementType = 0;
  std::optional<std::vector<Axis>> axes;
};

struct Graph;

/// A single number is a list of one.
struct Attribute {
  StringRef name;
  /// In a function's body, the caller's attribute that gives the value.
  StringRef reference;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<StringRef> strings;
  std::shared_ptr<StoredTensor> tensor;
  std::shared_ptr<Graph> graph;
};

struct Node {
  StringRef name, type, domain, overload;
  std::vector<StringRef> inputs, outputs;
  std::vector<Attribute> attributes;
  /// Python lists of the enclosing modules' paths and classes, from PyTorch's exporter.
  StringRef modulePaths, moduleClasses;
};

struct Graph {
  StringRef name;
  std::vector<Node> nodes;
  std::vector<StoredTensor> initializers;
  std::vector<ValueInfo> inputs, outputs, values;
};

struct Function {
  StringRef domain, overload;
  Graph body;
  std::vector<Attribute> defaults;
};

struct Model {
  std::shared_ptr<const schema::Model> message;
  /// The version of the standard operators.
  int64_t opset = 0;
  Graph graph;
  std::vector<Function> functions;
};

/// Throws ImportError.
Model readModel(StringRef bytes);

/// A type that the language lacks becomes one of the same width. Strings have none.
std::optional<DType> dtypeOf(int64_t elementType);

/// A name from the file, fit for a message.
std::string quoted(StringRef name);

} // namespace willfit::onnx
