#include "Export/Python.h"

#include "Support/Text.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>

namespace willfit::exporter {

static bool isListed(StringRef name, StringRef words) {
  return llvm::is_contained(llvm::split(words, ' '), name);
}

static constexpr StringRef Keywords = "as assert async await class def except finally from global "
                                      "lambda nonlocal raise return try while yield";

std::string variableName(StringRef name) {
  constexpr StringRef Taken = "self torch nn F math current enumerate super Any OrderedDict "
                              "SimpleNamespace checkpoint main";
  return name.str() +
         (isListed(name.rtrim('_'), Keywords) || isListed(name.rtrim('_'), Taken) ? "_" : "");
}

std::string attributeName(StringRef name) {
  constexpr StringRef OfModule = "add_module apply bfloat16 buffers children compile cpu cuda "
                                 "double eval float forward half ipu modules "
                                 "mtia parameters state_dict to train training type xpu zero_grad";
  bool isMangled = name.starts_with("_");
  return (isMangled ? "m" : "") + name.str() +
         (isListed(name.rtrim('_'), Keywords) || isListed(name.rtrim('_'), OfModule) ? "_" : "");
}

std::string quoted(StringRef text) {
  std::string result = "\"";
  for (char c : text) {
    if (static_cast<unsigned char>(c) < 0x20 || c == 0x7F)
      result += fmt::format("\\x{:02x}", static_cast<int>(c));
    else
      result += std::string(c == '"' || c == '\\' ? "\\" : "") + c;
  }
  return result + '"';
}

std::string dtypeName(DType dtype) { return "torch." + info(dtype).torchName.str(); }

std::string functionName(const Builtin &function) {
  unsigned scopes = function.scopes;
  StringRef prefix = scopes & Python       ? ""
                     : scopes & Torch      ? "torch."
                     : scopes & Functional ? "F."
                     : scopes & Math       ? "math."
                                           : "torch.Tensor.";
  // These two exist under both prefixes, with other arguments under `torch`.
  if ((scopes & Functional) && (function.name() == "relu" || function.name().ends_with("softmax")))
    prefix = "F.";
  if (function.name().contains("fft"))
    prefix = "torch.fft.";
  if (isListed(function.name(), "pad_packed_sequence PackedSequence"))
    prefix = "nn.utils.rnn.";
  return prefix.str() + function.name().str();
}

std::string shapeLiteral(ArrayRef<Size> shape) { return literal(Object::tupleOf(shape)); }

std::string literal(const Object &value, function_ref<std::string(const Object &)> refer) {
  auto each = [&](const Object &item) { return literal(item, refer); };
  if (const Sequence *sequence = value.shared<Sequence>()) {
    std::string items = joinMapped(sequence->items, each);
    return sequence->isList ? "[" + items + "]"
                            : "(" + items + (sequence->items.size() == 1 ? ",)" : ")");
  }
  if (const Dict *dict = value.shared<Dict>()) {
    std::string text = "{";
    for (size_t i = 0; i < dict->items.size(); i += 2)
      text += (i == 0 ? "" : ", ") + each(dict->items[i]) + ": " + each(dict->items[i + 1]);
    return text + "}";
  }
  if (value.instance() || value.is<Tensor>())
    return refer(value);
  if (const Real *real = value.get<Real>(); real && !std::isfinite(real->value))
    return fmt::format("float(\"{}\")", real->value);
  if (value.is<Size>())
    return std::to_string(value.get<Size>()->value());
  if (value.is<StringRef>())
    return quoted(*value.get<StringRef>());
  if (value.is<DType>())
    return dtypeName(*value.get<DType>());
  if (const auto *function = value.get<const Builtin *>())
    return functionName(**function);
  // A type is only ever compared here: what it made is built already.
  return value.isNumber() || value.is<None>() ? value.repr() : quoted(value.repr());
}

std::string literal(const Object &value) {
  return literal(value, [](const Object &leaf) {
    const Tensor *tensor = leaf.get<Tensor>();
    return tensor ? fmt::format("torch.ones({}, dtype={})", shapeLiteral(tensor->shape()),
                                dtypeName(tensor->dtype()))
                  : "None";
  });
}

std::string memberAccess(StringRef name) {
  std::string text;
  for (StringRef part : llvm::split(name, '.')) {
    bool isIndex = !part.empty() && llvm::all_of(part, llvm::isDigit);
    text += isIndex        ? "[" + part.str() + "]"
            : text.empty() ? "." + attributeName(part)
                           : "[" + quoted(part) + "]";
  }
  return text;
}

bool isWithin(const Instance &layer, const Instance &scope) {
  return &layer == &scope || (layer.parent && isWithin(*layer.parent, scope));
}

std::string reference(const Instance &layer, const Instance &scope) {
  if (&layer == &scope)
    return "self";
  const Instance &parent = *layer.parent;
  if (parent.kind && parent.typeName() == "Sequential") {
    const std::vector<Object> &stages = parent.hyperparameters["layers"].shared<Sequence>()->items;
    auto isIt = [&](const Object &stage) { return stage.instance() == &layer; };
    return fmt::format("{}[{}]", reference(parent, scope),
                       llvm::find_if(stages, isIt) - stages.begin());
  }
  // A built-in layer keeps a layer that it is given under the parameter's name.
  if (parent.kind)
    for (auto [parameter, value] :
         llvm::zip(parent.kind->signature.parameters, parent.hyperparameters.values))
      if (value.instance() == &layer)
        return reference(parent, scope) + "." + parameter.name.str();
  return reference(parent, scope) + memberAccess(layer.name);
}

std::string wrapped(StringRef line, size_t indent) {
  constexpr size_t Width = 100;
  std::string margin(indent, ' ');
  // The last outermost pair of brackets, and the commas directly inside it.
  size_t open = StringRef::npos;
  size_t close = 0;
  std::vector<size_t> commas;
  int depth = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') {
      for (++i; i < line.size() && line[i] != '"'; ++i)
        i += line[i] == '\\';
    } else if (StringRef("([{").contains(line[i]) && depth++ == 0) {
      open = i;
      commas.clear();
    } else if (StringRef(")]}").contains(line[i]) && --depth == 0) {
      close = i;
    } else if (line[i] == ',' && depth == 1) {
      commas.push_back(i);
    }
  }
  if (indent + line.size() <= Width || open == StringRef::npos || close <= open + 1 ||
      line.starts_with("#"))
    return margin + line.str() + "\n";
  std::string text = margin + line.take_front(open + 1).str() + "\n";
  size_t start = open + 1;
  for (size_t comma : commas)
    text += wrapped(line.slice(std::exchange(start, comma + 1), comma + 1).trim(), indent + 4);
  if (StringRef last = line.slice(start, close).trim(); !last.empty())
    text += wrapped(last, indent + 4);
  return text + margin + line.substr(close).str() + "\n";
}

} // namespace willfit::exporter
