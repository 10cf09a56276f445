// From a DType known at run time to the C++ type of its elements, and conversions between those.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "kerf/base/dtype.h"
#include "kerf/base/error.h"

namespace kerf {

template <typename T>
inline constexpr bool kIsNarrowFloat = std::is_class_v<T>;

// Calls `visit` with a zero of the element type, which must be one of numbers.
template <size_t kRow = 0, typename Visitor>
auto WithElementType(DType dtype, const Visitor& visit) {
  const auto& row = std::get<kRow>(kDTypeTable);
  if constexpr (kRow + 1 < kDTypes.size()) {
    if (row.dtype != dtype) return WithElementType<kRow + 1>(dtype, visit);
  } else if (row.dtype != dtype) {
    throw Error("Strings and numbers do not convert. Use a layer such as StringLookup or Hashing.");
  }
  return visit([]<typename T>(const DTypeRow<T>&) { return T{}; }(row));
}

// A cast that is defined for every input. Integers wrap, floats saturate as integers, and NaN
// becomes zero. Casts to and from a narrow float go through float, as TensorFlow's do.
template <typename To, typename From>
To ConvertElement(From value) {
  if constexpr (kIsNarrowFloat<From>) {
    return ConvertElement<To>(static_cast<float>(value));
  } else if constexpr (kIsNarrowFloat<To>) {
    return To(static_cast<float>(value));
  } else {
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                  !std::is_same_v<To, bool>) {
      using Limits = std::numeric_limits<To>;
      if (std::isnan(value)) return 0;
      if (value <= static_cast<From>(Limits::min())) return Limits::min();
      if (value >= static_cast<From>(Limits::max())) return Limits::max();
    }
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): an int8 is a number.
  }
}

}  // namespace kerf
