#include "kerf/tensor/bits.h"

#include <fmt/format.h>

#include "ir/builder.h"
#include "kerf/base/error.h"
#include "tensor/lazy.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using ir::Op;
using tensor::ValueOf;
using tensor::Wrap;

Tensor OnBits(Op op, const Tensor& x, const Tensor& y) {
  const DType dtype = tensor::ResultType({x, y});
  if (IsFloat(dtype))
    throw Error(fmt::format("A bitwise op takes integers, but got {}.", DTypeName(dtype)));
  const auto formula = [&] { return Wrap(ir::Apply(op, {ValueOf(x, dtype), ValueOf(y, dtype)})); };
  return tensor::InTrace(formula).leaf();
}

}  // namespace

Tensor BitwiseAnd(const Tensor& x, const Tensor& y) { return OnBits(Op::kAnd, x, y); }
Tensor BitwiseOr(const Tensor& x, const Tensor& y) { return OnBits(Op::kOr, x, y); }
Tensor BitwiseXor(const Tensor& x, const Tensor& y) { return OnBits(Op::kXor, x, y); }
Tensor LeftShift(const Tensor& x, const Tensor& count) { return OnBits(Op::kShiftLeft, x, count); }
Tensor RightShift(const Tensor& x, const Tensor& count) {
  return OnBits(Op::kShiftRight, x, count);
}

Tensor Bitcast(const Tensor& x, DType dtype) {
  return tensor::InTrace([&] { return Wrap(ir::Bitcast(ValueOf(x), dtype)); }).leaf();
}

}  // namespace kerf
