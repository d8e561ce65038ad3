#include "Import/Onnx/Proto.h"

#include "Import/Names.h"
#include "Import/Onnx/Onnx.h"
#include "Support/Limits.h"
#include "Support/Text.h"

#include <OnnxSchema/Schema.pb.h>
#include <llvm/ADT/APFloat.h>
#include <llvm/Support/MathExtras.h>

namespace willfit::onnx {

std::optional<DType> dtypeOf(int64_t elementType) {
  using enum DType;
  static constexpr std::optional<DType> ByNumber[] = {
      {},  F32, U8,   I8,   I16,    I16,    I32,    I64,    {}, Bool, F16, F64, I32,
      I64, C64, C128, BF16, F8E4M3, F8E4M3, F8E5M2, F8E5M2, U4, I4,   U4,  U8};
  return elementType > 0 && elementType < std::ssize(ByNumber) ? ByNumber[elementType]
                                                               : std::nullopt;
}

std::string quoted(StringRef name) {
  return fmt::format("`{}`",
                     StringRef(stringLiteral(name.take_front(200))).drop_front().drop_back());
}

static double realFromBits(DType dtype, uint64_t bits) {
  using llvm::APFloat;
  const llvm::fltSemantics &format = dtype == DType::F16    ? APFloat::IEEEhalf()
                                     : dtype == DType::BF16 ? APFloat::BFloat()
                                     : dtype == DType::F32  ? APFloat::IEEEsingle()
                                                            : APFloat::IEEEdouble();
  return APFloat(format, llvm::APInt(64, bits).zextOrTrunc(info(dtype).bits)).convertToDouble();
}

static void readData(const schema::Tensor &message, StoredTensor &tensor, DType dtype) {
  llvm::append_range(tensor.reals, message.float_data());
  llvm::append_range(tensor.reals, message.double_data());
  llvm::append_range(tensor.integers, message.int32_data());
  llvm::append_range(tensor.integers, message.int64_data());
  llvm::append_range(tensor.integers, message.uint64_data());
  int bits = info(dtype).bits;
  for (StringRef raw = message.raw_data(); !raw.empty(); raw = raw.drop_front(bits / 8)) {
    uint64_t word = 0;
    for (char byte : llvm::reverse(raw.take_front(bits / 8)))
      word = word << 8 | static_cast<uint8_t>(byte);
    tensor.integers.push_back(dtype == DType::U8 ? static_cast<int64_t>(word)
                                                 : llvm::SignExtend64(word, bits));
  }
  if (isFloating(dtype))
    for (int64_t word : std::exchange(tensor.integers, {}))
      tensor.reals.push_back(realFromBits(dtype, word));
}

static StoredTensor readTensor(const schema::Tensor &message) {
  StoredTensor tensor{.name = message.name(), .elementType = message.data_type()};
  llvm::append_range(tensor.dims, message.dims());
  int64_t count = 1;
  for (int64_t size : tensor.dims)
    if (size < 0 || llvm::MulOverflow(count, size, count) || count > INT64_MAX / 128 ||
        tensor.dims.size() > limits::Rank)
      refuse("the tensor {} has an impossible shape", quoted(tensor.name));
  std::optional<DType> dtype = dtypeOf(tensor.elementType);
  if (!dtype)
    return tensor;
  int bits = info(*dtype).bits;
  auto rawBytes = static_cast<int64_t>(message.raw_data().size() + message.omitted_bytes());
  if (rawBytes != 0 && rawBytes != (count * bits + 7) / 8)
    refuse("the tensor {} has {} of data, but its shape needs {}", quoted(tensor.name),
           counted(rawBytes, "byte"), (count * bits + 7) / 8);
  bool isReal = isFloating(*dtype);
  if (count > (isReal ? MaxFoldedReals : MaxFoldedIntegers) || isComplex(*dtype) ||
      bits < (isReal ? 16 : 8))
    return tensor;
  readData(message, tensor, *dtype);
  tensor.isRead = (isReal ? std::ssize(tensor.reals) : std::ssize(tensor.integers)) == count;
  return tensor;
}

/// A runtime makes it dense on loading.
static StoredTensor readSparseTensor(const schema::SparseTensor &message) {
  StoredTensor values = readTensor(message.values());
  StoredTensor dense{.name = values.name, .elementType = values.elementType};
  llvm::append_range(dense.dims, message.dims());
  return dense;
}

/// Reads each message of a repeated field.
template <typename Messages, typename Read>
static auto readEach(const Messages &messages, Read read) {
  std::vector<decltype(read(messages[0]))> items;
  items.reserve(messages.size());
  for (const auto &message : messages)
    items.push_back(read(message));
  return items;
}

static Axis readAxis(const schema::Dimension &message) {
  Axis axis{.name = message.dim_param()};
  if (message.has_dim_value() && message.dim_value() >= 0)
    axis.size = message.dim_value();
  return axis;
}

static ValueInfo readValueInfo(const schema::ValueInfo &message) {
  const schema::TensorType &type = message.type().tensor_type();
  ValueInfo value{.name = message.name(), .elementType = type.elem_type()};
  if (std::cmp_greater(type.shape().dim_size(), limits::Rank))
    refuse("{} has more than {} axes", quoted(value.name), limits::Rank);
  if (type.has_shape())
    value.axes = readEach(type.shape().dim(), readAxis);
  return value;
}

static Graph readGraph(const schema::Graph &message);

static Attribute readAttribute(const schema::Attribute &message) {
  Attribute attribute{.name = message.name(), .reference = message.ref_attr_name()};
  if (message.has_f())
    attribute.reals.push_back(message.f());
  if (message.has_i())
    attribute.integers.push_back(message.i());
  if (message.has_s())
    attribute.strings.emplace_back(message.s());
  llvm::append_range(attribute.reals, message.floats());
  llvm::append_range(attribute.integers, message.ints());
  llvm::append_range(attribute.strings, message.strings());
  if (message.has_t())
    attribute.tensor = std::make_shared<StoredTensor>(readTensor(message.t()));
  if (message.has_sparse_tensor())
    attribute.tensor = std::make_shared<StoredTensor>(readSparseTensor(message.sparse_tensor()));
  if (message.has_g())
    attribute.graph = std::make_shared<Graph>(readGraph(message.g()));
  return attribute;
}

static Node readNode(const schema::Node &message) {
  Node node{.name = message.name(),
            .type = message.op_type(),
            .domain = message.domain(),
            .overload = message.overload(),
            .attributes = readEach(message.attribute(), readAttribute)};
  llvm::append_range(node.inputs, message.input());
  llvm::append_range(node.outputs, message.output());
  for (const schema::Entry &entry : message.metadata_props()) {
    if (entry.key() == "pkg.torch.onnx.name_scopes")
      node.modulePaths = entry.value();
    else if (entry.key() == "pkg.torch.onnx.class_hierarchy")
      node.moduleClasses = entry.value();
  }
  return node;
}

static Graph readGraph(const schema::Graph &message) {
  Graph graph{.name = message.name(),
              .nodes = readEach(message.node(), readNode),
              .initializers = readEach(message.initializer(), readTensor),
              .inputs = readEach(message.input(), readValueInfo),
              .outputs = readEach(message.output(), readValueInfo),
              .values = readEach(message.value_info(), readValueInfo)};
  llvm::append_range(graph.initializers, readEach(message.sparse_initializer(), readSparseTensor));
  return graph;
}

static Function readFunction(const schema::Function &message) {
  auto untyped = [](StringRef name) { return ValueInfo{.name = name}; };
  return {.domain = message.domain(),
          .overload = message.overload(),
          .body = {.name = message.name(),
                   .nodes = readEach(message.node(), readNode),
                   .inputs = readEach(message.input(), untyped),
                   .outputs = readEach(message.output(), untyped),
                   .values = readEach(message.value_info(), readValueInfo)},
          .defaults = readEach(message.attribute_proto(), readAttribute)};
}

Model readModel(StringRef bytes) {
  Model model{.message = parseWithoutWeights(bytes)};
  const schema::Model &message = *model.message;
  if (!message.has_graph())
    refuse("it begins as an ONNX model does, but has no graph; is it truncated?");
  model.graph = readGraph(message.graph());
  model.functions = readEach(message.functions(), readFunction);
  if (message.opset_import().empty())
    refuse("it names no version of the ONNX operators; is it truncated?");
  for (const schema::OperatorSet &set : message.opset_import())
    if (set.has_version() && (set.domain().empty() || set.domain() == "ai.onnx"))
      model.opset = set.version();
  return model;
}

} // namespace willfit::onnx

namespace willfit {

bool looksLikeOnnx(StringRef bytes) {
  // Writers put fields in order, and the first is `ir_version`, a small number.
  return bytes.size() >= 2 && bytes[0] == '\x08' && bytes[1] > 0 && bytes[1] < 64;
}

} // namespace willfit
