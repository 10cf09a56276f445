// Operators that read or write at places that values decide.
#include "kerf/tensor/indexing.h"

#include "ir/builder.h"
#include "onnx/node.h"
#include "tensor/checks.h"
#include "tensor/trace.h"

namespace kerf::onnx {
namespace {

// An index that is known takes no check, and no gather.
Tensors Pick(Node& x) {
  const int64_t axis = x.axis(0);
  if (x[1].rank() == 0 && tensor::IsConstant(x[1])) return Along(x[0], axis, x.size(1).number());
  return Take(x[0], x[1], axis);
}

// Each element's place along an axis of a tensor like `x`.
Tensor PlacesAlong(const Tensor& x, int64_t axis) {
  return OnAxis(Arange(x.size(axis)), axis, x.rank());
}

// An index for each axis: `along` for one, and for the others each element's own place.
TensorList WithOwnPlaces(const Tensor& along, int64_t axis) {
  TensorList indices;
  for (int64_t i = 0; i < along.rank(); ++i)
    indices.push_back(i == axis ? along : PlacesAlong(along, i));
  return indices;
}

// The indices of GatherND and ScatterND, after one for each batch axis.
TensorList Coordinates(const Tensor& tuples, int64_t batch_axes) {
  Require(batch_axes >= 0 && batch_axes < tuples.rank(), "Its indices have too few axes.");
  TensorList indices;
  for (int64_t axis = 0; axis < batch_axes; ++axis)
    indices.push_back(OnAxis(Arange(tuples.size(axis)), axis, tuples.rank() - 1));
  for (int64_t i = 0; i < tuples.shape(-1); ++i) indices.push_back(Along(tuples, -1, i));
  return indices;
}

Tensor Scattered(Node& x, const TensorList& indices) {
  const std::string reduction =
      x.choice("reduction", {"none", "add", "sub", "mul", "max", "min", "mean"});
  if (reduction == "mean") {
    const Tensor sums = Scatter(Wide(x[0]), indices, Wide(x[2]), ScatterMode::kAdd);
    const Tensor counts =
        Scatter(OnesLike(sums), indices, OnesLike(x[2], sums.dtype()), ScatterMode::kAdd);
    return Cast(IsFloat(sums.dtype()) ? sums / counts : FloorDivide(sums, counts), x[0].dtype());
  }
  static const std::map<std::string, ScatterMode> kModes = {
      {"none", ScatterMode::kSet},     {"add", ScatterMode::kAdd}, {"sub", ScatterMode::kAdd},
      {"mul", ScatterMode::kMultiply}, {"max", ScatterMode::kMax}, {"min", ScatterMode::kMin}};
  return Scatter(x[0], indices, reduction == "sub" ? -x[2] : x[2], kModes.at(reduction));
}

Tensors ScatterElements(Node& x) { return Scattered(x, WithOwnPlaces(x[1], x.axis(0))); }

// Each sample writes its steps into a cache, from its own start.
Tensors TensorScatter(Node& x) {
  const int64_t axis = x.axis(-2);
  const Tensor start = x.optional(2) ? OnAxis(x[2], 0, axis + 1) : 0;
  const Tensor steps = start + Arange(x[1].size(axis));
  TensorList indices;
  for (int64_t i = 0; i < axis; ++i) indices.push_back(OnAxis(Arange(x[1].size(i)), i, axis + 1));
  indices.push_back(
      x.choice("mode", {"linear", "circular"}) == "linear" ? steps : Mod(steps, x[0].size(axis)));
  return Scatter(x[0], indices, x[1]);
}

Tensors Compress(Node& x) {
  const Tensor places = Nonzero(x[1]).at(0);
  return x.has("axis") ? Take(x[0], places, x.axis()) : Take(Reshape(x[0], {-1}), places, 0);
}

Tensors ReverseSequence(Node& x) {
  const int64_t time = x.integer("time_axis", 0);
  const Tensor length = OnAxis(x[1], x.integer("batch_axis", 1), x[0].rank()),
               steps = PlacesAlong(x[0], time);
  return TakeAlongAxis(
      x[0], BroadcastTo(Where(steps < length, length - 1 - steps, steps), x[0].sizes()), time);
}

Tensors Largest(Node& x) {
  x.Ignore("sorted");
  const int64_t axis = x.axis(-1);
  const Size count = x.optional(1) ? x.size(1) : x.integer("k");
  const ir::Value rows = tensor::ValueOf(MoveAxis(x[0], axis, -1));
  const ir::Value places = ir::Argsort(rows, count.dim(), x.flag("largest", true));
  return {MoveAxis(tensor::Wrap(ir::TakeAlongLastAxis(rows, places)), -1, axis),
          MoveAxis(Cast(tensor::Wrap(places), DType::kInt64), -1, axis)};
}

// The elements, where each first comes, which each of the input's is, and how often each comes.
Tensors Distinct(Node& x) {
  Require(!x.has("axis") || x[0].rank() == 1, "Kerf implements no axis for it, but for a vector.");
  x.Ignore("axis");
  const Tensor flat = Reshape(x[0], {-1});
  const Tensor order = tensor::Wrap(ir::Argsort(tensor::ValueOf(flat), flat.size(0).dim()));
  const Tensor sorted = Take(flat, order, 0), places = Arange(flat.size(0));
  const Tensor is_new =
      LogicalOr(Equal(places, 0), NotEqual(sorted, tensor::TakeClamped(sorted, places - 1, 0)));
  // Each element's first occurrence, and then the order in which those are to come.
  const Tensor group = Cumsum(Cast(is_new, DType::kInt32), 0) - 1;
  const Tensor first_of_group =
      Scatter(Full(flat.sizes(), INT32_MAX, DType::kInt32), {group}, order, ScatterMode::kMin);
  const Tensor first = Scatter(places, {order}, Take(first_of_group, group, 0));
  const Tensor firsts = x.flag("sorted", true) ? Take(order, Nonzero(is_new)[0], 0)
                                               : Nonzero(Equal(first, places))[0];
  const Tensor numbers = Scatter(places, {firsts}, Arange(firsts.size(0)));
  const Tensor counts = Scatter(ZerosLike(places), {first}, OnesLike(places), ScatterMode::kAdd);
  const auto wide = [](const Tensor& y) { return Cast(y, DType::kInt64); };
  return {Take(flat, firsts, 0), wide(firsts), wide(Take(numbers, first, 0)),
          wide(Take(counts, firsts, 0))};
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"Gather",          Pick},
  {"GatherElements",  KERF_FORMULA(Gather(x[0], WithOwnPlaces(x[1], x.axis(0))))},
  {"GatherND",        KERF_FORMULA(Gather(x[0], Coordinates(x[1], x.integer("batch_dims", 0))))},
  {"Scatter",         ScatterElements},
  {"ScatterElements", ScatterElements},
  {"ScatterND",       KERF_FORMULA(Scattered(x, Coordinates(x[1], 0)))},
  {"TensorScatter",   TensorScatter},
  {"NonZero",         KERF_FORMULA(Cast(Stack(Nonzero(x[0])), DType::kInt64))},
  {"Compress",        Compress},
  {"ReverseSequence", ReverseSequence},
  {"TopK",            Largest},
  {"Unique",          Distinct},
};
// clang-format on

}  // namespace

std::span<const OperatorRow> IndexingRows() { return kRows; }

}  // namespace kerf::onnx
