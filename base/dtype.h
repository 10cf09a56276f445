// Element types, and the one table of what there is to know about them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

#include "kerf/base/api.h"
#include "kerf/base/float16.h"

namespace kerf {

enum class DType : std::uint8_t {
  kBool,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kString,
};

// An element of an array of strings: bytes that lie elsewhere, usually UTF-8.
struct StringRef {
  const char* data = nullptr;
  std::size_t size = 0;

  std::string_view view() const { return {data, size}; }
};

struct DTypeInfo {
  // The values are numpy's letters.
  enum Kind : char { kBool = 'b', kUnsigned = 'u', kSigned = 'i', kFloat = 'f', kString = 'S' };

  DType dtype;
  Kind kind;
  int bits;                   // In memory. Elements of fewer than 8 would share a byte.
  int digits;                 // Binary ones, of a float's significand or an integer's magnitude.
  std::string_view name;      // Keras's and numpy's.
  std::string_view mnemonic;  // The IR's.
  // In an exported library's header, and among its constants, whose values never change.
  std::string_view c_type;
  int c_constant;
};

template <typename Element>
struct DTypeRow : DTypeInfo {};

// clang-format off
inline constexpr std::tuple kDTypeTable = {
  DTypeRow<bool>         {{DType::kBool,     DTypeInfo::kBool,      8,  1, "bool",     "bool", "uint8_t",   5}},
  DTypeRow<std::uint8_t> {{DType::kUInt8,    DTypeInfo::kUnsigned,  8,  8, "uint8",    "u8",   "uint8_t",   4}},
  DTypeRow<std::uint16_t>{{DType::kUInt16,   DTypeInfo::kUnsigned, 16, 16, "uint16",   "u16",  "uint16_t", 12}},
  DTypeRow<std::uint32_t>{{DType::kUInt32,   DTypeInfo::kUnsigned, 32, 32, "uint32",   "u32",  "uint32_t",  8}},
  DTypeRow<std::uint64_t>{{DType::kUInt64,   DTypeInfo::kUnsigned, 64, 64, "uint64",   "u64",  "uint64_t",  9}},
  DTypeRow<std::int8_t>  {{DType::kInt8,     DTypeInfo::kSigned,    8,  7, "int8",     "i8",   "int8_t",    6}},
  DTypeRow<std::int16_t> {{DType::kInt16,    DTypeInfo::kSigned,   16, 15, "int16",    "i16",  "int16_t",   7}},
  DTypeRow<std::int32_t> {{DType::kInt32,    DTypeInfo::kSigned,   32, 31, "int32",    "i32",  "int32_t",   2}},
  DTypeRow<std::int64_t> {{DType::kInt64,    DTypeInfo::kSigned,   64, 63, "int64",    "i64",  "int64_t",   3}},
  DTypeRow<Float16>      {{DType::kFloat16,  DTypeInfo::kFloat,    16, 11, "float16",  "f16",  "uint16_t", 10}},
  DTypeRow<BFloat16>     {{DType::kBFloat16, DTypeInfo::kFloat,    16,  8, "bfloat16", "bf16", "uint16_t", 11}},
  DTypeRow<float>        {{DType::kFloat32,  DTypeInfo::kFloat,    32, 24, "float32",  "f32",  "float",     0}},
  DTypeRow<double>       {{DType::kFloat64,  DTypeInfo::kFloat,    64, 53, "float64",  "f64",  "double",    1}},
};
// clang-format on

// The types of numbers without their C++ types, in the order of the enum.
inline constexpr auto kDTypes = std::apply(
    [](const auto&... rows) {
      std::array<DTypeInfo, sizeof...(rows)> by_dtype = {};
      ((by_dtype[static_cast<std::size_t>(rows.dtype)] = rows), ...);
      return by_dtype;
    },
    kDTypeTable);

// Those, and strings, which a program can move but has no arithmetic on.
inline constexpr auto kElementTypes = [] {
  std::array<DTypeInfo, kDTypes.size() + 1> all = {};
  for (std::size_t i = 0; i < kDTypes.size(); ++i) all[i] = kDTypes[i];
  all.back() = {DType::kString,
                DTypeInfo::kString,
                8 * sizeof(StringRef),
                0,
                "string",
                "str",
                "kerf_string",
                13};
  return all;
}();

constexpr const DTypeInfo& InfoOf(DType dtype) {
  return kElementTypes[static_cast<std::size_t>(dtype)];
}

template <typename T>
constexpr DType DTypeOf() {
  return std::get<DTypeRow<T>>(kDTypeTable).dtype;
}
template <>
constexpr DType DTypeOf<StringRef>() {
  return DType::kString;
}

// Such as "float32".
constexpr std::string_view DTypeName(DType dtype) { return InfoOf(dtype).name; }
KERF_API std::optional<DType> ParseDType(std::string_view name);
// The type that numpy calls by that letter and size. It has no bfloat16.
KERF_API std::optional<DType> FindDType(char kind, std::size_t bytes);

// Of so many elements.
constexpr std::size_t ByteSize(DType dtype, std::size_t count = 1) {
  return (count * static_cast<std::size_t>(InfoOf(dtype).bits) + 7) / 8;
}

constexpr bool IsFloat(DType dtype) { return InfoOf(dtype).kind == DTypeInfo::kFloat; }
constexpr bool IsInteger(DType dtype) {
  return InfoOf(dtype).kind == DTypeInfo::kSigned || InfoOf(dtype).kind == DTypeInfo::kUnsigned;
}
constexpr bool IsSignedInteger(DType dtype) { return InfoOf(dtype).kind == DTypeInfo::kSigned; }
// Whether it is a float that is only stored, and is computed with as a float32.
constexpr bool IsNarrowFloat(DType dtype) { return IsFloat(dtype) && InfoOf(dtype).bits < 32; }
// The type in which arithmetic on that one is done.
constexpr DType ComputedAs(DType dtype) { return IsNarrowFloat(dtype) ? DType::kFloat32 : dtype; }

}  // namespace kerf
