// Keras's regularizers and constraints. Each is also known by name, such as "l2" or "max_norm".
#pragma once

#include <string>

#include "kerf/base/api.h"
#include "kerf/graph/named_function.h"

namespace kerf {
namespace regularizers {

KERF_API Regularizer L1(double l1 = 0.01);
KERF_API Regularizer L2(double l2 = 0.01);
KERF_API Regularizer L1L2(double l1, double l2);
// Draws a matrix's "rows" or "columns" towards right angles with each other.
KERF_API Regularizer Orthogonal(double factor = 0.01, const std::string& mode = "rows");

}  // namespace regularizers

namespace constraints {

// Norms are Euclidean, and taken over `axis`.

KERF_API Constraint NonNeg();
KERF_API Constraint MaxNorm(double max_value = 2, const Ints& axis = 0);
KERF_API Constraint UnitNorm(const Ints& axis = 0);
// Moves each norm the fraction `rate` of its way into the interval.
KERF_API Constraint MinMaxNorm(double min_value = 0, double max_value = 1, double rate = 1,
                               const Ints& axis = 0);

}  // namespace constraints
}  // namespace kerf
