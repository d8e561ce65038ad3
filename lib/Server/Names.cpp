#include "Server/Names.h"

#include "Ops/Core/Registry.h"

namespace willfit::server {

using ast::ExprKind;

class Names::Indexer {
public:
  Indexer(Names &names, const Workspace &workspace, function_ref<LayerType(SourceRange)> typeAt)
      : names(names), workspace(workspace), typeAt(typeAt) {}

  void run() {
    const Program &program = workspace.program;
    for (const Function &each : program.functions)
      declare(each);
    for (const Function &each : program.functions) {
      function = &each;
      types.assign(each.registers.size(), {});
      instances.assign(each.registers.size(), {});
      forEachInstruction(each, [this](const Instruction &instruction) { resolve(instruction); });
    }
    for (const Scenario &scenario : program.scenarios) {
      mention(scenario.range, &add({scenario.name, NameKind::Scenario, {scenario.range}}), nullptr);
      for (const SettingSource &setting : scenario.settings)
        if (const Function *dim = program.findDim(setting.name))
          mention(setting.nameRange, globals[dim], nullptr);
    }
  }

private:
  using Visit = function_ref<void(const Instruction &)>;

  static void forEachInstruction(const Region &region, Visit visit) {
    for (const Instruction &instruction : region) {
      visit(instruction);
      for (const Region &inner : instruction.regions)
        forEachInstruction(inner, visit);
    }
  }

  static void forEachInstruction(const Function &owner, Visit visit) {
    for (const Formal &formal : llvm::concat<const Formal>(owner.hyperparameters, owner.inputs)) {
      forEachInstruction(formal.type, visit);
      forEachInstruction(formal.fallback, visit);
    }
    forEachInstruction(owner.body, visit);
  }

  Entity &add(Entity entity) { return names.entities.emplace_back(std::move(entity)); }

  void mention(SourceRange range, const Entity *entity, const Function *scope) {
    names.mentions.push_back({range, entity, scope});
  }

  /// Lowering also makes loads and stores that nobody wrote.
  bool isWritten(const Instruction &instruction) const {
    return !instruction.text.empty() && instruction.text != "_" &&
           workspace.sources.text(instruction.range) == instruction.text;
  }

  void declareGlobal(const Function &owner) {
    const Function *first =
        owner.kind == Function::Kind::Dim ? workspace.program.findDim(owner.name) : &owner;
    NameKind kind = owner.kind == Function::Kind::Model   ? NameKind::Model
                    : owner.kind == Function::Kind::Const ? NameKind::Const
                                                          : NameKind::Dim;
    Entity *entity = first == &owner ? &add({owner.name, kind, {}, &owner}) : globals[first];
    globals[&owner] = entity;
    entity->declarations.push_back(owner.range);
    mention(owner.range, entity, &owner);
  }

  void declare(const Function &owner) {
    if (owner.kind != Function::Kind::Setting)
      declareGlobal(owner);
    auto local = [&](uint32_t slot, StringRef name, NameKind kind, SourceRange range) {
      Entity *&entity = names.locals[{&owner, slot}];
      if (!entity)
        entity = &add({name, kind, {range}, &owner});
      mention(range, entity, &owner);
    };
    for (const Formal &formal : owner.hyperparameters)
      local(formal.slot, formal.name, NameKind::Hyperparameter, formal.range);
    for (const Formal &formal : owner.inputs)
      local(formal.slot, formal.name, NameKind::Input, formal.range);
    Opcode last = Opcode::Unknown;
    forEachInstruction(owner, [&](const Instruction &instruction) {
      // A broken line is taken to bind the words that begin it, its keyword among them.
      bool isGuess = last == Opcode::Unknown && owner.hasSyntaxErrors;
      if (instruction.opcode == Opcode::Store && isWritten(instruction) &&
          (!isGuess || names.locals.contains({&owner, instruction.index}) ||
           !llvm::is_contained({"input", "output", "layer", "param", "buffer"}, instruction.text)))
        local(instruction.index, instruction.text,
              last == Opcode::Layer                             ? NameKind::Layer
              : last == Opcode::Param || last == Opcode::Buffer ? NameKind::Weight
                                                                : NameKind::Variable,
              instruction.range);
      last = instruction.opcode;
    });
  }

  void mentionMember(const Function *model, StringRef name, SourceRange range,
                     ArrayRef<NameKind> kinds) {
    const Entity *member = model ? names.findLocal(*model, name) : nullptr;
    if (member && llvm::is_contained(kinds, member->kind))
      mention(range, member, nullptr);
  }

  LayerType instanceIn(Register source) const {
    return instances[source.index] ? instances[source.index] : typeAt(function->registers[source]);
  }

  void resolveCall(const Instruction &call) {
    Register callee = call.operands[call.opcode == Opcode::Pipe];
    LayerType type = types[callee.index];
    if (call.opcode == Opcode::Call)
      instances[call.result.index] = type;
    if (!call.syntax || !call.syntax->is(ExprKind::Call))
      return;
    for (const ast::Expr *argument : call.syntax->operands)
      if (argument->is(ExprKind::Keyword))
        mentionMember(type ? type.model : instanceIn(callee).model, argument->text, argument->focus,
                      type ? NameKind::Hyperparameter : NameKind::Input);
  }

  /// A word of a selector names a model, or a layer if only one has that name.
  void resolveSelector(SourceRange range) {
    StringRef text = workspace.sources.text(range);
    for (size_t begin = 0; begin < text.size();) {
      StringRef word = text.slice(begin, text.find_first_of("\"'., ", begin));
      SmallVector<const Entity *> named;
      for (const Entity &entity : names.entities)
        if (entity.name == word &&
            llvm::is_contained({NameKind::Model, NameKind::Layer, NameKind::Weight}, entity.kind))
          named.push_back(&entity);
      auto at = static_cast<uint32_t>(range.begin + begin);
      if (named.size() == 1)
        mention({at, static_cast<uint32_t>(at + word.size())}, named.front(), nullptr);
      begin += word.size() + 1;
    }
  }

  void resolve(const Instruction &instruction) {
    bool takesSelectors =
        function->kind == Function::Kind::Setting &&
        llvm::is_contained({"freeze", "upcast", "checkpoint", "offload"}, function->name);
    auto slot = names.locals.find({function, instruction.index});
    Entity *variable = slot == names.locals.end() ? nullptr : slot->second;
    switch (instruction.opcode) {
    case Opcode::Global:
      mention(instruction.range, globals[instruction.global], function);
      if (instruction.global->kind == Function::Kind::Model)
        types[instruction.result.index].model = instruction.global;
      break;
    case Opcode::Builtin:
      if (isWritten(instruction))
        mention(instruction.range, nullptr, function);
      types[instruction.result.index].kind = Registry::get().findLayer(instruction.text);
      break;
    case Opcode::Load:
    case Opcode::Delete:
      if (variable && isWritten(instruction))
        mention(instruction.range, variable, function);
      if (variable && instruction.result)
        instances[instruction.result.index] = variable->holds;
      break;
    case Opcode::Store:
      if (variable && !variable->holds)
        variable->holds = instanceIn(instruction.operands[0]);
      break;
    case Opcode::Layer:
      instances[instruction.result.index] = instanceIn(instruction.operands[0]);
      break;
    case Opcode::Call:
    case Opcode::Pipe:
      resolveCall(instruction);
      break;
    case Opcode::Attribute:
      if (instruction.syntax->is(ExprKind::Attribute))
        mentionMember(instanceIn(instruction.operands[0]).model, instruction.text,
                      instruction.syntax->focus,
                      {NameKind::Hyperparameter, NameKind::Layer, NameKind::Weight});
      break;
    case Opcode::Word:
      if (takesSelectors)
        resolveSelector(instruction.range);
      else
        mention(instruction.range, nullptr, function);
      break;
    case Opcode::Literal:
      if (takesSelectors && instruction.syntax->is(ExprKind::String))
        resolveSelector(instruction.range);
      break;
    default:
      break;
    }
  }

  Names &names;
  const Workspace &workspace;
  function_ref<LayerType(SourceRange)> typeAt;
  std::map<const Function *, Entity *> globals;
  const Function *function = nullptr;
  /// For each register of `function`: the type of layer that it names, or that it holds one of.
  std::vector<LayerType> types;
  std::vector<LayerType> instances;
};

Names::Names(const Workspace &workspace, function_ref<LayerType(SourceRange)> typeAt) {
  Indexer(*this, workspace, typeAt).run();
  llvm::stable_sort(
      mentions, [](const Mention &a, const Mention &b) { return a.range.begin < b.range.begin; });
  mentions.erase(
      llvm::unique(mentions, [](const Mention &a, const Mention &b) { return a.range == b.range; }),
      mentions.end());
}

const Mention *Names::at(uint32_t offset) const {
  auto next = llvm::partition_point(
      mentions, [&](const Mention &mention) { return mention.range.begin <= offset; });
  return next != mentions.begin() && offset <= next[-1].range.end ? &next[-1] : nullptr;
}

const Entity *Names::findLocal(const Function &function, StringRef name) const {
  for (auto each = locals.lower_bound({&function, 0});
       each != locals.end() && each->first.first == &function; ++each)
    if (each->second->name == name)
      return each->second;
  return nullptr;
}

} // namespace willfit::server
