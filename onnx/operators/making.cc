// New tensors: constants, shapes, ranges and random draws.
#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "kerf/tensor/indexing.h"
#include "kerf/tensor/random.h"
#include "onnx/node.h"
#include "tensor/trace.h"

namespace kerf::onnx {
namespace {

Tensors Constant(Node& x) {
  if (x.has("value_int")) return Tensor(Array({}, {x.integer("value_int")}));
  if (x.has("value_float"))
    return Tensor(Array({}, {x.number("value_float")}).AsType(DType::kFloat32));
  if (x.has("value_ints")) {
    const Shape values = x.ints("value_ints");
    return Tensor(Array({std::ssize(values)}, values));
  }
  if (x.has("value_floats")) {
    const std::vector<double> values = x.numbers("value_floats");
    return Tensor(Array({std::ssize(values)}, values).AsType(DType::kFloat32));
  }
  if (!x.has("value")) x.RefuseUnread();
  return Tensor(x.array("value"));
}

Tensor AsInt64(const Size& size) {
  return tensor::Wrap(ir::SizeLike(tensor::ValueOf(Zeros({}, DType::kInt64)), size.dim()));
}

Tensors ShapeOf(Node& x) {
  const int64_t rank = x[0].rank();
  const auto clamped = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamped(x.integer("start", 0)),
                end = std::max(start, clamped(x.integer("end", rank)));
  const Sizes all = x[0].sizes(), sizes(all.begin() + start, all.begin() + end);
  if (std::ranges::none_of(sizes, &Size::is_free))
    return Tensor(Array({end - start}, sizes.numbers()));
  TensorList parts;
  std::ranges::transform(sizes, std::back_inserter(parts), AsInt64);
  return Stack(parts);
}

Sizes ShapeIn(Node& x, size_t input) {
  Sizes sizes = x.sizes(input);
  Require(std::ranges::all_of(sizes, [](const Size& size) { return size.is_free() || size >= 0; }),
          "A size is negative.");
  return sizes;
}

Tensors ConstantOfShape(Node& x) {
  return BroadcastTo(Reshape(x.has("value") ? x.array("value") : Array::Zeros({}), {}),
                     ShapeIn(x, 0));
}

// Its length is a number, an expression in free sizes, or else is computed as the program runs.
Tensor PlacesInRange(Node& x) {
  if (IsInteger(x[0].dtype())) {
    const auto start = x.known().SizesIn(x[0]), limit = x.known().SizesIn(x[1]),
               delta = x.known().SizesIn(x[2]);
    if (start && limit && delta) {
      const int64_t step = x.size(2).number();
      Require(step != 0 && step != INT64_MIN, "Its step is zero, or too large.");
      const Size span = step > 0 ? x.size(1) - x.size(0) : x.size(0) - x.size(1);
      return Arange(span >= 0 ? FloorDivide(span + (std::abs(step) - 1), std::abs(step)) : 0);
    }
  }
  const auto exact = [&](size_t input) { return Cast(Reshape(x[input], {}), DType::kFloat64); };
  const Tensor count = Cast(Maximum(Ceil((exact(1) - exact(0)) / exact(2)), 0), DType::kInt64);
  const bool is_constant = std::ranges::all_of(x.from(0), tensor::IsConstant);
  const std::optional<Sizes> known = is_constant ? x.known().SizesIn(count) : std::nullopt;
  return known ? Arange(known->at(0)) : ArangeTo(count);
}

Tensors MakeRange(Node& x) {
  x.Ignore("stash_type");
  const Tensor start = Wide(Reshape(x[0], {}));
  return Cast(start + Cast(PlacesInRange(x), start.dtype()) * Wide(Reshape(x[2], {})),
              x[0].dtype());
}

Tensors EyeLike(Node& x) {
  Require(x[0].rank() == 2, "It takes a matrix.");
  const Tensor diagonals =
      Arange(x[0].size(1), DType::kInt64) - ExpandDims(Arange(x[0].size(0)), 1);
  return Cast(Equal(diagonals, x.integer("k", 0)), x.dtype("dtype", x[0].dtype()));
}

Tensors MakeOneHot(Node& x) {
  const Size depth = x.size(1);
  const Tensor given = Cast(x[0], DType::kInt64),
               places = ExpandDims(Where(given < 0, given + depth, given), x.integer("axis", -1));
  return Where(Equal(places, OnAxis(Arange(depth), x.integer("axis", -1), places.rank())), x[2][1],
               x[2][0]);
}

// No runtime's draws are another's, so a seed promises nothing that could be kept.
template <bool kIsNormal, bool kIsLike>
Tensors Draw(Node& x) {
  x.Ignore("seed");
  const Sizes shape = kIsLike ? x[0].sizes() : Sizes(x.ints("shape"));
  const DType dtype = x.dtype("dtype", kIsLike ? x[0].dtype() : DType::kFloat32);
  return kIsNormal ? RandomNormal(shape, x.number("mean", 0), x.number("scale", 1), dtype)
                   : RandomUniform(shape, x.number("low", 0), x.number("high", 1), dtype);
}

Tensors Bernoulli(Node& x) {
  x.Ignore("seed");
  return Cast(RandomUniform(x[0].sizes()) < x[0], x.dtype("dtype", x[0].dtype()));
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"Constant",          Constant},
  {"ConstantOfShape",   ConstantOfShape},
  {"Shape",             ShapeOf},
  {"Size",              KERF_FORMULA(AsInt64(x[0].sizes().product()))},
  {"Range",             MakeRange},
  {"EyeLike",           EyeLike},
  {"OneHot",            MakeOneHot},
  {"RandomUniform",     Draw<false, false>},
  {"RandomUniformLike", Draw<false, true>},
  {"RandomNormal",      Draw<true, false>},
  {"RandomNormalLike",  Draw<true, true>},
  {"Bernoulli",         Bernoulli},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> MakingRows() { return kRows; }

}  // namespace kerf::onnx
