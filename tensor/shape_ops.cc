// The ops of ops.h that move elements without changing them.
#include <fmt/format.h>

#include <algorithm>

#include "base/limits.h"
#include "ir/builder.h"
#include "kerf/tensor/indexing.h"
#include "kerf/tensor/ops.h"
#include "tensor/checks.h"
#include "tensor/lazy.h"
#include "tensor/promotion.h"
#include "tensor/recorded.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using ir::Dims;
using tensor::Recorded;
using tensor::ResolveAxes;
using tensor::ResolveAxis;
using tensor::Tracing;
using tensor::ValueOf;
using tensor::Wrap;

// Fills in the size to infer, if it can be known. While sizes are unknown, one that was copied
// from x's shape also reads as -1; it is told by its standing where x has an unknown size.
Shape InferShape(const Shape& from, Shape to) {
  Shape source = from;
  Dims open;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] < 0) open.push_back(static_cast<int64_t>(axis));
    to[axis] = std::max(to[axis], kNone);
  }
  Shape target = to;
  while (open.size() > 1 && open[0] < std::ssize(from) && from[open[0]] == kNone) {
    source[open[0]] = target[open[0]] = 1;
    open.erase(open.begin());
  }
  const int64_t count = ElementCount(source);
  if (count == kNone) return to;
  if (open.size() == 1) {
    target[open[0]] = 1;
    const int64_t others = ElementCount(target);
    to[open[0]] = target[open[0]] = others == 0 ? kNone : count / others;
  }
  if (ElementCount(target) == count) return to;
  return {};
}

// The same where some sizes are free. One that is no factor of the number of elements may equal one
// that is, as a mask's batch does the input's, and otherwise is fixed.
Sizes InferFreeSizes(const Sizes& from, Sizes to) {
  const auto is_missing = [](const Size& size) { return !size.is_free() && size.number() < 0; };
  if (std::ranges::count_if(to, is_missing) != 1) return to;
  ir::Dim rest = from.product().dim();
  int64_t divisor = 1;
  for (const Size& size : to) {
    if (is_missing(size)) continue;
    const auto cancels = [&](const Size& factor) {
      const std::optional<ir::Dim> quotient =
          factor.is_free() ? ExactQuotient(rest, factor.dim()) : std::nullopt;
      if (!quotient || !(factor.Is(size) || factor == size)) return false;
      return rest = *quotient, true;
    };
    if (!size.is_free() || (!cancels(size) && std::ranges::none_of(from, cancels)))
      divisor *= size.number();
  }
  *std::ranges::find_if(to, is_missing) = FloorDivide(Size(rest), divisor);
  return to;
}

// x[index] on one axis: a slice, of the axis as it is or reversed.
struct AxisSlice {
  Size start;
  Size count;
  int64_t stride = 1;
  bool from_end = false;
};

bool IsComputed(const Size& size) {
  return Tracing() && tensor::Trace::Current()->IsComputed(size.dim());
}

// Where a size that depends on values leaves it open, it is taken to hold, and the program tests
// that.
bool IsAtMost(const Size& x, const Size& y) {
  return IsComputed(y - x) ? tensor::Trace::Current()->AsItMayGrow((y - x).dim()).most() >= 0
                           : x <= y;
}

// It is at least -1. Where values decide it, the program computes it.
Size Lesser(const Size& x, const Size& y) {
  if (!IsComputed(y - x)) return x <= y ? x : y;
  const tensor::Trace& trace = *tensor::Trace::Current();
  if (trace.AsItMayGrow((x - y).dim()).least() >= 0) return y;
  if (trace.AsItMayGrow((y - x).dim(), /*least=*/1).least() >= 0) return x;
  const Tensor lesser = Minimum(Cast(x, DType::kInt64), Cast(y, DType::kInt64));
  const int64_t lowest = std::min(x.dim().least(), y.dim().least()) < 0 ? -1 : 0;
  return ArangeTo(lesser - lowest, std::min(x.dim().most(), y.dim().most()) - lowest).size(0) +
         lowest;
}

AxisSlice SliceOf(const Range& range, const Size& size) {
  if (range.step == 0) throw Error("A Range cannot have a step of zero.");
  const int64_t stride = std::abs(limits::CheckedSize("A Range's step", range.step));
  const auto up_to = [&](const Size& start, const Size& stop) {
    return AxisSlice{start,
                     IsAtMost(start, stop) ? FloorDivide(stop - start + (stride - 1), stride) : 0,
                     stride, range.step < 0};
  };
  const auto is_unknown = [](const std::optional<Size>& x) { return x && x->dim().is_unknown(); };
  if (is_unknown(range.start) || is_unknown(range.stop))
    return {0, Size(ir::Dim::Unknown()), stride};
  if (is_unknown(size)) {
    const Size start = range.start.value_or(0);
    return range.step > 0 && start >= 0 && range.stop >= start ? up_to(start, *range.stop)
                                                               : AxisSlice{0, size, stride};
  }
  const int64_t lowest = range.step > 0 ? 0 : -1;
  const auto clamp = [&](const std::optional<Size>& bound, const Size& fallback) -> Size {
    if (!bound) return fallback;
    return IsAtMost(0, *bound) ? Lesser(*bound, size + lowest)
                               : size - Lesser(0 - *bound, size - lowest);
  };
  if (range.step > 0) return up_to(clamp(range.start, 0), clamp(range.stop, size));
  return up_to(size - 1 - clamp(range.start, size - 1), size - 1 - clamp(range.stop, -1));
}

AxisSlice SliceOf(int64_t position, const Size& whole) {
  if (whole.is_free()) return {position < 0 ? whole + position : position, 1};
  const int64_t size = whole.number();
  if (size == kNone) return {0, 1};
  if (position < -size || position >= size) {
    throw Error(fmt::format("The index {} is outside an axis of size {}.", position, size));
  }
  return {position < 0 ? position + size : position, 1};
}

// The same indices, with a full range for each axis that the ellipsis or the end leaves out.
std::vector<Index> SpellOut(std::vector<Index> indices, const Shape& shape) {
  const auto is_ellipsis = [](const Index& index) {
    return std::holds_alternative<Ellipsis>(index);
  };
  const int64_t consumed = std::ranges::count_if(indices, [](const Index& index) {
    return std::holds_alternative<int64_t>(index) || std::holds_alternative<Range>(index);
  });
  if (consumed > std::ssize(shape) || std::ranges::count_if(indices, is_ellipsis) > 1) {
    throw Error(fmt::format("There are too many indices for the shape {}.", ShapeToString(shape)));
  }
  auto rest = std::ranges::find_if(indices, is_ellipsis);
  if (rest != indices.end()) rest = indices.erase(rest);
  indices.insert(rest, std::ssize(shape) - consumed, kAll);
  return indices;
}

}  // namespace

Tensor Reshape(const Tensor& x, const Sizes& shape) {
  const Sizes from = x.sizes();
  if (std::ranges::any_of(from, &Size::is_free) || std::ranges::any_of(shape, &Size::is_free))
    return Wrap(ir::Reshape(ValueOf(x), tensor::DimsOf(InferFreeSizes(from, shape))));
  const Shape inferred = InferShape(x.shape(), shape.numbers());
  if (inferred.size() != shape.size() || (!Tracing() && std::ranges::count(inferred, kNone) > 1)) {
    throw Error(fmt::format("A tensor of shape {} cannot be reshaped to {}.",
                            ShapeToString(x.shape()), ShapeToString(shape.numbers())));
  }
  return Recorded({"Reshape", {x}, {{"newshape", inferred}}},
                  [&] { return Wrap(ir::Reshape(ValueOf(x), inferred)); });
}

Tensor ExpandDims(const Tensor& x, int64_t axis) {
  return Recorded({"ExpandDims", {x}, {{"axis", axis}}}, [&] {
    const ir::Value operand = ValueOf(x);
    ir::Sizes sizes = operand.sizes();
    sizes.insert(sizes.begin() + ResolveAxis(axis, x.rank() + 1), 1);
    return Wrap(ir::Reshape(operand, sizes));
  });
}

Tensor Squeeze(const Tensor& x, const Ints& axes) {
  return Recorded({"Squeeze", {x}, {{"axis", axes}}}, [&] {
    Dims dropped = ResolveAxes(axes, x.rank());
    if (axes.empty()) std::erase_if(dropped, [&](int64_t axis) { return x.size(axis) != 1; });
    for (const int64_t axis : dropped) {
      if (x.shape(axis) != 1 && x.shape(axis) != kNone) {
        throw Error(
            fmt::format("The axis {} of the shape {} cannot be squeezed: its size is not 1.", axis,
                        ShapeToString(x.shape())));
      }
    }
    return Wrap(ir::Reshape(
        ValueOf(x), ir::Pick(tensor::DimsOf(x.sizes()), ir::AxesBesides(x.rank(), dropped))));
  });
}

Tensor Transpose(const Tensor& x, const Ints& axes) {
  using Setting = tensor::OpCall::Setting;
  return Recorded({"Transpose", {x}, {{"axes", axes.empty() ? Setting() : Setting(Shape(axes))}}},
                  [&] {
                    Dims permutation = ResolveAxes(axes, x.rank());
                    if (axes.empty()) std::ranges::reverse(permutation);
                    return Wrap(ir::Transpose(ValueOf(x), permutation));
                  });
}

Tensor MoveAxis(const Tensor& x, int64_t source, int64_t destination) {
  const int64_t moved = ResolveAxis(source, x.rank());
  Dims permutation = ir::AxesBesides(x.rank(), {moved});
  permutation.insert(permutation.begin() + ResolveAxis(destination, x.rank()), moved);
  return Transpose(x, permutation);
}

Tensor SwapAxes(const Tensor& x, int64_t first, int64_t second) {
  Dims permutation = ir::AxesBesides(x.rank());
  std::swap(permutation[ResolveAxis(first, x.rank())], permutation[ResolveAxis(second, x.rank())]);
  return Transpose(x, permutation);
}

Tensor BroadcastTo(const Tensor& x, const Sizes& shape) {
  const ir::Sizes sizes = tensor::DimsOf(shape);
  return Recorded({"BroadcastTo", {x}, {{"shape", ir::ToShape(sizes)}}},
                  [&] { return Wrap(ir::BroadcastTo(ValueOf(x), sizes)); });
}

Tensor Flip(const Tensor& x, const Ints& axes) {
  return Recorded({"Flip", {x}, {{"axis", axes}}},
                  [&] { return Wrap(ir::Reverse(ValueOf(x), ResolveAxes(axes, x.rank()))); });
}

Tensor Repeat(const Tensor& x, int64_t times, int64_t axis) {
  if (times < 0) throw Error(fmt::format("Nothing can be repeated {} times.", times));
  return Recorded({"Repeat", {x}, {{"repeats", times}, {"axis", axis}}}, [&] {
    const int64_t along = ResolveAxis(axis, x.rank());
    ir::Sizes merged = tensor::DimsOf(x.sizes()), spread = merged;
    spread.insert(spread.begin() + along + 1, times);
    merged[along] = merged[along] * times;
    return Wrap(ir::Reshape(ir::Unreduce(ValueOf(x), spread, {along + 1}), merged));
  });
}

Tensor Tile(const Tensor& x, const Ints& times) {
  return Recorded({"Tile", {x}, {{"repeats", Shape(times)}}}, [&] {
    const size_t rank = std::max<size_t>(x.rank(), times.size());
    const ir::Sizes sizes = ir::Join(ir::Sizes(rank - x.rank(), 1), tensor::DimsOf(x.sizes()));
    const ir::Sizes counts = tensor::DimsOf(ir::Join(Dims(rank - times.size(), 1), times));
    ir::Sizes spread, merged;
    Dims copies;
    for (size_t axis = 0; axis < rank; ++axis) {
      copies.push_back(std::ssize(spread));
      spread.insert(spread.end(), {counts[axis], sizes[axis]});
      merged.push_back(sizes[axis] * counts[axis]);
    }
    return Wrap(ir::Reshape(ir::Unreduce(ir::Reshape(ValueOf(x), sizes), spread, copies), merged));
  });
}

Tensor Concatenate(const std::vector<Tensor>& parts, int64_t axis) {
  if (parts.empty()) throw Error("There are no tensors to join.");
  return Recorded({"Concatenate", std::vector<Tensors>{parts}, {{"axis", axis}}}, [&] {
    const DType dtype = tensor::ResultType(parts);
    std::vector<ir::Value> values;
    values.reserve(parts.size());
    for (const Tensor& part : parts) values.push_back(ValueOf(part, dtype));
    return Wrap(ir::Concatenate(std::move(values), ResolveAxis(axis, parts[0].rank())));
  });
}

Tensor Stack(const std::vector<Tensor>& parts, int64_t axis) {
  return Recorded({"Stack", std::vector<Tensors>{parts}, {{"axis", axis}}}, [&] {
    std::vector<Tensor> expanded;
    expanded.reserve(parts.size());
    for (const Tensor& part : parts) expanded.push_back(ExpandDims(part, axis));
    return Concatenate(expanded, axis);
  });
}

std::vector<Tensor> Split(const Tensor& x, int64_t sections, int64_t axis) {
  const int64_t size = x.shape(axis);
  if (sections < 1 || (size != kNone && size % sections != 0)) {
    throw Error(fmt::format("The axis {} of the shape {} does not split into {} equal parts.", axis,
                            ShapeToString(x.shape()), sections));
  }
  limits::CheckCount("parts", sections);
  const auto formula = [&] {
    if (size == kNone) return std::vector<Tensor>(sections, x);
    Ints positions;
    for (int64_t i = 1; i < sections; ++i) positions.push_back(i * size / sections);
    return SplitAt(x, positions, axis);
  };
  return tensor::RecordedAll({"Split", {x}, {{"indices_or_sections", sections}, {"axis", axis}}},
                             formula)
      .Flatten();
}

std::vector<Tensor> SplitAt(const Tensor& x, const Ints& positions, int64_t axis) {
  const auto formula = [&] {
    std::vector<Index> indices(ResolveAxis(axis, x.rank()) + 1, kAll);
    std::vector<Tensor> parts;
    for (size_t i = 0; i <= positions.size(); ++i) {
      indices.back() = Range{i == 0 ? 0 : positions[i - 1],
                             i < positions.size() ? std::optional(positions[i]) : std::nullopt};
      parts.push_back(GetItem(x, indices));
    }
    return parts;
  };
  return tensor::RecordedAll(
             {"Split", {x}, {{"indices_or_sections", Shape(positions)}, {"axis", axis}}}, formula)
      .Flatten();
}

Tensor Pad(const Tensor& x, const PadWidths& widths, double value) {
  Dims low;
  Dims high;
  for (const auto& [before, after] : widths) {
    low.push_back(before);
    high.push_back(after);
  }
  return Recorded({"Pad", {x}, {{"pad_width", widths}, {"constant_values", value}}}, [&] {
    const ir::Value operand = ValueOf(x);
    return Wrap(ir::Pad(operand, low, high, ir::ScalarLike(operand, value)));
  });
}

Tensor GetItem(const Tensor& x, const std::vector<Index>& indices) {
  return Recorded({"GetItem", {x}, {{"key", indices}}}, [&] {
    ir::Strided from;
    Dims reversed;
    Sizes counts, kept;
    for (const Index& index : SpellOut(indices, x.impl().spec.shape)) {
      const int64_t axis = std::ssize(counts);
      if (std::holds_alternative<NewAxis>(index)) {
        kept.emplace_back(1);
        continue;
      }
      const auto* range = std::get_if<Range>(&index);
      const AxisSlice slice = range != nullptr ? SliceOf(*range, x.size(axis))
                                               : SliceOf(std::get<int64_t>(index), x.size(axis));
      from.start.push_back(slice.start.dim());
      from.strides.push_back(slice.stride);
      counts.push_back(slice.count);
      if (slice.from_end) reversed.push_back(axis);
      if (range != nullptr) kept.push_back(slice.count);
    }
    const ir::Value whole = reversed.empty() ? ValueOf(x) : ir::Reverse(ValueOf(x), reversed);
    return Wrap(
        ir::Reshape(ir::SliceOfSizes(whole, from, tensor::DimsOf(counts)), tensor::DimsOf(kept)));
  });
}

Tensor Take(const Tensor& x, const Tensor& indices, int64_t axis) {
  return Recorded({"Take", {x, indices}, {{"axis", axis}}}, [&] {
    const ir::Value positions = ValueOf(tensor::WrappedIndices(indices, x.size(axis)));
    return Wrap(ir::Gather(ValueOf(x), positions, ResolveAxis(axis, x.rank())));
  });
}

Tensor TakeAlongAxis(const Tensor& x, const Tensor& indices, int64_t axis) {
  return Recorded({"TakeAlongAxis", {x, indices}, {{"axis", axis}}}, [&] {
    if (indices.rank() != x.rank()) {
      throw Error(fmt::format("TakeAlongAxis needs indices of the rank of {}, but got shape {}.",
                              ShapeToString(x.shape()), ShapeToString(indices.shape())));
    }
    // Any other axis is a batch axis of both, or else belongs to the one whose size is not 1 there.
    const int64_t along = ResolveAxis(axis, x.rank());
    Dims batch, of_table, of_indices;
    for (const int64_t other : ir::AxesBesides(x.rank(), {along})) {
      const ir::Dim size = x.size(other).dim(), count = indices.size(other).dim();
      if (!MayBeEqual(size, count) && size != 1 && count != 1) {
        throw Error(fmt::format("TakeAlongAxis cannot broadcast indices of shape {} against {}.",
                                ShapeToString(indices.shape()), ShapeToString(x.shape())));
      }
      ((size == 1) == (count == 1) ? batch : (count == 1 ? of_table : of_indices)).push_back(other);
    }
    const auto arranged = [&](ir::Value value, const Dims& own, const Dims& of_size_one) {
      const Dims kept = ir::Join(ir::Join(batch, {along}), own);
      return ir::Reshape(ir::Transpose(value, ir::Join(kept, of_size_one)),
                         ir::Pick(value.sizes(), kept));
    };
    const ir::Value positions = ValueOf(tensor::WrappedIndices(indices, x.size(along)));
    const ir::Value taken = ir::Gather(arranged(ValueOf(x), of_table, of_indices),
                                       {arranged(positions, of_indices, of_table)},
                                       {.axis = std::ssize(batch), .batch = std::ssize(batch)});
    const Dims order = ir::Join(ir::Join(batch, {along}), ir::Join(of_indices, of_table));
    return Wrap(ir::Transpose(taken, ir::InversePermutation(order)));
  });
}

Tensor OneHot(const Tensor& indices, int64_t classes, DType dtype) {
  return Recorded({"OneHot", {indices}, {{"num_classes", classes}, {"dtype", dtype}}},
                  [&] { return Cast(Equal(ExpandDims(indices, -1), Arange(classes)), dtype); });
}

Tensor tensor::CountIndices(const Tensor& indices, int64_t classes, const Tensor& weights) {
  const auto formula = [&] {
    const int64_t counted = indices.rank() > 1 ? 1 : 0, last = indices.rank() - 1;
    const Tensor amounts = Where(IsWithin(indices, 0, classes), weights, ZerosLike(weights));
    const Tensor moved = MoveAxis(AsIndices(indices), counted, -1);
    const ir::Value positions = ValueOf(moved);
    Sizes shape = moved.sizes();
    shape.back() = classes;
    Tensor zeros = Zeros(shape, weights.dtype());
    if (classes == 0) return zeros;
    return Wrap(ir::Scatter(ir::Op::kScatterAdd, ValueOf(zeros),
                            ValueOf(MoveAxis(amounts, counted, -1)), {positions},
                            {.axis = last, .batch = last}));
  };
  return InTrace(formula).leaf();
}

}  // namespace kerf
