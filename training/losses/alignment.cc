#include "training/losses/alignment.h"

#include <fmt/format.h>

#include "kerf/tensor/ops.h"
#include "tensor/checks.h"

namespace kerf::training {
namespace {

bool Broadcasts(const Shape& from, const Shape& to) {
  return std::ranges::equal(from, to, [](int64_t a, int64_t b) { return a == b || a == 1; });
}

}  // namespace

std::pair<Tensor, Tensor> AsFloats(const Tensor& y_true, const Tensor& y_pred) {
  if (IsFloat(y_pred.dtype())) return {Cast(y_true, y_pred.dtype()), y_pred};
  return {Cast(y_true, DType::kFloat32), Cast(y_pred, DType::kFloat32)};
}

std::pair<Tensor, Tensor> MatchRanks(Tensor first, Tensor second) {
  Tensor& longer = first.rank() > second.rank() ? first : second;
  Tensor& shorter = first.rank() > second.rank() ? second : first;
  if (longer.rank() == shorter.rank() + 1 && longer.shape(-1) == 1) {
    if (shorter.rank() == 1) {
      shorter = Reshape(shorter, {shorter.shape(0), 1});
    } else {
      longer = Reshape(longer, Shape(longer.shape().begin(), longer.shape().end() - 1));
    }
  }
  return {first, second};
}

void CheckComparable(const Tensor& y_true, const Tensor& y_pred) {
  if (Broadcasts(y_true.shape(), y_pred.shape())) return;
  throw Error(fmt::format("Targets of shape {} do not fit predictions of shape {}.",
                          ShapeToString(y_true.shape()), ShapeToString(y_pred.shape())));
}

Tensor ClassLabels(const Tensor& labels, const Tensor& scores) {
  Shape rows = scores.shape();
  if (!rows.empty()) rows.back() = 1;
  const bool is_column = labels.shape() == rows;
  if (!rows.empty()) rows.pop_back();
  if (!is_column && labels.shape() != rows) {
    throw Error(fmt::format(
        "Predictions of shape {} need class numbers of shape {}, but the targets have shape {}. "
        "For one-hot targets, leave \"sparse\" out of the name.",
        ShapeToString(scores.shape()), ShapeToString(rows), ShapeToString(labels.shape())));
  }
  return tensor::AsIndices(Reshape(labels, rows));
}

Tensor Spread(const Tensor& weight, const Tensor& values) {
  Shape shape = weight.shape();
  while (std::ssize(shape) > values.rank() && shape.back() == 1) shape.pop_back();
  while (std::ssize(shape) < values.rank()) shape.push_back(1);
  if (!Broadcasts(shape, values.shape())) {
    throw Error(fmt::format("Sample weights of shape {} do not fit values of shape {}.",
                            ShapeToString(weight.shape()), ShapeToString(values.shape())));
  }
  return BroadcastTo(Reshape(Cast(weight, values.dtype()), shape), values.shape());
}

Tensor CombineWeights(const Tensor& first, const Tensor& second) {
  if (!first || !second) return first ? first : second;
  if (first.rank() > second.rank()) return CombineWeights(second, first);
  const Tensor finer = Cast(second, DType::kFloat32);
  return Spread(first, finer) * finer;
}

}  // namespace kerf::training
