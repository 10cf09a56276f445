// A bound on how deeply a file may nest, since what is read from it is walked by recursion.
#pragma once

#include <cstddef>

#include "kerf/ir/error.h"

namespace kerf::formats {

inline void CheckNesting(size_t depth) {
  constexpr size_t kDeepestNesting = 256;
  if (depth > kDeepestNesting) throw Error("The data nests more than 256 levels deep.");
}

}  // namespace kerf::formats
