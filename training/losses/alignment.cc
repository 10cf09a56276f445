#include "training/losses/alignment.h"

#include <fmt/format.h>

#include "kerf/tensor/ops.h"
#include "tensor/checks.h"

namespace kerf::training {
namespace {

bool Broadcasts(const Sizes& from, const Sizes& to) {
  return std::ranges::equal(
      from, to, [](const Size& a, const Size& b) { return a.Is(1) || a == b || a == 1; });
}

}  // namespace

std::pair<Tensor, Tensor> AsFloats(const Tensor& y_true, const Tensor& y_pred) {
  if (IsFloat(y_pred.dtype())) return {Cast(y_true, y_pred.dtype()), y_pred};
  return {Cast(y_true, DType::kFloat32), Cast(y_pred, DType::kFloat32)};
}

std::pair<Tensor, Tensor> MatchRanks(Tensor first, Tensor second) {
  Tensor& longer = first.rank() > second.rank() ? first : second;
  Tensor& shorter = first.rank() > second.rank() ? second : first;
  if (longer.rank() == shorter.rank() + 1 && longer.size(-1) == 1) {
    if (shorter.rank() == 1) {
      shorter = ExpandDims(shorter, 1);
    } else {
      longer = Squeeze(longer, -1);
    }
  }
  return {first, second};
}

void CheckComparable(const Tensor& y_true, const Tensor& y_pred) {
  if (Broadcasts(y_true.sizes(), y_pred.sizes())) return;
  throw Error(fmt::format("Targets of shape {} do not fit predictions of shape {}.",
                          ShapeToString(y_true.shape()), ShapeToString(y_pred.shape())));
}

Tensor ClassLabels(const Tensor& labels, const Tensor& scores) {
  Sizes rows = scores.sizes();
  if (!rows.empty()) rows.back() = 1;
  const bool is_column = labels.sizes() == rows;
  if (!rows.empty()) rows.pop_back();
  if (!is_column && labels.sizes() != rows) {
    throw Error(fmt::format(
        "Predictions of shape {} need class numbers of shape {}, but the targets have shape {}. "
        "For one-hot targets, leave \"sparse\" out of the name.",
        ShapeToString(scores.shape()), ShapeToString(rows.numbers()),
        ShapeToString(labels.shape())));
  }
  return tensor::AsIndices(Reshape(labels, rows));
}

Tensor Spread(const Tensor& weight, const Tensor& values) {
  Sizes shape = weight.sizes();
  while (std::ssize(shape) > values.rank() && shape.back() == 1) shape.pop_back();
  while (std::ssize(shape) < values.rank()) shape.emplace_back(1);
  if (!Broadcasts(shape, values.sizes())) {
    throw Error(fmt::format("Sample weights of shape {} do not fit values of shape {}.",
                            ShapeToString(weight.shape()), ShapeToString(values.shape())));
  }
  return BroadcastTo(Reshape(Cast(weight, values.dtype()), shape), values.sizes());
}

Tensor CombineWeights(const Tensor& first, const Tensor& second) {
  if (!first || !second) return first ? first : second;
  if (first.rank() > second.rank()) return CombineWeights(second, first);
  const Tensor finer = Cast(second, DType::kFloat32);
  return Spread(first, finer) * finer;
}

}  // namespace kerf::training
