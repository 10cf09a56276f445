#include "kerf/base/dtype.h"

namespace kerf {

std::optional<DType> ParseDType(std::string_view name) {
  for (const DTypeInfo& info : kElementTypes) {
    if (info.name == name) return info.dtype;
  }
  return std::nullopt;
}

std::optional<DType> FindDType(char kind, std::size_t bytes) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.kind == kind && ByteSize(info.dtype) == bytes && info.dtype != DType::kBFloat16)
      return info.dtype;
  }
  return std::nullopt;
}

}  // namespace kerf
