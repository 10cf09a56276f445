// From elements as a file stores them, in any numeric type and either order, to an Array.
#pragma once

#include <bit>
#include <cstddef>

#include "kerf/base/array.h"

namespace kerf::formats {

struct StoredLayout {
  // numpy's letter: 'b' for bool, 'i' for signed, 'u' for unsigned, 'f' for floating point.
  char kind;
  size_t element_size;
  std::endian byte_order;
  Shape shape;
  bool column_major = false;
};

// The result is a view of `bytes`, which may be unaligned, if they need no conversion. Throws Error
// if they are too few.
Array DecodeElements(const StoredLayout& layout, Array bytes);

}  // namespace kerf::formats
