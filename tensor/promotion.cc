#include "tensor/promotion.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "tensor/tensor_impl.h"

namespace kerf::tensor {
namespace {

int KindOf(DType dtype) { return IsFloat(dtype) ? 2 : static_cast<int>(dtype != DType::kBool); }

}  // namespace

DType Promote(DType x, DType y) {
  if (x == y || KindOf(x) != KindOf(y)) return KindOf(x) > KindOf(y) ? x : y;
  const DTypeInfo &a = InfoOf(x), &b = InfoOf(y);
  if (a.kind == b.kind) return a.bits == b.bits ? DType::kFloat32 : (a.bits > b.bits ? x : y);
  const int bits = std::max(a.digits, b.digits) + 1;
  return FindDType(DTypeInfo::kSigned, std::bit_ceil<size_t>(bits) / 8).value_or(DType::kFloat32);
}

bool IsNumber(const Tensor& tensor) {
  const Traced* traced = As<Traced>(tensor);
  return IsWeak(tensor) || (traced != nullptr && traced->weak);
}

DType ResultType(const std::vector<Tensor>& operands) {
  DType strong = DType::kBool;
  DType weak = DType::kBool;
  for (const Tensor& operand : operands) {
    DType& widest = IsNumber(operand) ? weak : strong;
    widest = Promote(widest, operand.dtype());
  }
  if (IsFloat(weak) && !std::ranges::all_of(operands, IsNumber)) weak = DType::kFloat32;
  return KindOf(weak) > KindOf(strong) ? weak : strong;
}

DType FloatResultType(const std::vector<Tensor>& operands) {
  const DType dtype = ResultType(operands);
  return IsFloat(dtype) ? dtype : DType::kFloat32;
}

int64_t ResolveAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    throw Error(fmt::format("A tensor of rank {} has no axis {}.", rank, axis));
  }
  return axis < 0 ? axis + rank : axis;
}

ir::Dims ResolveAxes(const Ints& axes, int64_t rank) {
  if (axes.empty()) return ir::AxesBesides(rank);
  ir::Dims resolved;
  for (const int64_t axis : axes) {
    if (ir::Contains(resolved, ResolveAxis(axis, rank))) {
      throw Error(fmt::format("The axis {} is given twice.", axis));
    }
    resolved.push_back(ResolveAxis(axis, rank));
  }
  return resolved;
}

}  // namespace kerf::tensor
