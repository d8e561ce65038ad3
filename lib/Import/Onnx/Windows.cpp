// Convolutions, pools and resizing.
#include "Import/Onnx/Translator.h"

namespace willfit::onnx {

namespace {
/// The attributes that convolutions and pools share, with an item for each spatial axis.
struct Window {
  Window(const Call &call, ArrayRef<Size> kernel);
  Size span(size_t axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  Size before(size_t axis) const { return pads[axis]; }
  Size after(size_t axis) const { return pads[axis + kernel.size()]; }
  bool isEven() const {
    return identical(ArrayRef(pads).take_front(kernel.size()),
                     ArrayRef(pads).take_back(kernel.size()));
  }

  Shape kernel, stride, dilation, pads;
  bool isSame;
};
} // namespace

static Shape perAxis(const Call &c, StringRef name, size_t count, int64_t least) {
  Shape list = c.list(SIZE_MAX, name).value_or(Shape(count, least));
  if (list.size() != count || llvm::any_of(list, [&](Size each) { return each.value() < least; }))
    c.invalid(fmt::format("needs {} of at least {} as its `{}`",
                          counted(static_cast<int64_t>(count), "number"), least, name));
  return list;
}

Window::Window(const Call &c, ArrayRef<Size> kernel)
    : kernel(kernel), stride(perAxis(c, "strides", kernel.size(), 1)),
      dilation(perAxis(c, "dilations", kernel.size(), 1)),
      pads(perAxis(c, "pads", 2 * kernel.size(), 0)),
      isSame(c.text("auto_pad").starts_with("SAME")) {
  if (kernel.empty())
    c.invalid("has no kernel");
  if (kernel.size() > 3)
    throw Untranslatable{"it has more than three spatial axes"};
}

static std::string tuple(ArrayRef<Size> sizes, StringRef name) {
  bool isUniform = llvm::all_of(sizes, [&](Size size) { return size.identical(sizes[0]); });
  return isUniform ? markSize(name, sizes[0].str())
                   : markSize(name, "(" + joinMapped(sizes, [](Size n) { return n.str(); }) + ")");
}

/// `, name=value`, unless that is the default.
static std::string option(StringRef name, ArrayRef<Size> sizes, int64_t usual) {
  bool isUsual = llvm::all_of(sizes, [&](Size size) { return size.identical(usual); });
  return isUsual ? "" : fmt::format(", {}={}", name, tuple(sizes, name));
}

static Shape slide(Call &c, const Window &w, bool roundsUp) {
  int rank = static_cast<int>(w.kernel.size()) + 2;
  Shape shape = c.shape(0, rank, rank);
  for (auto [axis, size] : llvm::enumerate(llvm::drop_begin(shape, 2))) {
    Size room = size + w.before(axis) + w.after(axis) - w.span(axis), stride = w.stride[axis];
    Size count = w.isSame ? ceilDiv(size, stride)
                          : (roundsUp ? ceilDiv(room, stride) : floorDiv(room, stride)) + 1;
    if (roundsUp && ((count - 1) * stride).value() >= (size + w.before(axis)).value())
      count = count - 1;
    if (count.value() < 1)
      c.invalid(fmt::format("has a kernel that is larger than {}", formatShape(c.shape(0))));
    size = count;
  }
  return shape;
}

/// The `padding` argument. What it cannot say is added to the input first.
static std::string padding(Call &c, Window &w, bool isPool) {
  size_t count = w.kernel.size();
  bool isDirect = w.isEven(), givesSame = c[0].shape && c.shape(0).size() == count + 2;
  for (size_t axis = 0; axis < count; ++axis) {
    isDirect &= !isPool || 2 * w.before(axis).value() <= w.kernel[axis].value();
    Size size = givesSame ? c.shape(0)[axis + 2] : 0, stride = w.stride[axis];
    givesSame &= (floorDiv(size + w.before(axis) + w.after(axis) - w.span(axis), stride) + 1)
                     .identical(ceilDiv(size, stride));
  }
  if (w.isSame || (!isDirect && givesSame && !c.integer("ceil_mode", 0)))
    return ", padding=\"same\"";
  if (isDirect)
    return option("padding", ArrayRef(w.pads).take_front(count), 0);
  std::vector<int64_t> pads(2 * count + 4);
  for (size_t axis = 0; axis < count; ++axis) {
    pads[axis + 2] = std::exchange(w.pads[axis], 0).value();
    pads[axis + count + 4] = std::exchange(w.pads[axis + count], 0).value();
  }
  c.inputs[0] = &c.apply("Pad", {&c[0]}, {{.name = "pads", .integers = pads}});
  return "";
}

static Value &convolve(Call &c, StringRef kind, const Window &w, Size in, Size out,
                       const std::string &options) {
  if (c.has(2))
    c.agree(product(c.shape(2)), out);
  if (!c.canOwn({1, 2}))
    return c.emit(fmt::format("{}{}d({}, {}, {}{})", kind == "Conv" ? "conv" : "conv_transpose",
                              w.kernel.size(), c.matched(0, 1), c.matched(1, 0),
                              c.has(2) ? c.matched(2, c[0].followsDType ? 0 : 1) : "None",
                              options));
  return c.emitLayer(fmt::format("{}{}d", kind, w.kernel.size()),
                     fmt::format("{}, {}, {}{}{}", spellSizes(in, "in_channels"),
                                 spellSizes(out, "out_channels"), tuple(w.kernel, "kernel_size"),
                                 options, c.has(2) ? "" : ", bias=False"),
                     {1, 2});
}

static void conv(Call &c) {
  Shape weight = c.shape(1, 3, INT_MAX);
  Window w(c, ArrayRef(weight).drop_front(2));
  Size groups = c.integer("group", 1);
  std::string options = option("stride", w.stride, 1) + padding(c, w, false) +
                        option("dilation", w.dilation, 1) + option("groups", groups, 1);
  Value &result = convolve(c, "Conv", w, weight[1] * groups, weight[0], options);
  Shape shape = slide(c, w, false);
  c.agree(std::exchange(shape[1], weight[0]), weight[1] * groups);
  result.shape = shape;
}

static void convTranspose(Call &c) {
  Shape weight = c.shape(1, 3, INT_MAX), shape = c.shape(0, c.rank(1), c.rank(1));
  Window w(c, ArrayRef(weight).drop_front(2));
  size_t count = w.kernel.size();
  Size groups = c.integer("group", 1);
  c.agree(std::exchange(shape[1], weight[1] * groups), weight[0]);
  Shape extra = perAxis(c, "output_padding", count, 0), even;
  std::optional<Shape> target = c.list(SIZE_MAX, "output_shape");
  if (target && target->size() < count)
    c.invalid("needs a size for each axis as its `output_shape`");
  std::string crop;
  bool isCropped = false;
  for (size_t axis = 0; axis < count; ++axis) {
    Size &size = shape[axis + 2];
    Size whole = (size - 1) * w.stride[axis] + w.span(axis);
    size = target     ? (*target)[target->size() - count + axis]
           : w.isSame ? size * w.stride[axis]
                      : whole + extra[axis] - w.before(axis) - w.after(axis);
    // Even padding gets as near as it can, `output_padding` or a crop does the rest.
    Size cut = whole - size;
    even.push_back(cut.value() < 0              ? 0
                   : w.stride[axis].value() > 1 ? ceilDiv(cut, 2)
                                                : floorDiv(cut, 2));
    Size rest = 2 * even.back() - cut;
    extra[axis] = rest.value() < 0 ? 0 : rest;
    isCropped |= rest.value() < 0;
    crop += rest.value() < 0 ? ", :-1" : ", :";
  }
  convolve(c, "ConvTranspose", w, weight[0], shape[1],
           option("stride", w.stride, 1) + option("padding", even, 0) +
               option("output_padding", extra, 0) + option("groups", groups, 1) +
               option("dilation", w.dilation, 1))
      .shape = shape;
  if (isCropped)
    c.emit(fmt::format("{}[...{}]", c.translator.spell(c.take()), crop), shape);
}

static void pool(Call &c) {
  Window w(c, c.list(SIZE_MAX, "kernel_shape").value_or(Shape()));
  bool isMax = c.is("MaxPool"), roundsUp = c.integer("ceil_mode", 0) && !w.isSame;
  // PyTorch dilates only maxima. A solid window of the same span has the same result size.
  for (size_t axis = 0; !isMax && axis < w.kernel.size(); ++axis) {
    w.kernel[axis] = w.span(axis);
    w.dilation[axis] = 1;
  }
  std::string options = padding(c, w, true) + option("dilation", w.dilation, 1) +
                        (roundsUp ? ", ceil_mode=True" : "");
  bool hasIndices = isMax && c.wants(1);
  c.emit(fmt::format("{}_pool{}d({}, {}, {}{}{})", isMax ? "max" : "avg", w.kernel.size(),
                     c.tensor(0), tuple(w.kernel, "kernel_size"), tuple(w.stride, "stride"),
                     options, hasIndices ? ", return_indices=True" : ""));
  if (hasIndices)
    c.alsoYield(DType::I64);
  for (Value *output : c.outputs)
    output->shape = slide(c, w, roundsUp);
}

static void globalPool(Call &c) {
  Shape shape = c.shape(0, 3, 5);
  std::fill(shape.begin() + 2, shape.end(), 1);
  c.emit(fmt::format("adaptive_{}_pool{}d({}, 1)", c.is("GlobalMaxPool") ? "max" : "avg",
                     shape.size() - 2, c.tensor(0)),
         shape);
}

static Shape resizedShape(Call &c) {
  Shape shape = c.shape(0), axes = c.list(SIZE_MAX, "axes").value_or(Shape());
  if (axes.empty())
    for (int axis = 0; axis < c.rank(0); ++axis)
      axes.push_back(axis);
  Shape old;
  for (Size &axis : axes) {
    axis = c.axis(axis.value(), c.rank(0));
    old.push_back(shape[axis.value()]);
  }
  Shape sizes = c.list(3).value_or(Shape());
  if (c.text("keep_aspect_ratio_policy", "stretch") != "stretch")
    throw Untranslatable{"it keeps an aspect ratio"};
  if (sizes.empty()) {
    Value scales{.shape = Shape{std::ssize(old)}, .contents = Numbers()}, before = scales;
    if (const Attribute *given = c.attribute("scales"))
      for (double each : given->reals)
        scales.contents->push_back({.real = each});
    else
      scales.contents = c.numbers(c.has(2) ? 2 : 1);
    for (Size size : old)
      before.contents->push_back({size});
    if (scales.contents->size() != old.size())
      c.invalid("needs a scale for each axis");
    Value &scaled = c.apply("Mul", {&c.translator.make(before), &c.translator.make(scales)});
    if (!scaled.contents)
      throw Untranslatable{"its scale is no simple fraction"};
    for (const Number &each : *scaled.contents)
      sizes.push_back(each.floor());
  }
  if (sizes.size() != axes.size())
    c.invalid("needs a size for each axis");
  for (auto [axis, size] : llvm::zip(axes, sizes))
    shape[axis.value()] = size;
  return shape;
}

static void resize(Call &c) {
  Shape shape = resizedShape(c);
  ArrayRef<Size> spatial = shape;
  auto keeps = [&](size_t axis) { return shape[axis].value() == c.shape(0)[axis].value(); };
  StringRef before, after;
  if (shape.size() >= 3 && shape.size() <= 5 && keeps(0) && keeps(1)) {
    spatial = spatial.drop_front(2);
  } else if (shape.size() == 4 && keeps(0) && keeps(3)) {
    spatial = spatial.slice(1, 2);
    before = ".permute(0, 3, 1, 2)";
    after = ".permute(0, 2, 3, 1)";
  } else if (!shape.empty() && shape.size() <= 3) {
    before = "[None, None]";
    after = "[0, 0]";
  } else {
    throw Untranslatable{"it resizes the batch or the channels"};
  }
  constexpr StringRef Linear[] = {"linear", "bilinear", "trilinear"};
  StringRef mode = c.text("mode", "nearest");
  if (mode != "nearest")
    mode = mode == "cubic" && spatial.size() == 2 ? "bicubic" : Linear[spatial.size() - 1];
  c.emit(fmt::format("interpolate({}{}, size=[{}], mode=\"{}\"){}", c.tensor(0), before,
                     spellSizes(spatial), mode, after),
         shape);
}

static void gridSample(Call &c) {
  Shape shape(ArrayRef(c.shape(0, 3, INT_MAX)).take_front(2));
  llvm::append_range(shape, ArrayRef(c.shape(1, 3, INT_MAX)).drop_front().drop_back());
  if (c.rank(0) != 4 && c.rank(0) != 5)
    throw Untranslatable{"the language has it for images and volumes alone", shape};
  // Its mode has no bearing on memory.
  c.emit(fmt::format("grid_sample({}, {})", c.matched(0, 1), c.matched(1, 0)), shape);
}

static void roiAlign(Call &c) {
  throw Untranslatable{"the language lacks it",
                       Shape{c.shape(1, 2, 2)[0], c.shape(0, 4, 4)[1],
                             c.integer("output_height", 1), c.integer("output_width", 1)}};
}

void addWindows(Rules &rules) {
  rules["GridSample"] = gridSample;
  rules["RoiAlign"] = roiAlign;
  rules["Conv"] = conv;
  rules["ConvTranspose"] = convTranspose;
  rules["MaxPool"] = rules["AveragePool"] = rules["LpPool"] = pool;
  rules["GlobalAveragePool"] = rules["GlobalMaxPool"] = globalPool;
  rules["Resize"] = rules["Upsample"] = resize;
}

} // namespace willfit::onnx
