// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "kerf/ir/api.h"

namespace kerf {

enum class DType : std::uint8_t { kFloat32, kFloat64, kInt32, kInt64, kUInt8, kBool };

// The name that Keras and numpy use, such as "float32".
KERF_API std::string_view DTypeName(DType dtype);
KERF_API std::optional<DType> ParseDType(std::string_view name);

KERF_API std::size_t ByteSize(DType dtype);
KERF_API bool IsFloat(DType dtype);

template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return DType::kInt32;
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    return DType::kInt64;
  } else if constexpr (std::is_same_v<T, std::uint8_t>) {
    return DType::kUInt8;
  } else {
    static_assert(std::is_same_v<T, bool>, "use float, double, int32_t, int64_t, uint8_t or bool");
    return DType::kBool;
  }
}

}  // namespace kerf
