// How targets, weights and masks line up with predictions, for losses and metrics alike.
#pragma once

#include <cstdint>
#include <utility>

#include "kerf/tensor/tensor.h"

namespace kerf::training {

// Keras's backend.epsilon().
inline constexpr double kEpsilon = 1e-7;

// Both as the predictions' floating-point type.
std::pair<Tensor, Tensor> AsFloats(const Tensor& y_true, const Tensor& y_pred);

// Keras's rule for ranks that differ by a last axis of size 1: a vector gains that axis, and
// otherwise the other tensor loses it.
std::pair<Tensor, Tensor> MatchRanks(Tensor first, Tensor second);

// Throws Error unless each target stands for one prediction, or for a whole axis of them.
void CheckComparable(const Tensor& y_true, const Tensor& y_pred);

// One class for each row of `scores`, whose last axis is over the classes.
Tensor ClassLabels(const Tensor& labels, const Tensor& scores);

// `weight`, which is for the leading axes of `values`, with their shape.
Tensor Spread(const Tensor& weight, const Tensor& values);

// The product of two weights or masks, either of which may be no tensor.
Tensor CombineWeights(const Tensor& first, const Tensor& second);

}  // namespace kerf::training
