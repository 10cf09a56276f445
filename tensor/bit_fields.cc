#include "tensor/bit_fields.h"

#include "ir/builder.h"
#include "tensor/trace.h"

namespace kerf::tensor {

Tensor BitFields(const Tensor& bytes, int bits, int64_t count, bool are_signed) {
  using ir::Op;
  const ir::Value packed = ir::Convert(ValueOf(bytes), DType::kUInt8);
  const int64_t last = packed.rank() - 1, per_byte = 8 / bits;
  const ir::Sizes split = ir::Join<ir::Dim>(packed.sizes(), {per_byte});
  const auto with = [](Op op, ir::Value x, int number) {
    return ir::Apply(op, {x, ScalarLike(x, number)});
  };
  const ir::Value shifts =
      ir::Iota(packed.function(), ir::Type::Of(DType::kUInt8, split), {last + 1}) * bits;
  ir::Value fields =
      with(Op::kAnd, ir::Apply(Op::kShiftRight, {ir::Unreduce(packed, split, {last + 1}), shifts}),
           (1 << bits) - 1);
  if (const int sign = 1 << (bits - 1); are_signed)
    fields = ir::Convert(with(Op::kXor, fields, sign), DType::kInt8) - sign;
  const ir::Sizes joined = packed.type().WithSize(last, packed.size(last) * per_byte).sizes();
  return Wrap(ir::SliceAxis(ir::Reshape(fields, joined), last, 0, count));
}

}  // namespace kerf::tensor
