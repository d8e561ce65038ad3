// Each instance's `__init__` is first written with its own numbers, as a template with a hole for
// each. Instances of a model whose templates match share a class. A hole that is the same in all
// of them stays a number; one that varies becomes a parameter, named after the hyperparameter that
// it follows where there is one. Parts are settled before what contains them, since a class's
// parameters are holes in its users' templates.
#include "Export/Classes.h"

#include "Support/Text.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/StringExtras.h>

namespace willfit::exporter {
namespace {

constexpr char HoleMark = '\1';

struct Hole {
  std::string name;
  std::string value;
  bool operator==(const Hole &other) const { return value == other.value; }
};

struct Template {
  std::string skeleton;
  std::vector<Hole> holes = {};

  bool operator==(const Template &) const = default;
  Template &operator<<(StringRef text) {
    skeleton += text;
    return *this;
  }
  Template &operator<<(const Template &other) {
    llvm::append_range(holes, other.holes);
    return *this << other.skeleton;
  }
  Template &hole(std::string name, std::string value) {
    holes.push_back({std::move(name), std::move(value)});
    skeleton += HoleMark;
    return *this;
  }
  std::string fill(function_ref<std::string(size_t)> valueOf) const {
    std::string text;
    size_t next = 0;
    for (char c : skeleton)
      text += c == HoleMark ? valueOf(next++) : std::string(1, c);
    return text;
  }
  std::string filled() const {
    return fill([&](size_t index) { return holes[index].value; });
  }
};

/// The members whose names share a start: `block.0`, `block.1`, ...
struct Members {
  std::optional<Template> leaf;
  llvm::MapVector<std::string, std::unique_ptr<Members>, std::map<std::string, unsigned>> parts;

  void add(StringRef name, Template value) {
    Members *node = this;
    for (StringRef part : llvm::split(name, '.')) {
      std::unique_ptr<Members> &next = node->parts[part.str()];
      node = (next = next ? std::move(next) : std::make_unique<Members>()).get();
    }
    node->leaf = std::move(value);
  }

  /// `family` is `Module` or `Parameter`.
  Template build(StringRef family, const std::string &name) const {
    if (leaf)
      return *leaf;
    Template result;
    std::vector<Template> items;
    for (const auto &[key, part] : parts) {
      size_t index = 0;
      if (StringRef(key).getAsInteger(10, index) || index > parts.size() + UINT16_MAX) {
        result << "nn." << family << "Dict({";
        for (const auto &[each, value] : parts)
          result << (each == parts.front().first ? "" : ", ") << quoted(each) << ": "
                 << value->build(family, name);
        return result << "})";
      }
      items.resize(std::max(items.size(), index + 1), {"None"});
      items[index] = part->build(family, name);
    }
    result << "nn." << family << "List(";
    if (items.size() > 1 && llvm::all_equal(items))
      return (result << items[0] << " for _ in range(")
                 .hole(name + "_count", std::to_string(items.size()))
             << "))";
    for (const Template &item : items)
      result << (&item == items.data() ? "[" : ", ") << item;
    return result << "])";
  }
};

class ClassWriter {
public:
  ClassWriter(const Workspace &workspace, Specialization &run, Needs &needs)
      : workspace(workspace), run(run), needs(needs) {}
  Classes write();

private:
  struct Draft {
    const Instance *instance;
    Template body;
    std::string forward;
  };

  size_t collect(const Instance &layer);
  Template construct(const Instance &layer);
  Template constructBuiltin(const Instance &layer);
  Template constructSequential(const Instance &layer);
  void addWeights(const Instance &model, Template &body);
  Draft draft(const Instance &model);
  void settle(ArrayRef<Draft> group);
  std::string refer(const Object &leaf, const Instance &scope) const;
  bool isOwn(const Object &value, const Instance &scope) const;
  const Instance *ownerOf(const Tensor &weight) const;
  void link(const Instance &layer, const std::string &access, const Object &value);

  const Workspace &workspace;
  Specialization &run;
  Needs &needs;
  std::map<size_t, std::vector<const Instance *>> modelsByHeight;
  std::map<const Function *, std::vector<const Instance *>> siblings;
  std::map<const Instance *, Template> modelCalls;
  llvm::DenseMap<const TensorState *, std::pair<const Instance *, StringRef>> weightOwners;
  llvm::StringMap<int> classCounts;
  /// What is shared across sub-models is wired up by the root, once all of it exists.
  std::set<std::string> links;
  std::string text;
};

size_t ClassWriter::collect(const Instance &layer) {
  size_t height = 0;
  for (const Instance *child : layer.children)
    height = std::max(height, collect(*child) + 1);
  for (const auto &[name, tensor] : layer.weights) {
    auto isIt = [&, &held = tensor](WeightId id) {
      const Weight &weight = run.module.weights[id];
      return weight.owner == layer.id && run.module.forward.values[weight.value].storage ==
                                             run.module.forward.values[held->value].storage;
    };
    if (llvm::any_of(run.module.layers[layer.id].weights, isIt))
      weightOwners[tensor.operator->()] = {&layer, name};
  }
  if (layer.model) {
    modelsByHeight[height].push_back(&layer);
    siblings[layer.model].push_back(&layer);
  }
  return height;
}

const Instance *ClassWriter::ownerOf(const Tensor &weight) const {
  return weightOwners.lookup(weight.operator->()).first;
}

bool ClassWriter::isOwn(const Object &value, const Instance &scope) const {
  bool isOwn = true;
  value.forEachLeaf([&](const Object &leaf) {
    const Instance *owner = leaf.is<Tensor>() ? ownerOf(leaf.tensor("")) : leaf.instance();
    if (leaf.is<Tensor>() && !owner)
      throw Failure{.id = Diag::Unsupported,
                    .message = "a computed tensor that is passed as a hyperparameter cannot be "
                               "exported; pass it as an input",
                    .range = scope.range};
    isOwn &= !owner || isWithin(*owner, scope);
  });
  return isOwn;
}

std::string ClassWriter::refer(const Object &leaf, const Instance &scope) const {
  if (leaf.instance())
    return isWithin(*leaf.instance(), scope) ? reference(*leaf.instance(), scope) : "None";
  auto [owner, name] = weightOwners.lookup(leaf.tensor("").operator->());
  return reference(*owner, scope) + memberAccess(name);
}

void ClassWriter::link(const Instance &layer, const std::string &access, const Object &value) {
  if (isWithin(layer, *run.root))
    links.insert(reference(layer, *run.root) + access + " = " +
                 literal(value, [&](const Object &leaf) { return refer(leaf, *run.root); }));
}

Template ClassWriter::constructSequential(const Instance &layer) {
  const std::vector<Object> &stages = layer.hyperparameters["layers"].shared<Sequence>()->items;
  bool isNamed = llvm::any_of(layer.children, [](const Instance *child) {
    return !llvm::all_of(child->name, llvm::isDigit);
  });
  Template result{isNamed ? "nn.Sequential(OrderedDict([" : "nn.Sequential("};
  llvm::DenseSet<const Instance *> built;
  for (auto [index, stage] : llvm::enumerate(stages)) {
    const Instance *child = stage.instance();
    bool isFirstUse = child && child->parent == &layer && built.insert(child).second;
    result << (index == 0 ? "" : ", ")
           << (isNamed ? "(" + quoted(isFirstUse ? child->name : std::to_string(index)) + ", "
                       : "");
    if (isFirstUse) {
      result << construct(*child);
    } else if (child) {
      result << "nn.Identity()";
      link(layer, fmt::format("[{}]", index), stage);
    } else {
      needs.helpers.insert("Apply");
      result << "Apply(" << literal(stage) << ")";
    }
    result << (isNamed ? ")" : "");
  }
  return result << (isNamed ? "]))" : ")");
}

/// PyTorch takes "same" only for a convolution with no stride.
bool needsPaddingHelper(const Instance &layer) {
  const Arguments &own = layer.hyperparameters;
  if (!own.has("padding") || !own["padding"].is<StringRef>())
    return false;
  return !layer.typeName().starts_with("Conv") || own.takes("output_padding") ||
         product(own.sizes("stride")).value() != 1;
}

Template ClassWriter::constructBuiltin(const Instance &layer) {
  const Arguments &own = layer.hyperparameters;
  if (layer.typeName() == "Sequential")
    return constructSequential(layer);
  if (llvm::any_of(own.values, std::mem_fn(&Object::is<Inferred>)) ||
      layer.typeName() == "Identity")
    return {"nn.Identity()"};
  bool isOurs = layer.typeName() == "CausalLMLoss";
  if (isOurs)
    needs.helpers.insert("CausalLMLoss");
  Template result{(isOurs ? "" : "nn.") + layer.typeName().str() + "("};
  bool isPadded = needsPaddingHelper(layer);
  std::string prefix = StringRef(layer.name).split('.').first.str();
  prefix = prefix.empty() || !llvm::isAlpha(prefix[0]) ? layer.typeName().lower() : prefix;
  StringRef separator = "";
  for (auto [parameter, value] : llvm::zip(own.signature->parameters, own.values)) {
    bool isPositional = !parameter.fallback || parameter.isInferable();
    bool isDefault =
        !isPositional && literal(value) == literal(*parameter.fallback) && !value.instance();
    if (isDefault || parameter.name == "data_format" || parameter.name == "device" ||
        (isPadded && parameter.name == "padding") ||
        (parameter.name == "mode" && layer.typeName().starts_with("Upsampling")))
      continue;
    result << std::exchange(separator, ", ") << (isPositional ? "" : parameter.name.str() + "=");
    if (const Instance *given = value.instance()) {
      // A stack's pattern may still have a `_`; its first copy has not.
      const Instance *copy = given->isPattern ? layer.findChild("layers.0") : nullptr;
      result << construct(copy ? *copy : *given);
    } else {
      result.hole(prefix + "_" + parameter.name.str(), literal(value));
    }
  }
  result << ")";
  if (isPadded && own.string("padding") == "same") {
    needs.helpers.insert("same_padding");
    result = Template{"same_padding("} << result << ")";
  }
  if (isChannelsLast(layer) && layer.kind->channelAxis != -1) {
    needs.helpers.insert("channels_last");
    result = Template{"channels_last("} << result << fmt::format(", {})", layer.kind->channelAxis);
  }
  for (const auto &[name, tensor] : layer.weights)
    if (ownerOf(tensor) && ownerOf(tensor) != &layer)
      link(layer, memberAccess(name), tensor);
  return result;
}

Template ClassWriter::construct(const Instance &layer) {
  Template result = layer.kind ? constructBuiltin(layer) : modelCalls[&layer];
  if (layer.dtype && (!layer.parent || layer.parent->dtype != layer.dtype))
    result << ".to(" << dtypeName(*layer.dtype) << ")";
  if (layer.requiresGrad == false && !run.evaluator.settings.runsStep &&
      (!layer.parent || layer.parent->requiresGrad != false))
    result << ".requires_grad_(False)";
  return result;
}

void ClassWriter::addWeights(const Instance &model, Template &body) {
  Members parameters;
  for (const auto &[name, tensor] : model.weights) {
    bool isBuffer = tensor.builder().storageOf(tensor).role == Role::Buffer;
    std::string flat = name.str();
    llvm::replace(flat, '.', '_');
    Template value{isBuffer || info(tensor.dtype()).bits < 16 || !isInexact(tensor.dtype())
                       ? "torch.zeros("
                       : "0.02 * torch.randn("};
    value.hole(flat + "_shape", shapeLiteral(tensor.shape()))
        << (tensor.dtype() == DType::F32 ? "" : ", dtype=" + dtypeName(tensor.dtype())) << ")";
    if (isBuffer)
      body << "self.register_buffer(" << quoted(attributeName(flat)) << ", " << value << ")\n";
    else
      parameters.add(name, Template{"nn.Parameter("}
                               << value
                               << (isInexact(tensor.dtype()) ? ")" : ", requires_grad=False)"));
  }
  for (const auto &[name, group] : parameters.parts)
    body << "self" << memberAccess(name) << " = " << group->build("Parameter", name) << "\n";
}

ClassWriter::Draft ClassWriter::draft(const Instance &model) {
  const Unit &unit = *llvm::find_if(workspace.allUnits(), [&](const Unit &each) {
    return each.syntax->source == model.model->file;
  });
  Forward forward = writeForward(model, siblings[model.model], unit, run, needs);
  Template body;
  addWeights(model, body);
  Members layers;
  for (const Instance *child : model.children)
    layers.add(child->name, construct(*child));
  for (const auto &[name, group] : layers.parts)
    body << "self" << memberAccess(name) << " = " << group->build("Module", name) << "\n";
  for (const auto &[name, value] : forward.attributes) {
    bool refers = false;
    std::string written =
        isOwn(value, model)
            ? literal(value, [&](const Object &leaf) { return refers = true, refer(leaf, model); })
            : "";
    if (written.empty())
      link(model, "." + name, value);
    else if (refers)
      body << "self." << name << " = " << written << "\n";
    else
      (body << "self." << name << " = ").hole(name, written) << "\n";
  }
  if (&model == run.root)
    for (const std::string &line : links)
      body << line << "\n";
  return {&model, std::move(body), std::move(forward.text)};
}

/// `multiple`, if each value is that many times its counterpart in `base`.
std::optional<int64_t> commonMultiple(ArrayRef<std::string> values, ArrayRef<std::string> base) {
  std::optional<int64_t> multiple = values == base ? std::optional<int64_t>(1) : std::nullopt;
  for (size_t index = 0; index < values.size() && values != base; ++index) {
    int64_t value = 0;
    int64_t unit = 0;
    if (StringRef(values[index]).getAsInteger(10, value) ||
        StringRef(base[index]).getAsInteger(10, unit) || unit <= 0 || value % unit != 0 ||
        multiple.value_or(value / unit) != value / unit)
      return std::nullopt;
    multiple = value / unit;
  }
  return multiple;
}

void ClassWriter::settle(ArrayRef<Draft> group) {
  using Values = std::vector<std::string>;
  const Draft &first = group.front();
  auto across = [&](function_ref<std::string(const Draft &)> read) {
    return Values(llvm::map_iterator(group.begin(), read), llvm::map_iterator(group.end(), read));
  };
  struct Candidate {
    std::string name;
    Values values;
    bool isUsed = false;
  };
  SmallVector<Candidate, 0> candidates;
  for (const Formal &formal : first.instance->model->hyperparameters)
    candidates.push_back({variableName(formal.name), across([&](const Draft &each) {
                            return literal(each.instance->members.lookup(formal.name));
                          })});
  std::string body = first.body.fill([&](size_t index) {
    Values values = across([&](const Draft &each) { return each.body.holes[index].value; });
    if (llvm::all_equal(values))
      return values.front();
    for (Candidate &candidate : candidates)
      if (std::optional<int64_t> multiple = commonMultiple(values, candidate.values)) {
        candidate.isUsed = true;
        return multiple == 1 ? candidate.name : fmt::format("{} * {}", *multiple, candidate.name);
      }
    std::string name = variableName(first.body.holes[index].name);
    while (llvm::any_of(candidates, [&](const Candidate &other) { return other.name == name; }))
      name += "_";
    return candidates.emplace_back(Candidate{name, values, true}).name;
  });
  llvm::erase_if(candidates, [](const Candidate &candidate) { return !candidate.isUsed; });

  std::string name = variableName(first.instance->typeName());
  if (int count = ++classCounts[name]; count > 1)
    name += fmt::format("_{}", count);
  std::string parameters = "self";
  for (const Candidate &candidate : candidates)
    parameters +=
        fmt::format(", {}: {}", candidate.name,
                    llvm::all_of(candidate.values,
                                 [](StringRef value) { return llvm::all_of(value, llvm::isDigit); })
                        ? "int"
                        : "Any");
  text += fmt::format("\n\nclass {}(nn.Module):\n", name);
  if (!body.empty()) {
    text += wrapped(fmt::format("def __init__({}) -> None:", parameters), 4) +
            wrapped("super().__init__()", 8);
    for (StringRef line : llvm::split(StringRef(body).rtrim(), '\n'))
      text += wrapped(line, 8);
    text += "\n";
  }
  text += first.forward;
  for (auto [index, each] : llvm::enumerate(group)) {
    Template &call = modelCalls[each.instance] << name << "(";
    for (const Candidate &candidate : candidates)
      (call << (&candidate == candidates.data() ? "" : ", ") << candidate.name << "=")
          .hole(candidate.name, candidate.values[index]);
    call << ")";
  }
}

Classes ClassWriter::write() {
  std::vector<const Instance *> tops;
  for (const AppliedLoss &loss : run.losses)
    if (loss.layer && !llvm::is_contained(tops, loss.layer))
      tops.push_back(loss.layer);
  tops.push_back(run.root);
  for (const Instance *top : tops)
    collect(*top);
  for (const auto &[height, models] : modelsByHeight) {
    llvm::MapVector<std::string, std::vector<Draft>, std::map<std::string, unsigned>> groups;
    for (const Instance *model : models) {
      Draft made = draft(*model);
      groups[model->typeName().str() + made.body.skeleton + made.forward].push_back(
          std::move(made));
    }
    for (const auto &[key, group] : groups)
      settle(group);
  }
  Classes classes{text, {}};
  for (const Instance *top : tops)
    classes.constructors[top] = construct(*top).filled();
  return classes;
}

} // namespace

Classes writeClasses(const Workspace &workspace, Specialization &run, Needs &needs) {
  return ClassWriter(workspace, run, needs).write();
}

} // namespace willfit::exporter
