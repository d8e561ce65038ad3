// Protobuf copies every field that it parses, and stops at 2 GiB. A model may hold far more than
// that in weights, so it is given a copy of the file from which their data has been left out.
#include "Import/Onnx/Weightless.h"

#include "Import/Import.h"
#include "Import/Onnx/Proto.h"

#include <OnnxSchema/Schema.pb.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

namespace willfit::onnx {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr size_t LongestVarint = 10;
/// Room for the largest tensor that is read, with a tag before each element.
constexpr size_t MostDataBytes = MaxFoldedIntegers * (1 + LongestVarint);
/// Protobuf's own limit.
constexpr size_t MostParsedBytes = INT_MAX;

/// The messages that can lead to weights, and then what else a field can be.
enum class Content : uint8_t {
  Model,
  Function,
  Graph,
  Node,
  Attribute,
  SparseTensor,
  Tensor,
  Data,
  Unread,
  Other
};

struct Route {
  Content parent;
  int field;
  Content content;
};

constexpr Route RoutesToWeights[] = {
    {Content::Model, schema::Model::kGraphFieldNumber, Content::Graph},
    {Content::Model, schema::Model::kFunctionsFieldNumber, Content::Function},
    {Content::Model, schema::Model::kTrainingInfoFieldNumber, Content::Unread},
    {Content::Function, schema::Function::kNodeFieldNumber, Content::Node},
    {Content::Function, schema::Function::kAttributeProtoFieldNumber, Content::Attribute},
    {Content::Graph, schema::Graph::kNodeFieldNumber, Content::Node},
    {Content::Graph, schema::Graph::kInitializerFieldNumber, Content::Tensor},
    {Content::Graph, schema::Graph::kSparseInitializerFieldNumber, Content::SparseTensor},
    {Content::Node, schema::Node::kAttributeFieldNumber, Content::Attribute},
    {Content::Attribute, schema::Attribute::kTFieldNumber, Content::Tensor},
    {Content::Attribute, schema::Attribute::kGFieldNumber, Content::Graph},
    {Content::Attribute, schema::Attribute::kSparseTensorFieldNumber, Content::SparseTensor},
    {Content::Attribute, schema::Attribute::kTensorsFieldNumber, Content::Unread},
    {Content::Attribute, schema::Attribute::kGraphsFieldNumber, Content::Unread},
    {Content::Attribute, schema::Attribute::kSparseTensorsFieldNumber, Content::Unread},
    {Content::SparseTensor, schema::SparseTensor::kValuesFieldNumber, Content::Tensor},
    {Content::SparseTensor, schema::SparseTensor::kIndicesFieldNumber, Content::Unread},
    {Content::Tensor, schema::Tensor::kRawDataFieldNumber, Content::Data},
    {Content::Tensor, schema::Tensor::kFloatDataFieldNumber, Content::Data},
    {Content::Tensor, schema::Tensor::kDoubleDataFieldNumber, Content::Data},
    {Content::Tensor, schema::Tensor::kInt32DataFieldNumber, Content::Data},
    {Content::Tensor, schema::Tensor::kInt64DataFieldNumber, Content::Data},
    {Content::Tensor, schema::Tensor::kUint64DataFieldNumber, Content::Data},
    {Content::Tensor, schema::Tensor::kStringDataFieldNumber, Content::Unread},
};

Content contentOf(Content parent, int field) {
  const Route *route = llvm::find_if(RoutesToWeights, [&](const Route &each) {
    return each.parent == parent && each.field == field;
  });
  return route == std::end(RoutesToWeights) ? Content::Other : route->content;
}

[[noreturn]] void refuseTruncated() {
  refuse("it is an ONNX model that is truncated or damaged: a field runs past the end");
}

[[noreturn]] void refuseInvalid() {
  refuse("it is a damaged ONNX model: a field is not valid protobuf");
}

struct WireField {
  uint32_t tag = 0;
  StringRef whole;
  /// Of a string, a message or a packed list.
  std::optional<StringRef> payload;
};

/// Protobuf's stream counts in 32 bits, so it sees only what comes before a payload.
WireField consumeField(StringRef &rest) {
  StringRef head = rest.take_front(2 * LongestVarint);
  CodedInputStream stream(head.bytes_begin(), static_cast<int>(head.size()));
  WireField field{.tag = stream.ReadTag()};
  WireFormatLite::WireType type = WireFormatLite::GetTagWireType(field.tag);
  if (WireFormatLite::GetTagFieldNumber(field.tag) == 0 && head.size() > 1)
    refuseInvalid();
  if (type == WireFormatLite::WIRETYPE_START_GROUP || type == WireFormatLite::WIRETYPE_END_GROUP ||
      type > WireFormatLite::WIRETYPE_FIXED32)
    refuseInvalid();
  bool isSized = type == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
  uint64_t length = 0;
  if (!(isSized ? stream.ReadVarint64(&length) : WireFormatLite::SkipField(&stream, field.tag)))
    head.size() < rest.size() ? refuseInvalid() : refuseTruncated();
  size_t start = stream.CurrentPosition();
  if (length > rest.size() - start)
    refuseTruncated();
  field.whole = rest.take_front(start + length);
  if (isSized)
    field.payload = field.whole.drop_front(start);
  rest = rest.drop_front(field.whole.size());
  return field;
}

void appendWithinLimit(std::string &copy, StringRef bytes) {
  if (copy.size() + bytes.size() >= MostParsedBytes)
    refuse("apart from its weights, it is larger than the limit of 2 GiB");
  copy += bytes;
}

void appendVarint(std::string &copy, uint64_t value) {
  uint8_t bytes[LongestVarint];
  copy.append(bytes, CodedOutputStream::WriteVarint64ToArray(value, bytes));
}

/// `graphs` is how many graphs and functions enclose the message's fields.
std::string withoutWeights(StringRef message, Content kind, size_t graphs) {
  if (graphs > MaxNesting + 1)
    refuse("its graphs are nested more than {} deep", MaxNesting);
  std::string copy;
  size_t dataBytes = 0;
  while (!message.empty()) {
    WireField field = consumeField(message);
    int number = WireFormatLite::GetTagFieldNumber(field.tag);
    Content content = contentOf(kind, number);
    if (content == Content::Data)
      dataBytes += field.whole.size();
    if (content < Content::Data) {
      if (!field.payload)
        refuseInvalid();
      bool isGraph = content == Content::Graph || content == Content::Function;
      std::string inner = withoutWeights(*field.payload, content, graphs + isGraph);
      appendVarint(copy, field.tag);
      appendVarint(copy, inner.size());
      appendWithinLimit(copy, inner);
    } else if (content == Content::Other ||
               (content == Content::Data && dataBytes <= MostDataBytes)) {
      appendWithinLimit(copy, field.whole);
    } else if (content == Content::Data && number == schema::Tensor::kRawDataFieldNumber) {
      schema::Tensor omission;
      omission.set_omitted_bytes(field.payload.value_or("").size());
      appendWithinLimit(copy, omission.SerializeAsString());
    }
  }
  return copy;
}

} // namespace

std::shared_ptr<const schema::Model> parseWithoutWeights(StringRef file) {
  std::string copy = withoutWeights(file, Content::Model, 0);
  CodedInputStream stream(StringRef(copy).bytes_begin(), static_cast<int>(copy.size()));
  // A graph, a node and an attribute at each level; a value's type takes the most below the last.
  stream.SetRecursionLimit(3 * (MaxNesting + 3));
  auto model = std::make_shared<schema::Model>();
  if (!model->ParseFromCodedStream(&stream))
    refuseInvalid();
  return model;
}

} // namespace willfit::onnx
