#include "kerf/ir/dtype.h"

#include <array>

#include "ir/element.h"

namespace kerf {
namespace {

constexpr std::array<std::string_view, ir::kDTypes.size()> kNames = {"float32", "float64", "int32",
                                                                     "int64",   "uint8",   "bool"};

}  // namespace

std::string_view DTypeName(DType dtype) { return kNames[static_cast<size_t>(dtype)]; }

std::optional<DType> ParseDType(std::string_view name) {
  for (const DType dtype : ir::kDTypes) {
    if (DTypeName(dtype) == name) return dtype;
  }
  return std::nullopt;
}

size_t ByteSize(DType dtype) {
  return ir::WithElementType(dtype, [](auto element) { return sizeof(element); });
}

bool IsFloat(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }

}  // namespace kerf
