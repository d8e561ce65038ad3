#include "Ops/Core/Arguments.h"

#include "Ops/Core/Registry.h"
#include "Support/Text.h"

namespace willfit {

static Object parseDefault(StringRef text) {
  int64_t integer = 0;
  if (text == "None")
    return None();
  if (text == "_")
    return Inferred();
  if (text == "True" || text == "False")
    return text == "True";
  if (text.starts_with("'"))
    return text.trim('\'');
  if (!text.getAsInteger(10, integer))
    return integer;
  return std::strtod(text.str().c_str(), nullptr);
}

Signature Signature::parse(StringRef text) {
  auto [name, list] = text.drop_back().split('(');
  Signature signature{name, text, {}};
  signature.parameters.reserve(list.count(',') + 1);
  bool isKeywordOnly = false;
  while (!list.empty()) {
    StringRef item;
    std::tie(item, list) = list.split(',');
    item.consume_front(" ");
    bool isStarred = item.consume_front("*");
    auto [parameterName, choices] = item.split('=');
    Parameter parameter{parameterName, {}, {}, isStarred, isKeywordOnly};
    isKeywordOnly |= isStarred;
    if (!choices.empty())
      parameter.fallback = parseDefault(choices.split('|').first);
    for (StringRef rest = choices.contains('|') ? choices : ""; !rest.empty();) {
      std::tie(item, rest) = rest.split('|');
      if (item.starts_with("'"))
        parameter.words.push_back(item.trim('\''));
    }
    if (!parameterName.empty())
      signature.parameters.push_back(std::move(parameter));
  }
  return signature;
}

std::optional<size_t> Signature::find(StringRef parameter) const {
  if (parameter.empty())
    return std::nullopt;
  // The length or the first letter settles most comparisons without a call.
  for (size_t index = 0; index < parameters.size(); ++index)
    if (StringRef each = parameters[index].name;
        each.size() == parameter.size() && each[0] == parameter[0] && each == parameter)
      return index;
  return std::nullopt;
}

/// PyTorch also answers to NumPy's names, and to `dims` for `dim`.
static StringRef synonymOf(StringRef keyword) {
  return keyword == "axis" || keyword == "dims" ? "dim" : keyword == "keepdims" ? "keepdim" : "";
}

size_t Signature::indexOfKeyword(StringRef keyword, SourceRange range) const {
  for (StringRef spelling : {keyword, synonymOf(keyword)})
    if (std::optional<size_t> index = find(spelling))
      return *index;
  SpellingCorrector corrector(keyword);
  for (const Parameter &parameter : parameters)
    corrector.consider(parameter.name);
  throw Failure{.id = Diag::UnknownArgument,
                .message = fmt::format("`{}` has no argument `{}`", name, keyword),
                .correction = corrector.best(),
                .hint = corrector.best().empty() ? fmt::format("it is declared as `{}`", text) : "",
                .range = range};
}

size_t Arguments::place(const Argument &argument, size_t &nextPositional) const {
  const std::vector<Parameter> &parameters = signature->parameters;
  if (argument.keyword.empty()) {
    if (nextPositional < parameters.size() && !parameters[nextPositional].isKeywordOnly)
      return parameters[nextPositional].isVariadic ? nextPositional : nextPositional++;
    throw Failure{.id = Diag::UnknownArgument,
                  .message = fmt::format(
                      "`{}` takes at most {}", signature->name,
                      counted(static_cast<int64_t>(nextPositional), "positional argument")),
                  .hint = fmt::format("it is declared as `{}`", signature->text),
                  .range = argument.range};
  }
  return signature->indexOfKeyword(argument.keyword, argument.keywordRange);
}

void Arguments::checkWord(size_t index) {
  const Parameter &parameter = signature->parameters[index];
  Object &value = values[index];
  // Some words, such as `relu` and `sum`, are also the names of functions.
  if (const auto *function = value.get<const Builtin *>();
      function && llvm::is_contained(parameter.words, (*function)->name()))
    value = (*function)->name();
  const StringRef *word = value.get<StringRef>();
  if (!word || parameter.words.empty() || llvm::is_contained(parameter.words, *word))
    return;
  SpellingCorrector corrector(*word);
  for (StringRef allowed : parameter.words)
    corrector.consider(allowed);
  throw Failure{.id = Diag::InvalidArgument,
                .message = fmt::format("`{}` cannot be \"{}\"", parameter.name, *word),
                .correction = corrector.best().empty() ? "" : '"' + corrector.best() + '"',
                .hint = fmt::format("it takes {}", alternatives(parameter.words)),
                .range = ranges[index]};
}

Arguments::Arguments(const Signature &signature, ArrayRef<Argument> given, Builder &builder)
    : signature(&signature), builder(&builder), passed(given), values(signature.parameters.size()),
      ranges(signature.parameters.size()) {
  const std::vector<Parameter> &parameters = signature.parameters;
  SmallVector<bool, 16> isGiven(parameters.size());
  std::vector<Object> extra;
  size_t positionals = 0;
  for (const Argument &argument : given) {
    size_t index = place(argument, positionals);
    if (parameters[index].isVariadic && argument.keyword.empty()) {
      extra.push_back(argument.value);
      ranges[index] = (ranges[index] ? ranges[index] : argument.range).through(argument.range);
      continue;
    }
    if (std::exchange(isGiven[index], true))
      throw Failure{.id = Diag::UnknownArgument,
                    .message = fmt::format("`{}` is given twice", parameters[index].name),
                    .range = argument.keywordRange};
    values[index] = argument.value;
    ranges[index] = argument.range;
    checkWord(index);
  }
  for (auto [index, parameter] : llvm::enumerate(parameters)) {
    if (isGiven[index])
      continue;
    if (parameter.isVariadic) {
      // `f(1, 2)` and `f((1, 2))` are the same call.
      bool isPacked = extra.size() == 1 && (extra[0].shared<Sequence>() || extra[0].is<Unknown>());
      values[index] = isPacked ? extra[0] : Object::tuple(extra);
    } else if (parameter.fallback && (!parameter.isInferable() || positionals == 0)) {
      values[index] = *parameter.fallback;
    } else {
      Failure failure{Diag::MissingArgument,
                      fmt::format("`{}` needs the argument `{}`", signature.name, parameter.name)};
      failure.hint = fmt::format("it is declared as `{}`", signature.text);
      if (parameter.isInferable() || (positionals > 0 && parameters[0].isInferable())) {
        bool isFirst = !parameter.isInferable();
        failure.hint = fmt::format("write `_` to have `{}` inferred",
                                   isFirst ? parameters[0].name : parameter.name);
        failure.range = isFirst ? ranges[0].atBegin() : ranges[positionals - 1].atEnd();
        failure.correction = isFirst ? "_, " : ", _";
      }
      throw failure;
    }
  }
}

size_t Arguments::indexOf(StringRef name) const {
  std::optional<size_t> index = signature->find(name);
  assert(index && "a built-in reads a parameter that its signature lacks");
  return index.value_or(0);
}

SourceRange Arguments::rangeOf(StringRef name) const {
  return takes(name) ? ranges[indexOf(name)] : SourceRange();
}

void Arguments::drop(StringRef name) {
  for (const Argument &argument : passed)
    if (argument.range && argument.range == rangeOf(name))
      argument.value = None();
  set(name, None());
}

bool Arguments::hasUnknown() const {
  return llvm::any_of(values, [](const Object &value) { return value.hasUnknown(); });
}

void Arguments::reject(StringRef name, std::string message, Diag id) const {
  throw Failure{.id = id, .message = std::move(message), .range = rangeOf(name)};
}

/// Converts the argument. The parameter's description is built only if that fails.
template <typename Read> decltype(auto) Arguments::read(StringRef name, Read convert) const {
  const Object &value = (*this)[name];
  try {
    return convert(value, "");
  } catch (Failure &failure) {
    if (StringRef(failure.message).starts_with(" must"))
      failure.message = fmt::format("`{}` of `{}`{}", name, signature->name, failure.message);
    failure.range = rangeOf(name);
    throw;
  }
}

const Tensor &Arguments::tensor(StringRef name) const {
  return read(name, std::mem_fn(&Object::tensor));
}

Tensor Arguments::optionalTensor(StringRef name) const {
  return has(name) ? tensor(name) : Tensor();
}

SmallVector<Tensor> Arguments::tensors(StringRef name) const {
  return read(name, [](const Object &value, StringRef what) {
    const Sequence *sequence = value.shared<Sequence>();
    if (!sequence || sequence->items.empty() ||
        !llvm::all_of(sequence->items, [](const Object &item) { return item.is<Tensor>(); }))
      value.reject(what, "a list of one or more tensors");
    SmallVector<Tensor> all;
    for (const Object &item : sequence->items)
      all.push_back(item.tensor(what));
    return all;
  });
}

Size Arguments::size(StringRef name) const { return read(name, std::mem_fn(&Object::size)); }

Size Arguments::positive(StringRef name) const {
  Size value = size(name);
  if (value < 1)
    reject(name, fmt::format("`{}` must be positive, not {}", name, value));
  return value;
}

double Arguments::real(StringRef name) const { return read(name, std::mem_fn(&Object::real)); }

double Arguments::probability(StringRef name) const {
  double value = real(name);
  if (!(value >= 0 && value <= 1))
    reject(name, fmt::format("`{}` must be between 0 and 1, not {}", name, value));
  return value;
}

bool Arguments::flag(StringRef name) const {
  return has(name) && read(name, [](const Object &value, StringRef what) {
           if (!value.isInteger())
             value.reject(what, "`True` or `False`");
           return value.truth();
         });
}

StringRef Arguments::string(StringRef name) const {
  return read(name, std::mem_fn(&Object::string));
}

std::optional<DType> Arguments::dtype(StringRef name) const {
  if (!has(name))
    return std::nullopt;
  return read(name, [](const Object &value, StringRef what) {
    if (!value.is<DType>())
      value.reject(what, "a dtype");
    return *value.get<DType>();
  });
}

Shape Arguments::sizes(StringRef name) const {
  return read(name, [](const Object &value, StringRef what) {
    const Sequence *sequence = value.shared<Sequence>();
    Shape all;
    for (const Object &item : sequence ? ArrayRef(sequence->items) : ArrayRef(value))
      all.push_back(item.size(what));
    return all;
  });
}

Shape Arguments::sizes(StringRef name, size_t count, int64_t least) const {
  Shape all = sizes(name);
  if (all.size() == 1)
    all.resize(count, all[0]);
  if (all.size() != count)
    reject(name, fmt::format("`{}` of `{}` takes {}, not {}", name, signature->name,
                             counted(static_cast<int64_t>(count), "size"), all.size()));
  for (Size size : all)
    if (size < least)
      reject(name, fmt::format("`{}` must be at least {}, not {}", name, least, size));
  return all;
}

int Arguments::axis(StringRef name, const Tensor &tensor) const {
  return read(name, [&](const Object &value, StringRef what) {
    return tensor.axis(value.size(what).pin());
  });
}

SmallVector<int> Arguments::axes(StringRef name, const Tensor &tensor) const {
  SmallVector<int> all;
  for (Size index : has(name) ? sizes(name) : Shape()) {
    int axis = read(name, [&](const Object &, StringRef) { return tensor.axis(index.pin()); });
    if (llvm::is_contained(all, axis))
      reject(name, fmt::format("axis {} is named twice", axis));
    all.push_back(axis);
  }
  if (all.empty() || tensor.rank() == 0) {
    all.clear();
    for (int axis = 0; axis < tensor.rank(); ++axis)
      all.push_back(axis);
  }
  return all;
}

std::string Arguments::str() const {
  SmallVector<std::string> given;
  for (auto [parameter, value, range] : llvm::zip(signature->parameters, values, ranges))
    if (range)
      given.push_back(
          fmt::format("{}={}", parameter.name, value.shared<Record>() ? "..." : value.repr()));
  return fmt::format("{}({})", signature->name, joinMapped(given, std::identity()));
}

} // namespace willfit
