// Megatron's scheme, found from the data flow and not from names.
//
// Splitting a weight by columns splits its product's features, and they stay split through
// elementwise operators, through a view as heads, and through attention, until a second weight,
// split by rows, sums them again:
//
//     x -> q, k, v (columns) -> attention -> o (rows)        x -> up (columns) -> gelu -> down
//     (rows)
//
// So every product of a whole tensor with a weight opens a region, regions that meet are joined,
// and a product with a weight closes one. A region is split if it is closed, and if nothing in it
// needs all the features: a norm, a softmax or a top-k over them, a sum with a whole tensor, or the
// model's output. That leaves routers and low-rank down-projections whole, as real systems do. The
// token embedding, and a head as wide as it, are split by vocabulary. One walk, linear in the
// graph.
//
// Where a region has fewer key and value heads than there are GPUs, each GPU keeps a copy of one,
// as in vLLM. So the walk also follows which strand of its region each tensor belongs to.
//
// Inside a model that says it is `separable`, features stay split through any operator.
#include "Parallel/SplitTensors.h"

#include "IR/Structure.h"
#include "Parallel/Context.h"
#include "Support/Text.h"

#include <llvm/ADT/IntEqClasses.h>

#include <numeric>

namespace willfit {
namespace {

struct Divided {
  int64_t count;
  StringRef what;
  const Operation *at;
};

struct SplitRegion {
  bool isClosed = false;
  bool isBroken = false;
  bool isVocabulary = false;
  /// What the number of GPUs must divide.
  SmallVector<Divided, 2> divided = {};
};

constexpr unsigned Whole = 0;

/// The tensors that follow from one product, or from one view of its features as heads.
struct Strand {
  /// 0 for a product's plain features.
  int64_t heads = 0;
  int64_t features = 0;
  /// What its features are viewed as: several strands, if the projections are packed in one.
  SmallVector<unsigned, 1> views = {};
};

struct Flow {
  unsigned region = Whole;
  unsigned strand = 0;
  /// The features have been viewed as heads; until then they are the last axis.
  bool hasHeads = false;
};

struct Facts {
  /// The weight that it is, or is a copy of.
  const Weight *weight = nullptr;
  /// It follows from the activations, unlike a mask, a table of angles or dropout's noise.
  bool isData = false;
  bool isNoise = false;
  unsigned region = Whole;
  unsigned strand = 0;
};

class Splitter {
public:
  Splitter(Module &module, const ParallelSettings &parallel, Diagnostics &diagnostics)
      : module(module), graph(module.forward), parallel(parallel), diagnostics(diagnostics),
        head(findHead(module)), flows(graph.values.size()), facts(graph.storages.size()) {
    for (const Weight &weight : module.weights)
      factsOf(weight.value).weight = weight.isBuffer ? nullptr : &weight;
    for (auto [storage, known] : llvm::zip(graph.storages, facts))
      known.isData =
          storage.role == Role::Input && isInexact(graph.typeOf(storage.firstValue).dtype);
  }

  void run() {
    for (Operation &operation : graph.operations)
      if (!operation.results.empty())
        visit(operation);
    for (ValueId output : module.outputs)
      if (SplitRegion &region = regionOf(flows[output].region); !region.isVocabulary)
        region.isBroken = true;
    apply();
  }

private:
  Facts &factsOf(ValueId value) { return facts[graph.values[value].storage]; }
  SplitRegion &regionOf(unsigned id) { return regions[classes.findLeader(id)]; }
  bool isSplit(unsigned id) {
    return id != Whole && regionOf(id).isClosed && !regionOf(id).isBroken;
  }
  bool isInRegion(ValueId value) {
    return value && flows[value].region != Whole && !regionOf(flows[value].region).isBroken;
  }
  Size lastAxis(ValueId value) const {
    return graph.typeOf(value).rank() == 0 ? 1 : graph.typeOf(value).shape.back();
  }

  unsigned open(SplitRegion region) {
    regions.push_back(std::move(region));
    classes.grow(static_cast<unsigned>(regions.size()));
    return static_cast<unsigned>(regions.size() - 1);
  }

  void join(unsigned a, unsigned b) {
    if (classes.findLeader(a) == classes.findLeader(b))
      return;
    SplitRegion merged = regionOf(a);
    merged.isClosed |= regionOf(b).isClosed;
    merged.divided.append(regionOf(b).divided);
    regions[classes.join(a, b)] = std::move(merged);
  }

  void put(ValueId value, Flow flow) {
    flows[value] = flow;
    Facts &known = factsOf(value);
    Facts &owner = known.weight ? factsOf(known.weight->value) : known;
    owner.region = flow.region;
    // A view changes nothing about how its storage is divided.
    owner.strand = owner.strand ? owner.strand : flow.strand;
  }

  unsigned addStrand(Strand strand) {
    strands.push_back(std::move(strand));
    return static_cast<unsigned>(strands.size() - 1);
  }

  /// Into how many different parts the GPUs divide a strand's tensors. Rounded down, for packed
  /// projections of which only some are copied.
  int64_t partsOf(const Strand &strand) const {
    int64_t gpus = parallel.tensor;
    if (strand.heads > 0)
      return gpus % strand.heads == 0 ? strand.heads : gpus;
    int64_t whole = 0;
    int64_t own = 0;
    for (unsigned view : strand.views) {
      whole += strands[view].features;
      own += ceilDiv(Size(strands[view].features), partsOf(strands[view])).value();
    }
    bool isCopied =
        llvm::any_of(strand.views, [&](unsigned view) { return partsOf(strands[view]) < gpus; });
    return isCopied ? std::max<int64_t>(whole / own, 1) : gpus;
  }

  /// The weight that a matrix product multiplies by, if it does.
  ValueId weightOperand(const Operation &operation) {
    if (!operation.info.is(OpClass::Product))
      return {};
    for (ValueId value : operation.operands)
      if (value && factsOf(value).weight && graph.typeOf(factsOf(value).weight->value).rank() > 1 &&
          !(operation.info.has(trait::AddsFirst) && value == operation.operands.front()))
        return value;
    return {};
  }

  void visitProduct(Operation &operation, ValueId weight) {
    ValueId result = operation.results[0];
    // An adapter is too small to split, and its result takes the form of what it is added to.
    factsOf(result).isData = !factsOf(weight).weight->isAdapter;
    if (factsOf(weight).weight->isAdapter)
      return;
    const ValueId *split = llvm::find_if(operation.operands, [&](ValueId value) {
      return value != weight && isInRegion(value) && !factsOf(value).weight;
    });
    bool isRows = split != operation.operands.end();
    if (&operation == head)
      headWeight = factsOf(weight).weight;
    bool isHead = factsOf(weight).weight == headWeight && lastAxis(result).identical(vocabulary);
    // A weight that is used again, by another call or a decoding step, is split as it was.
    unsigned earlier = factsOf(factsOf(weight).weight->value).region;
    unsigned region = isRows ? flows[*split].region
                      : isHead
                          ? open({.isClosed = true, .isVocabulary = true})
                          : open({.divided = {{lastAxis(result).value(), "features", &operation}}});
    if (earlier != Whole && !isHead && !regionOf(earlier).isBroken)
      join(earlier, region);
    regionOf(region).isClosed |= isRows;
    Flow flow{region, isRows ? 0 : addStrand({})};
    put(weight, flow);
    products.push_back({&operation, region, isRows});
    if (isRows)
      return;
    put(result, flow);
    if (operation.info.has(trait::AddsFirst) && factsOf(operation.operands[0]).weight)
      put(operation.operands[0], flow);
  }

  static bool isAttention(const Operation &operation) {
    return operation.info.is(OpClass::Attention) || operation.info.is(OpClass::Product);
  }

  /// Whether the operator can run on a part of the features that are its operand's last axis.
  bool allowsSplit(const Operation &operation, ValueId operand) {
    if (operation.info.has(trait::Ranks))
      return false;
    if (flows[operand].hasHeads)
      return true;
    if (operation.info.has(trait::Permutes))
      return lastAxis(operation.results[0]).identical(lastAxis(operand));
    if (operation.info.is(OpClass::View) || operation.info.has(trait::WorksOnParts))
      return true;
    return lastAxis(operation.results[0]).identical(lastAxis(operand)) && !operation.info.cost &&
           !operation.info.is(OpClass::Normalization);
  }

  /// A rotation views a head's features as pairs, and merging those leaves the heads apart.
  static bool isWithinHead(const Strand &strand, int64_t features) {
    return strand.heads > 1 && features <= strand.features / strand.heads;
  }

  /// Notes the number of heads where a view makes them, and where one merges them again.
  bool hasHeadsAfter(const Operation &operation, Flow &flow) {
    if (!operation.info.has(trait::Reshapes))
      return flow.hasHeads;
    int64_t before = lastAxis(operation.operands[0]).value();
    const Shape &shape = graph.typeOf(operation.results[0]).shape;
    int64_t after = lastAxis(operation.results[0]).value();
    if (after >= before || after == 0 || before % after != 0 || shape.size() < 2)
      return flow.hasHeads && (after <= before || isWithinHead(strands[flow.strand], after));
    Size stated = shape.end()[-2];
    bool isStated =
        stated.isConstant() && stated.value() > 0 && before / after % stated.value() == 0;
    // Packed projections are first viewed as three, which are still plain features.
    if (!flow.hasHeads && before / after == 3 && isPacked(operation))
      return false;
    if (flow.hasHeads)
      return true;
    int64_t heads = isStated ? stated.value() : before / after;
    regionOf(flow.region).divided.push_back({heads, "heads", &operation});
    unsigned view = addStrand({heads, before});
    strands[std::exchange(flow.strand, view)].views.push_back(view);
    return true;
  }

  /// Key and value heads that are repeated for their queries divide as those do.
  unsigned strandAfter(const Operation &operation, unsigned strand) {
    int64_t heads = strands[strand].heads;
    if (heads == 0 || !operation.info.is(OpClass::View))
      return strand;
    // In bytes, since a complex number's parts are no repeats.
    int64_t before = graph.typeOf(operation.operands[0]).bytes().value();
    int64_t after = graph.typeOf(operation.results[0]).bytes().value();
    return before > 0 && after > before ? addStrand({heads * (after / before)}) : strand;
  }

  bool isPacked(const Operation &operation) const {
    return module.layers[module.calls[operation.call].layer].type == "MultiheadAttention" &&
           graph.typeOf(operation.results[0]).rank() == 4;
  }

  void visitLookup(const Operation &operation) {
    factsOf(operation.results[0]).isData = true;
    const Weight *table = factsOf(operation.operands[0]).weight;
    Size rows = graph.typeOf(operation.operands[0]).shape.front();
    if (table && !table->isAdapter && graph.storageOf(operation.operands[1]).role == Role::Input &&
        rows.value() >= std::max(vocabulary.value(), parallel.tensor)) {
      vocabulary = rows;
      put(operation.operands[0], {open({.isClosed = true, .isVocabulary = true})});
    }
  }

  /// The innermost layer around the operation that is `separable`, if there is one.
  const Layer *separableAround(const Operation &operation) const {
    for (LayerId id = operation.call ? module.calls[operation.call].layer : LayerId(); id;
         id = module.layers[id].parent)
      if (module.layers[id].separateGroups > 0)
        return &module.layers[id];
    return nullptr;
  }

  bool dividesGroups(const Layer &layer) const {
    return layer.separateGroups % parallel.tensor == 0;
  }

  void noteSeparable() {
    for (const Layer &layer : module.layers) {
      if (layer.separateGroups == 0)
        continue;
      std::string caveat =
          dividesGroups(layer)
              ? fmt::format("`{}` is split by its groups, as in Megatron. The `tp_plan` of "
                            "transformers keeps its activations whole.",
                            layer.type)
              : fmt::format("`{}` is whole on each GPU, since {} GPUs do not divide its {}.",
                            layer.type, parallel.tensor, counted(layer.separateGroups, "group"));
      module.addCaveat(caveat);
    }
  }

  void visit(Operation &operation) {
    if (operation.info.is(OpClass::Lookup))
      return visitLookup(operation);
    if (ValueId weight = weightOperand(operation))
      return visitProduct(operation, weight);
    const Layer *separable = separableAround(operation);
    // A buffer that held no data takes the form of what is written into it.
    bool fills = operation.effect == Effect::Overwrite && !factsOf(operation.operands[0]).isData;
    bool isData = false;
    Flow flow;
    for (ValueId value : operation.operands) {
      isData |= value && factsOf(value).isData && isInexact(graph.typeOf(value).dtype);
      if (!isInRegion(value) || factsOf(value).weight)
        continue;
      Flow given = flows[value];
      if (!regionOf(given.region).isVocabulary &&
          !(separable ? dividesGroups(*separable) : allowsSplit(operation, value))) {
        regionOf(given.region).isBroken = true;
        continue;
      }
      if (flow.region != Whole)
        join(flow.region, given.region);
      // The first operand leads: attention's result divides as its queries do.
      flow = {given.region, flow.region == Whole ? given.strand : flow.strand,
              flow.hasHeads || given.hasHeads};
    }
    for (ValueId result : operation.results) {
      factsOf(result).isData |= isData;
      factsOf(result).isNoise |= operation.info.has(trait::MakesNoise);
      if (operation.effect == Effect::Allocate && operation.operands.size() == 1 &&
          factsOf(operation.operands[0]).weight &&
          graph.typeOf(result).numel().identical(graph.typeOf(operation.operands[0]).numel()))
        factsOf(result).weight = factsOf(operation.operands[0]).weight;
    }
    if (flow.region == Whole)
      return;
    if (!separable && !fills)
      return spread(operation, flow);
    for (ValueId result : operation.results)
      put(result, flow);
  }

  /// Gives the region to the operation's results, and to the operands that match them.
  void spread(const Operation &operation, Flow flow) {
    ValueId first = operation.results[0];
    if (regionOf(flow.region).isVocabulary) {
      auto isVocabulary = [&](Size size) { return size.identical(vocabulary); };
      if (llvm::any_of(graph.typeOf(first).shape, isVocabulary))
        put(first, flow);
      return;
    }
    bool isElementwise = !isAttention(operation) && !operation.info.is(OpClass::Concatenation);
    for (ValueId value : isElementwise ? ArrayRef(operation.operands) : ArrayRef<ValueId>()) {
      if (!value || isInRegion(value))
        continue;
      bool isFullSize = graph.typeOf(value).numel().identical(graph.typeOf(first).numel());
      if (isFullSize && factsOf(value).isData && flows[value].region == Whole) {
        regionOf(flow.region).isBroken = true;
        return;
      }
      bool isBias =
          factsOf(value).weight && !flow.hasHeads && lastAxis(value).identical(lastAxis(first));
      if ((isFullSize && factsOf(value).isNoise) || isBias)
        put(value, flow);
    }
    flow.hasHeads = hasHeadsAfter(operation, flow);
    flow.strand = strandAfter(operation, flow.strand);
    for (ValueId result : operation.results)
      put(result, flow);
  }

  /// Whether they are key or value heads that the GPUs can share out by copying each alike.
  bool canCopy(const Divided &few, const SplitRegion &region) const {
    return few.what == "heads" && parallel.tensor % few.count == 0 &&
           llvm::any_of(region.divided, [&](const Divided &queries) {
             return queries.what == "heads" && queries.count % parallel.tensor == 0;
           });
  }

  void requireDivisible() {
    auto dividedIn = [&](unsigned id) {
      return classes.findLeader(id) == id && isSplit(id) ? ArrayRef(regions[id].divided)
                                                         : ArrayRef<Divided>();
    };
    for (unsigned id = 1; id < regions.size(); ++id)
      for (const Divided &each : dividedIn(id))
        module.splitParts = std::gcd(module.splitParts, each.count);
    const Divided *copied = nullptr;
    // One layer's line stands for all its repeats, and heads say more than features.
    for (StringRef what : {"heads", "features"})
      for (unsigned id = 1; id < regions.size(); ++id)
        for (const Divided &each : dividedIn(id)) {
          if (each.what != what || each.count % parallel.tensor == 0)
            continue;
          if (canCopy(each, regions[id])) {
            copied = copied ? copied : &each;
            continue;
          }
          diagnostics
              .report(Diag::NotDivisible, each.at->range,
                      fmt::format("the {} {} of `{}` do not divide among {} GPUs", each.count, what,
                                  module.nameOf(each.at->call), parallel.tensor))
              .note(parallel.range, "tensor parallelism splits them");
          return;
        }
    if (copied)
      diagnostics
          .report(Diag::CopiedHeads, parallel.range,
                  fmt::format("`{}` has {} key and value heads for {} GPUs, so each is copied to "
                              "{}, as vLLM does",
                              module.nameOf(copied->at->call), copied->count, parallel.tensor,
                              parallel.tensor / copied->count))
          .note({}, "the `tp_plan` of transformers cannot do that");
  }

  void apply() {
    if (llvm::none_of(products, [&](const Product &each) {
          return isSplit(each.region) && !regionOf(each.region).isVocabulary;
        }))
      diagnostics
          .report(Diag::NotDivisible, parallel.range, "tensor parallelism finds nothing to split")
          .note({},
                "it needs two linear layers with only elementwise operators or attention between");
    requireDivisible();
    noteSeparable();
    // Around a split product, a split sequence is whole for as long as the kernel runs.
    for (const Product &each : parallel.splitsSequence ? ArrayRef(products) : ArrayRef<Product>())
      for (ValueId value :
           each.isRows ? ArrayRef(each.operation->results) : ArrayRef(each.operation->operands))
        if (value && isSplit(each.region) && factsOf(value).isData)
          each.operation->scratch += graph.typeOf(value).bytes();
    for (auto [storage, known] : llvm::zip(graph.storages, facts)) {
      bool isAlongSequence =
          parallel.splitsSequence && storage.role > Role::Input && storage.role != Role::Cache &&
          graph.typeOf(storage.firstValue).rank() > 1 && (known.isData || known.isNoise);
      const Facts &owner = known.weight ? factsOf(known.weight->value) : known;
      if (isSplit(owner.region))
        storage.split(partsOf(strands[owner.strand]));
      else if (isAlongSequence)
        storage.split(parallel.tensor);
    }
    for (Operation &operation : graph.operations)
      if (operation.library == Library::None && !operation.results.empty())
        operation.scratch =
            floorDiv(operation.scratch, graph.storageOf(operation.results[0]).shards);
  }

  struct Product {
    Operation *operation;
    unsigned region;
    bool isRows;
  };

  Module &module;
  Graph &graph;
  const ParallelSettings &parallel;
  Diagnostics &diagnostics;
  const Operation *head;
  const Weight *headWeight = nullptr;
  Size vocabulary = 0;
  IdVector<ValueId, Flow> flows;
  IdVector<StorageId, Facts> facts;
  std::vector<SplitRegion> regions{SplitRegion{.isBroken = true}};
  llvm::IntEqClasses classes{1};
  /// The first stands for none.
  std::vector<Strand> strands{1};
  std::vector<Product> products;
};

/// With balanced routing a GPU receives as many tokens as it sends, so only the weights shrink.
void splitExperts(Module &module, const ParallelSettings &parallel, Diagnostics &diagnostics) {
  bool hasExperts = false;
  for (const Weight &weight : module.weights) {
    const Layer *layer = module.expertsOf(weight);
    if (!layer)
      continue;
    hasExperts = true;
    if (layer->experts % parallel.expert != 0) {
      diagnostics
          .report(Diag::NotDivisible, layer->range,
                  fmt::format("the {} experts of `{}` do not divide among {} GPUs", layer->experts,
                              layer->path, parallel.expert))
          .note(parallel.range, "expert parallelism splits them");
      return;
    }
    Storage &storage = module.forward.storageOf(weight.value);
    storage.bytes = ceilDiv(storage.bytes, parallel.expert);
    storage.shards *= parallel.expert;
  }
  if (!hasExperts)
    diagnostics.report(Diag::NotDivisible, parallel.range, "the model has no experts to divide");
}

} // namespace

void splitTensors(Module &module, const ParallelSettings &parallel, Diagnostics &diagnostics) {
  if (parallel.tensor > 1)
    Splitter(module, parallel, diagnostics).run();
  if (parallel.expert > 1)
    splitExperts(module, parallel, diagnostics);
  if (parallel.context > 1)
    splitContext(module, parallel);
}

} // namespace willfit
