// How Keras spells shapes, axes, indices, constants and types in a config.
#pragma once

#include <string_view>
#include <vector>

#include "kerf/base/config.h"
#include "kerf/tensor/tensor.h"

namespace kerf::graph {

// The list inside the object that Keras wraps a tuple in. Anything else is left as it is.
const Config& Untupled(const Config& config);

Config ShapeToConfig(const Shape& shape);
Shape ShapeFromConfig(const Config& config);

// Null for none, a number for one, and otherwise a list.
Config AxesToConfig(const Ints& axes);
Ints AxesFromConfig(const Config& config);

Config IndicesToConfig(const std::vector<Index>& indices);
std::vector<Index> IndicesFromConfig(const Config& config);

// A number or nested lists, without the type that ConstantToConfig gives an array.
Config ConstantToLists(const Tensor& constant);
Config ConstantToConfig(const Tensor& constant);
// No tensor if `config` is not a number or an array.
Tensor ConstantFromConfig(const Config& config);

// Throws Error for one that Kerf lacks.
DType DTypeFromName(std::string_view name);

}  // namespace kerf::graph
