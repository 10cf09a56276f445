// Operators that move, repeat or drop elements at places that shapes decide.
#include <algorithm>

#include "base/limits.h"
#include "ir/builder.h"
#include "kerf/tensor/indexing.h"
#include "onnx/node.h"
#include "tensor/checks.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf::onnx {
namespace {

// The axes that an operator names, or else the first `count`.
ir::Dims AxesOr(const Ints& axes, size_t count, const Tensor& x) {
  Require(axes.empty() ? std::cmp_less_equal(count, x.rank()) : axes.size() == count,
          "Its lists differ in length.");
  return axes.empty() ? ir::AxesBesides(static_cast<int64_t>(count))
                      : tensor::ResolveAxes(axes, x.rank());
}

// PyTorch transposes the keys of an attention as one batch of matrices, between two reshapes.
Tensor ReshapedAsTranspose(const Tensor& x, const Sizes& sizes) {
  Tensor y = Reshape(x, sizes);
  const ir::Instruction* transpose = tensor::ValueOf(x).ProducedBy(ir::Op::kTranspose);
  if (transpose == nullptr || transpose->axes() != ir::Dims{0, 2, 1} ||
      !transpose->operands[0].ProducedBy(ir::Op::kReshape))
    return y;
  const ir::Value matrices = transpose->operands[0].producer()->operands[0];
  if (matrices.rank() < 3 || !x.size(1).Is(y.size(-2)) || !x.size(2).Is(y.size(-1))) return y;
  const Tensor swapped = SwapAxes(tensor::Wrap(matrices), -1, -2);
  return tensor::ValueOf(swapped).type() == tensor::ValueOf(y).type() ? swapped : y;
}

Tensors ChangeShape(Node& x) {
  Sizes sizes = x.sizes(1);
  const bool copies_zeros = !x.flag("allowzero");
  for (int64_t axis = 0; Size& size : sizes) {
    if (copies_zeros && size.Is(0)) size = x[0].size(axis);
    ++axis;
  }
  return sizes.size() > 2 ? ReshapedAsTranspose(x[0], sizes) : Reshape(x[0], sizes);
}

Tensors Flatten(Node& x) {
  const Sizes sizes = x[0].sizes();
  const auto cut = sizes.begin() + (x.integer("axis", 1) == x[0].rank() ? x[0].rank() : x.axis(1));
  return Reshape(x[0], {Sizes(sizes.begin(), cut).product(), Sizes(cut, sizes.end()).product()});
}

Tensors Unsqueeze(Node& x) {
  const Ints axes = x.ints(1, "axes");
  if (axes.empty()) return x[0];
  Tensor y = x[0];
  for (const int64_t axis : ir::Sorted(tensor::ResolveAxes(axes, y.rank() + std::ssize(axes))))
    y = ExpandDims(y, axis);
  return y;
}

Tensors DropAxes(Node& x) {
  const Ints axes = x.ints(1, "axes");
  Sizes kept = x[0].sizes();
  if (!axes.empty()) return Squeeze(x[0], axes);
  if (!x.optional(1)) std::erase_if(kept, [](const Size& size) { return size == 1; });
  return Reshape(x[0], kept);
}

// A size of 1 in the shape leaves the input's.
Tensors Expand(Node& x) {
  Sizes sizes = x.sizes(1);
  while (std::ssize(sizes) < x[0].rank()) sizes.insert(sizes.begin(), 1);
  for (int64_t axis = -x[0].rank(); axis < 0; ++axis) {
    Size& size = sizes.end()[axis];
    Require(size.is_free() || size >= 0, "A size is negative.");
    if (size.Is(1)) size = x[0].size(axis);
  }
  return BroadcastTo(x[0], sizes);
}

Tensors Repeat(Node& x) {
  const Sizes times = x.sizes(1);
  Require(std::ssize(times) == x[0].rank(), "It needs a count for each axis.");
  Sizes spaced, copies, joined;
  for (int64_t axis = 0; axis < x[0].rank(); ++axis) {
    Require(times[axis] >= 0, "A count is negative.");
    spaced.insert(spaced.end(), {1, x[0].size(axis)});
    copies.insert(copies.end(), {times[axis], x[0].size(axis)});
    joined.push_back(times[axis] * x[0].size(axis));
  }
  return Reshape(BroadcastTo(Reshape(x[0], spaced), copies), joined);
}

Tensors Divide(Node& x) {
  const int64_t axis = x.axis(0), count = x.integer("num_outputs", x.output_count());
  Require(count > 0 && std::cmp_equal(count, x.output_count()),
          "It needs an output for each part.");
  const Size whole = x[0].size(axis);
  Sizes lengths = x.optional(1) ? x.sizes(1) : Sizes(x.ints("split"));
  if (lengths.empty()) lengths.assign(count, FloorDivide(whole + (count - 1), count));
  TensorList parts;
  for (Size start = 0; const Size& length : lengths) {
    parts.push_back(Along(x[0], axis, Range{start, start + length}));
    start = start + length;
  }
  return parts;
}

// The constant c, if `end` is `start` + c.
std::optional<int64_t> Distance(Node& x, const Tensor& start, const Tensor& end) {
  const auto unshaped = [](ir::Value y) {
    while (y.ProducedBy(ir::Op::kReshape)) y = y.producer()->operands[0];
    return y;
  };
  const ir::Instruction* sum = unshaped(tensor::ValueOf(end)).ProducedBy(ir::Op::kAdd);
  if (sum == nullptr || sum->result().type().size() != 1 ||
      unshaped(sum->operands[0]) != unshaped(tensor::ValueOf(start)))
    return std::nullopt;
  const std::optional<Sizes> distance = x.known().SizesIn(tensor::Wrap(sum->operands[1]));
  return distance && distance->at(0) >= 0 ? std::optional(distance->at(0).number()) : std::nullopt;
}

// A part of a fixed length keeps that, as a loop's body must, and so has to lie within the axis.
Tensor SliceAtComputedPlaces(Node& x) {
  const size_t count = x[1].shape(0);
  const Shape steps = x.optional(4) ? x.sizes(4).numbers() : Shape(count, 1);
  Require(steps.size() == count && std::ranges::count(steps, 0) == 0,
          "It needs a step for each axis, and none of zero.");
  Tensor y = x[0];
  for (int64_t i = 0; const int64_t axis : AxesOr(x.ints(3, "axes"), count, y)) {
    const int64_t step = std::clamp(steps[i], -limits::kElements, limits::kElements);
    if (const auto length = step == 1 ? Distance(x, x[1], x[2]) : std::nullopt)
      return Take(y, x[1][i] + Arange(*length), axis);
    const Size size = y.size(axis);
    const auto place = [&](size_t input, int64_t least) {
      const Tensor given = Cast(x[input][i], DType::kInt64);
      return Minimum(Maximum(Where(given < 0, given + size, given), least),
                     step > 0 ? size : size - 1);
    };
    const Tensor start = place(1, 0),
                 length = -FloorDivide(start - place(2, step > 0 ? 0 : -1), step);
    y = tensor::TakeClamped(
        y, start + Cast(ArangeTo(length, size.dim().most()), DType::kInt64) * step, axis);
    ++i;
  }
  return y;
}

Tensors Slice(Node& x) {
  if (x.optional(1) && (x.is_computed(1) || x.is_computed(2))) return SliceAtComputedPlaces(x);
  const Sizes starts = x.optional(1) ? x.sizes(1) : Sizes(x.ints("starts"));
  const Sizes ends = x.optional(2) ? x.sizes(2) : Sizes(x.ints("ends"));
  const Shape steps = x.optional(4) ? x.sizes(4).numbers() : Shape(starts.size(), 1);
  Require(ends.size() == starts.size() && steps.size() == starts.size(),
          "Its lists differ in length.");
  // "To the end" is written as the largest or the least integer.
  const auto tamed = [](const Size& place) {
    return place.is_free() ? place
                           : std::clamp(place.number(), -limits::kElements, limits::kElements);
  };
  std::vector<Index> indices(x[0].rank(), kAll);
  for (size_t i = 0; const int64_t axis : AxesOr(x.ints(3, "axes"), starts.size(), x[0])) {
    indices[axis] = Range{tamed(starts[i]), tamed(ends[i]), tamed(steps[i]).number()};
    ++i;
  }
  return GetItem(x[0], indices);
}

// A negative width crops. It may crop a constant that the other side adds.
Tensor PadAxis(Tensor y, int64_t axis, Size low, Size high, const std::string& mode,
               const Tensor& fill) {
  if (mode == "constant" && (low < 0) != (high < 0) && !low.Is(0) && !high.Is(0)) {
    y = low < 0 ? PadAxis(y, axis, 0, std::exchange(high, 0), mode, fill)
                : PadAxis(y, axis, std::exchange(low, 0), 0, mode, fill);
  }
  if (low < 0) y = Along(y, axis, Range{0 - std::exchange(low, 0)});
  if (high < 0) y = Along(y, axis, Range{0, y.size(axis) + std::exchange(high, 0)});
  if (low.Is(0) && high.Is(0)) return y;
  if (mode == "constant") {
    ir::Sizes before(y.rank()), after(y.rank());
    before[axis] = low.dim();
    after[axis] = high.dim();
    return tensor::Wrap(
        ir::Pad(tensor::ValueOf(y), before, after, tensor::ValueOf(Reshape(fill, {}), y.dtype())));
  }
  const Size size = y.size(axis);
  Tensor places = Arange(low + size + high) - low;
  if (mode == "wrap") places = Mod(places, size);
  if (mode == "reflect")
    places = (size - 1) - Abs(Mod(places, Maximum(2 * size - 2, 1)) - (size - 1));
  return tensor::TakeClamped(y, places, axis);
}

Tensors PadAxes(Node& x) {
  const std::string mode = x.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Sizes widths = x.optional(1) ? x.sizes(1) : Sizes(x.ints("pads"));
  const Tensor fill = x.optional(2) ? x[2] : x.number("value", 0);
  const size_t count = widths.size() / 2;
  Tensor y = x[0];
  for (size_t i = 0; const int64_t axis : AxesOr(x.ints(3, "axes"), count, y)) {
    y = PadAxis(y, axis, widths[i], widths[count + i], mode, fill);
    ++i;
  }
  return y;
}

Tensors CenterCropPad(Node& x) {
  const Sizes sizes = x.sizes(1);
  Tensor y = x[0];
  for (size_t i = 0; const int64_t axis : AxesOr(x.ints("axes"), sizes.size(), y)) {
    const Size growth = sizes[i++] - y.size(axis);
    const Size low = growth >= 0 ? FloorDivide(growth, 2) : 0 - FloorDivide(0 - growth, 2);
    y = PadAxis(y, axis, low, growth - low, "constant", 0);
  }
  return y;
}

template <bool kToSpace>
Tensors MoveBlocks(Node& x) {
  const int64_t block = limits::CheckedSize("blocksize", x.integer("blocksize"));
  Require(x[0].rank() == 4 && block > 0, "It takes images, and a positive blocksize.");
  const bool is_depth_last = x.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Size n = x[0].size(0), c = x[0].size(1), h = x[0].size(2), w = x[0].size(3);
  // From the axes of the blocks among the channels, to those of the pixels.
  const ir::Dims order = is_depth_last ? ir::Dims{0, 3, 4, 1, 5, 2} : ir::Dims{0, 1, 4, 2, 5, 3};
  if (kToSpace) {
    const Size depth = FloorDivide(c, block * block);
    const Sizes split =
        is_depth_last ? Sizes{n, block, block, depth, h, w} : Sizes{n, depth, block, block, h, w};
    return Reshape(Transpose(Reshape(x[0], split), order), {n, depth, h * block, w * block});
  }
  const Size rows = FloorDivide(h, block), columns = FloorDivide(w, block);
  const Tensor blocks =
      Transpose(Reshape(x[0], {n, c, rows, block, columns, block}), ir::InversePermutation(order));
  return Reshape(blocks, {n, c * block * block, rows, columns});
}

Tensors Triangle(Node& x) {
  const Tensor diagonals = Arange(x[0].size(-1)) - ExpandDims(Arange(x[0].size(-2)), 1);
  const Tensor k = x.optional(1) ? Reshape(x[1], {}) : 0;
  return Where(x.flag("upper", true) ? diagonals >= k : diagonals <= k, x[0],
               Zeros({}, x[0].dtype()));
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"Reshape",       ChangeShape},
  {"Flatten",       Flatten},
  {"Squeeze",       DropAxes},
  {"Unsqueeze",     Unsqueeze},
  {"Transpose",     KERF_FORMULA(Transpose(x[0], x.ints("perm")))},
  {"Expand",        Expand},
  {"Tile",          Repeat},
  {"Concat",        KERF_FORMULA(Concatenate(x.from(0), x.axis()))},
  {"Split",         Divide},
  {"Slice",         Slice},
  {"Pad",           PadAxes},
  {"CenterCropPad", CenterCropPad},
  {"DepthToSpace",  MoveBlocks<true>},
  {"SpaceToDepth",  MoveBlocks<false>},
  {"Trilu",         Triangle},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> MovementRows() { return kRows; }

}  // namespace kerf::onnx
