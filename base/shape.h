// The sizes of an array's axes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/base/api.h"

namespace kerf {

using Shape = std::vector<std::int64_t>;

// The size of an axis that is not known until the model runs: Keras's None.
inline constexpr std::int64_t kNone = -1;

// The number of elements, or kNone if an axis is unknown. Throws Error if it overflows.
KERF_API std::int64_t ElementCount(const Shape& shape);

// As Keras prints it: "(None, 28, 28)".
KERF_API std::string ShapeToString(const Shape& shape);

}  // namespace kerf
