// Ops that move, repeat or drop elements without changing them.
#include <algorithm>

#include "base/limits.h"
#include "graph/keras_values.h"
#include "graph/operations/row.h"
#include "tensor/promotion.h"

namespace kerf::graph {
namespace {

Tensor Along(const Tensor& x, int64_t axis, const Range& range) {
  std::vector<Index> indices(tensor::ResolveAxis(axis, x.rank()) + 1, kAll);
  indices.back() = range;
  return GetItem(x, indices);
}

// Axes.

Tensors CallExpandDims(Given& x) {
  if (x.lists_no_axes()) return x[0];
  Ints axes = x.ints("axis");
  for (int64_t& axis : axes) axis += axis < 0 ? x[0].rank() + std::ssize(axes) : 0;
  std::ranges::sort(axes);
  Tensor y = x[0];
  for (const int64_t axis : axes) y = ExpandDims(y, axis);
  return y;
}

Tensors CallMoveaxis(Given& x) {
  const Ints sources = tensor::ResolveAxes(x.ints("source"), x[0].rank());
  const Ints destinations = tensor::ResolveAxes(x.ints("destination"), x[0].rank());
  x.options().Require(sources.size() == destinations.size(), "Each source needs one destination");
  Ints order = Shape(x[0].rank(), kNone);
  for (size_t i = 0; i < sources.size(); ++i) order[destinations[i]] = sources[i];
  for (int64_t axis = 0; axis < x[0].rank(); ++axis) {
    if (std::ranges::count(sources, axis) == 0) *std::ranges::find(order, kNone) = axis;
  }
  return Transpose(x[0], order);
}

Tensors CallRot90(Given& x) {
  const Ints axes = x.ints("axes", {0, 1});
  x.options().Require(axes.size() == 2, "It turns in the plane of two axes");
  Tensor y = x[0];
  for (int64_t turns = x.integer("k", 1) & 3; turns > 0; --turns) {
    y = SwapAxes(Flip(y, axes[1]), axes[0], axes[1]);
  }
  return y;
}

Tensors CallRoll(Given& x) {
  Ints axes = x.ints("axis");
  Ints shifts = x.ints("shift");
  const bool is_flat = axes.empty();
  if (is_flat) axes = 0;
  if (axes.size() == 1) axes.resize(shifts.size(), axes[0]);
  if (shifts.size() == 1) shifts.resize(axes.size(), shifts[0]);
  x.options().Require(shifts.size() == axes.size(), "Each axis needs one shift");
  Tensor y = is_flat ? Reshape(x[0], {-1}) : x[0];
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = y.shape(axes[i]);
    if (size <= 0 || shifts[i] % size == 0) continue;
    const int64_t seam = -(shifts[i] % size);
    y = Concatenate({Along(y, axes[i], {seam}), Along(y, axes[i], {0, seam})}, axes[i]);
  }
  return is_flat ? Reshape(y, x[0].sizes()) : y;
}

// Joining and splitting.

// hstack, vstack and dstack, which first give each part as many axes as they need.
template <int kAxis>
Tensors StackAlong(Given& x) {
  std::vector<Tensor> parts = x.all();
  for (Tensor& part : parts) {
    while (part.rank() < (kAxis == 1 ? 1 : 2)) part = ExpandDims(part, 0);
    if (kAxis == 2 && part.rank() == 2) part = ExpandDims(part, 2);
  }
  return Concatenate(parts, parts.empty() ? 0 : std::min(kAxis, parts[0].rank() - 1));
}

Tensors CallAppend(Given& x) {
  return Concatenate({x.flat_unless_axis(), x.axis() ? x[1] : Reshape(x[1], {-1})},
                     x.axis().value_or(0));
}

Tensors SplitAlong(Given& x, int64_t axis) {
  const auto where = x.Get<Config>("indices_or_sections");
  return where.is_number() ? Split(x[0], where.As<int64_t>(), axis)
                           : SplitAt(x[0], AxesFromConfig(where), axis);
}

Tensors CallUnstack(Given& x) {
  x.options().Ignore("num");
  const Tensor stacked = MoveAxis(x[0], x.integer("axis"), 0);
  x.options().Require(stacked.shape()[0] != kNone, "the axis must have a known size");
  limits::CheckCount("parts", stacked.shape()[0]);
  std::vector<Tensor> slices;
  for (int64_t i = 0; i < stacked.shape()[0]; ++i) slices.push_back(GetItem(stacked, {i}));
  return slices;
}

Tensors CallRepeat(Given& x) {
  const Ints counts = x.ints("repeats");
  const int64_t axis = x.axis().value_or(0);
  if (counts.size() == 1) return Repeat(x.flat_unless_axis(), counts[0], axis);
  std::vector<int32_t> sources;
  for (int32_t i = 0; const int64_t count : counts) {
    x.options().Require(count >= 0, "repeats cannot be negative");
    sources.insert(sources.end(), count, i++);
  }
  return Take(x.flat_unless_axis(), Array({std::ssize(sources)}, sources), axis);
}

// Padding and cropping.

// `skip` is 1 to leave the edge out of its own reflection.
Tensor Mirror(Tensor x, const PadWidths& widths, int64_t skip) {
  for (int64_t axis = 0; const auto& [before, after] : widths) {
    const int64_t width = std::max(before, after);
    if (const Size size = x.size(axis);
        width > 0 && size < width + skip && size.number() != kNone) {
      throw Error("The padding is wider than what it is to reflect.");
    }
    std::vector<Tensor> parts = {x};
    if (before > 0) parts.insert(parts.begin(), Flip(Along(x, axis, {skip, skip + before}), axis));
    if (after > 0) parts.push_back(Along(Flip(x, axis), axis, {skip, skip + after}));
    x = Concatenate(parts, axis++);
  }
  return x;
}

Tensors CallPad(Given& x) {
  const Config given = Untupled(x.Get<Config>("pad_width"));
  const bool has_pairs = given.is_list() && given.size() > 0 && !given[size_t{0}].is_number();
  PadWidths widths;
  for (const Config& pair : has_pairs ? given.items() : Config::List(1, given)) {
    const Ints both = AxesFromConfig(pair);
    x.options().Require(!both.empty(), "pad_width must be pairs of numbers");
    widths.emplace_back(limits::CheckedSize("pad_width", both.front()),
                        limits::CheckedSize("pad_width", both.back()));
  }
  if (widths.size() == 1) widths.resize(x[0].rank(), widths[0]);
  const std::string mode = x.text("mode", "constant");
  if (mode == "constant") return Pad(x[0], widths, x.number("constant_values", 0));
  x.options().Require(mode == "reflect" || mode == "symmetric",
                      "mode must be constant, reflect or symmetric");
  return Mirror(x[0], widths, mode == "reflect" ? 1 : 0);
}

// pad_images and crop_images are given two of: one margin, the other, and the size that is wanted.
template <bool kPads>
Tensors Margins(Given& x) {
  const int first_axis = x[0].rank() - (x.text("data_format") == "channels_first" ? 2 : 3);
  x.options().Require(x[0].rank() >= 3, "It takes images");
  const std::string suffix = kPads ? "_padding" : "_cropping";
  const auto pixels = [&](const std::string& key) {
    const auto given = x.Get<std::optional<int64_t>>(key);
    if (given) limits::CheckedSize(key, *given);
    return given;
  };
  Tensor y = x[0];
  for (const int axis : {first_axis, first_axis + 1}) {
    const bool is_height = axis == first_axis;
    const auto before = pixels((is_height ? "top" : "left") + suffix);
    const auto after = pixels((is_height ? "bottom" : "right") + suffix);
    const auto target = pixels(is_height ? "target_height" : "target_width");
    const int64_t size = y.shape(axis);
    const int64_t total = target && size != kNone ? (*target - size) * (kPads ? 1 : -1)
                                                  : before.value_or(0) + after.value_or(0);
    const int64_t low = before.value_or(total - after.value_or(0));
    x.options().Require(low >= 0 && low <= total, "A margin cannot be negative");
    PadWidths widths(y.rank());
    widths[axis] = {low, total - low};
    y = kPads ? Pad(y, widths) : Along(y, axis, {low, size == kNone ? -1 : size - total + low});
  }
  return y;
}

// Indexing.

Tensors CallGetItem(Given& x) {
  if (x.is_computed("key")) return Take(x[0], x.tensor("key"), 0);
  return GetItem(x[0], IndicesFromConfig(x.Get<Config>("key")));
}

Tensors CallSlice(Given& x) {
  const Ints starts = x.ints("start_indices");
  const Shape sizes = ShapeFromConfig(x.Get<Config>("shape"));
  x.options().Require(starts.size() == sizes.size(), "Each axis needs a start and a size");
  std::vector<Index> key;
  for (size_t i = 0; i < starts.size(); ++i) {
    int64_t start = starts[i];
    // As in JAX, a start counts from the end, and moves back until the slice fits.
    if (const int64_t length =
            start == 0 || sizes[i] < 0 ? kNone : x[0].shape(static_cast<int64_t>(i));
        length != kNone)
      start = std::max<int64_t>(std::min(start < 0 ? start + length : start, length - sizes[i]), 0);
    key.emplace_back(sizes[i] < 0 ? Range{start} : Range{start, start + sizes[i]});
  }
  return GetItem(x[0], key);
}

Tensors CallDiff(Given& x) {
  const int64_t axis = x.integer("axis", -1);
  Tensor y = x[0];
  for (int64_t order = x.integer("n", 1); order > 0 && !y.size(axis).Is(0); --order) {
    const Tensor later = Along(y, axis, {1});
    const Tensor earlier = Along(y, axis, {0, -1});
    y = y.dtype() == DType::kBool ? NotEqual(later, earlier) : later - earlier;
  }
  return y;
}

// For each element of a matrix, the diagonal that it is on, counted upwards from the main one.
Tensor Diagonals(const Tensor& x) {
  return Arange(x.size(-1)) - ExpandDims(Arange(x.size(-2)), -1);
}

Tensor Diagonal(Given& x) {
  const int64_t offset = x.integer("offset");
  const int64_t rows = tensor::ResolveAxis(x.integer("axis1"), x[0].rank());
  const int64_t columns = tensor::ResolveAxis(x.integer("axis2", 1), x[0].rank());
  Tensor y = MoveAxis(MoveAxis(x[0], rows, -1), columns - (columns > rows ? 1 : 0), -1);
  y = Along(y, offset < 0 ? -2 : -1, {std::abs(offset)});
  const int64_t size = std::min(y.shape(-1), y.shape(-2));
  return Einsum("...ii->...i", {y[{kEllipsis, Range{0, size}, Range{0, size}}]});
}

Tensors CallExtractSequences(Given& x) {
  const int64_t length = x.integer("sequence_length");
  const int64_t stride = x.integer("sequence_stride");
  x.options().Require(length > 0 && stride > 0, "The length and the stride must be positive");
  const int64_t size = x[0].shape(-1);
  const int64_t count =
      size == kNone ? kNone : std::max<int64_t>(size - length + stride, 0) / stride;
  return Take(x[0], ExpandDims(Arange(count), -1) * stride + Arange(length), -1);
}

// Trades each square block of an image's pixels for channels, or the reverse. Keras makes the
// place in a block the slow part of a channel's number if channels come last, and else the fast.
template <bool kToSpace>
Tensors MoveBlocks(Given& x) {
  const bool first = x.text("data_format") == "channels_first";
  const int64_t block = x.integer("block_size");
  x.options().Require(x[0].rank() == 4 && block > 0, "It takes images and a positive block_size");
  Tensor y = first ? MoveAxis(x[0], 1, -1) : x[0];
  const Sizes in = y.sizes();
  if (kToSpace) {
    const Size depth = FloorDivide(in[3], block * block);
    y = first ? MoveAxis(Reshape(y, {in[0], in[1], in[2], depth, block, block}), 3, -1)
              : Reshape(y, {in[0], in[1], in[2], block, block, depth});
    y = Reshape(SwapAxes(y, 2, 3), {in[0], in[1] * block, in[2] * block, depth});
  } else {
    const Size height = FloorDivide(in[1], block), width = FloorDivide(in[2], block);
    y = SwapAxes(Reshape(y, {in[0], height, block, width, block, in[3]}), 2, 3);
    y = Reshape(first ? MoveAxis(y, -1, 3) : y, {in[0], height, width, in[3] * (block * block)});
  }
  return first ? MoveAxis(y, -1, 1) : y;
}

// clang-format off
constexpr OperationRow kRows[] = {
  {"numpy", "Reshape",       1, KERF_CALL(Reshape(x[0], x.ints("newshape")))},
  {"numpy", "ExpandDims",    1, CallExpandDims},
  {"numpy", "Squeeze",       1, KERF_CALL(x.lists_no_axes() ? x[0] : Squeeze(x[0], x.ints("axis")))},
  {"numpy", "Transpose",     1, KERF_CALL(Transpose(x[0], x.ints("axes")))},
  {"numpy", "Moveaxis",      1, CallMoveaxis},
  {"numpy", "Swapaxes",      1, KERF_CALL(SwapAxes(x[0], x.integer("axis1"), x.integer("axis2")))},
  {"numpy", "BroadcastTo",   1, KERF_CALL(BroadcastTo(x[0], ShapeFromConfig(x.Get<Config>("shape"))))},
  {"numpy", "Flip",          1, KERF_CALL(x.lists_no_axes() ? x[0] : Flip(x[0], x.ints("axis")))},
  {"numpy", "Fliplr",        1, KERF_CALL(Flip(x[0], 1))},
  {"numpy", "Flipud",        1, KERF_CALL(Flip(x[0], 0))},
  {"numpy", "Ravel",         1, KERF_CALL(Reshape(x[0], {-1}))},
  {"numpy", "Rot90",         1, CallRot90},
  {"numpy", "Roll",          1, CallRoll},

  {"numpy", "Repeat",        1, CallRepeat},
  {"numpy", "Tile",          1, KERF_CALL(Tile(x[0], x.ints("repeats")))},
  {"numpy", "Concatenate",   1, KERF_CALL(Concatenate(x.all(), x.integer("axis")))},
  {"numpy", "Stack",         1, KERF_CALL(Stack(x.all(), x.integer("axis")))},
  {"numpy", "Vstack",        1, StackAlong<0>},
  {"numpy", "Hstack",        1, StackAlong<1>},
  {"numpy", "Dstack",        1, StackAlong<2>},
  {"numpy", "Append",        2, CallAppend},
  {"numpy", "Split",         1, KERF_CALL(SplitAlong(x, x.integer("axis")))},
  {"numpy", "Hsplit",        1, KERF_CALL(SplitAlong(x, x[0].rank() > 1 ? 1 : 0))},
  {"numpy", "Dsplit",        1, KERF_CALL(SplitAlong(x, 2))},
  {"core",  "Unstack",       1, CallUnstack},

  {"numpy", "Pad",           1, CallPad, "constant_values"},
  {"image", "PadImages",     1, Margins<true>},
  {"image", "CropImages",    1, Margins<false>},

  {"numpy", "GetItem",       1, CallGetItem, "key"},
  {"core",  "Slice",         1, CallSlice, "start_indices"},
  {"numpy", "Take",          2, KERF_CALL(Take(x.flat_unless_axis(), x[1], x.axis().value_or(0)))},
  {"numpy", "TakeAlongAxis", 2, KERF_CALL(TakeAlongAxis(x.flat_unless_axis(), x[1], x.axis().value_or(0)))},
  {"numpy", "Diff",          1, CallDiff},
  {"numpy", "Tril",          1, KERF_CALL(Where(Diagonals(x[0]) <= x.integer("k"), x[0], ZerosLike(x[0])))},
  {"numpy", "Triu",          1, KERF_CALL(Where(Diagonals(x[0]) >= x.integer("k"), x[0], ZerosLike(x[0])))},
  {"numpy", "Diagonal",      1, KERF_CALL(Diagonal(x))},
  {"numpy", "Trace",         1, KERF_CALL(Sum(Diagonal(x), -1))},
  {"math",  "ExtractSequences", 1, CallExtractSequences},
  {"nn",    "DepthToSpace",  1, MoveBlocks<true>},
  {"nn",    "SpaceToDepth",  1, MoveBlocks<false>},
};
// clang-format on

}  // namespace

std::span<const OperationRow> MovementRows() { return kRows; }

}  // namespace kerf::graph
