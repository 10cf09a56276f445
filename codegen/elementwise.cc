#include "codegen/elementwise.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "codegen/narrow_floats.h"
#include "codegen/transcendental.h"
#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

using ir::Op;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

// LLVM 21 takes a quotient's lane for zero where it knows both operands' to be, as past the end of
// masked loads, and then drops the select that would replace the NaN. The fence emits no code.
Value* Quotient(Builder& b, Value* x, Value* y) {
  return b.CreateArithmeticFence(b.CreateFDiv(x, y), x->getType());
}

Value* OnFloats(Builder& b, Op op, std::span<Value* const> operands) {
  Value* const x = operands.front();
  Value* const y = operands.back();
  const auto real = [&](double number) { return llvm::ConstantFP::get(x->getType(), number); };
  const auto unary = [&](intrinsic::ID id) { return b.CreateUnaryIntrinsic(id, x); };
  const auto at_least = [&](Value* z, Value* least) {
    return b.CreateSelect(b.CreateFCmpOLT(z, least), least, z);
  };
  // A NaN wins. With a constant for y, as in a clipped ReLU, this is one instruction. All ones are
  // a NaN, and an `or` sets them without taking a port from the multiplications, as a blend would.
  const auto y_if = [&](Value* wins) {
    llvm::Type* const type = x->getType();
    llvm::Type* const bits = type->getWithNewType(b.getIntNTy(type->getScalarSizeInBits()));
    Value* const extreme = b.CreateBitCast(b.CreateSelect(wins, y, x), bits);
    return b.CreateBitCast(b.CreateOr(extreme, b.CreateSExt(b.CreateFCmpUNO(y, y), bits)), type);
  };
  // clang-format off
  switch (op) {
    case Op::kNeg:       return b.CreateFNeg(x);
    case Op::kAbs:       return unary(intrinsic::fabs);
    case Op::kSign:      return b.CreateSelect(b.CreateFCmpONE(x, real(0)), b.CreateCopySign(real(1), x), x);
    case Op::kFloor:     return unary(intrinsic::floor);
    case Op::kCeil:      return unary(intrinsic::ceil);
    case Op::kRound:     return unary(intrinsic::rint);
    case Op::kSqrt:      return unary(intrinsic::sqrt);
    case Op::kRsqrt:     return b.CreateFDiv(real(1), unary(intrinsic::sqrt));
    case Op::kRelu:      return at_least(x, real(0));
    case Op::kRelu6:     return at_least(b.CreateSelect(b.CreateFCmpOGT(x, real(6)), real(6), x), real(0));
    case Op::kAdd:       return b.CreateFAdd(x, y);
    case Op::kSub:       return b.CreateFSub(x, y);
    case Op::kMul:       return b.CreateFMul(x, y);
    case Op::kDiv:       return Quotient(b, x, y);
    case Op::kMax:       return y_if(b.CreateFCmpOGT(y, x));
    case Op::kMin:       return y_if(b.CreateFCmpOLT(y, x));
    case Op::kEqual:     return b.CreateFCmpOEQ(x, y);
    case Op::kNotEqual:  return b.CreateFCmpUNE(x, y);
    case Op::kLess:      return b.CreateFCmpOLT(x, y);
    case Op::kLessEqual: return b.CreateFCmpOLE(x, y);
    default:             return EmitTranscendental(b, op, operands);
  }
  // clang-format on
}

// The two divisors that would trap, 0 and -1, are answered without dividing.
Value* Divide(Builder& b, Op op, bool is_signed, Value* x, Value* y) {
  const auto number = [&](int n) { return llvm::ConstantInt::getSigned(x->getType(), n); };
  Value* const by_zero = b.CreateICmpEQ(y, number(0));
  Value* const negates = is_signed ? b.CreateICmpEQ(y, number(-1)) : by_zero;
  Value* const divisor = b.CreateSelect(b.CreateOr(by_zero, negates), number(1), y);
  if (op == Op::kRem) return is_signed ? b.CreateSRem(x, divisor) : b.CreateURem(x, divisor);
  Value* const quotient = is_signed ? b.CreateSDiv(x, divisor) : b.CreateUDiv(x, divisor);
  return b.CreateSelect(by_zero, number(0), b.CreateSelect(negates, b.CreateNeg(x), quotient));
}

Value* OnIntegers(Builder& b, Op op, bool is_signed, Value* x, Value* y) {
  const auto number = [&](uint64_t n) { return llvm::ConstantInt::get(x->getType(), n); };
  const auto less = [&](Value* p, Value* q) {
    return is_signed ? b.CreateICmpSLT(p, q) : b.CreateICmpULT(p, q);
  };
  const auto min = [&](Value* p, Value* q) { return b.CreateSelect(less(p, q), p, q); };
  // LLVM leaves a shift by the width or more undefined.
  const auto shift = [&](llvm::Instruction::BinaryOps kind) {
    Value* const most = number(x->getType()->getScalarSizeInBits() - 1);
    Value* const shifted =
        b.CreateBinOp(kind, x, b.CreateBinaryIntrinsic(intrinsic::umin, y, most));
    return kind == llvm::Instruction::AShr
               ? shifted
               : b.CreateSelect(b.CreateICmpULE(y, most), shifted, number(0));
  };
  // clang-format off
  switch (op) {
    case Op::kNeg:        return b.CreateNeg(x);
    case Op::kAbs:        return b.CreateSelect(less(x, number(0)), b.CreateNeg(x), x);
    case Op::kSign:       return b.CreateSelect(less(x, number(0)), b.CreateNeg(number(1)), min(x, number(1)));
    case Op::kAdd:        return b.CreateAdd(x, y);
    case Op::kSub:        return b.CreateSub(x, y);
    case Op::kMul:        return b.CreateMul(x, y);
    case Op::kDiv:
    case Op::kRem:        return Divide(b, op, is_signed, x, y);
    case Op::kMax:        return b.CreateSelect(less(y, x), x, y);
    case Op::kMin:        return min(x, y);
    case Op::kAnd:        return b.CreateAnd(x, y);
    case Op::kOr:         return b.CreateOr(x, y);
    case Op::kXor:        return b.CreateXor(x, y);
    case Op::kShiftLeft:  return shift(llvm::Instruction::Shl);
    case Op::kShiftRight: return shift(is_signed ? llvm::Instruction::AShr : llvm::Instruction::LShr);
    case Op::kEqual:      return b.CreateICmpEQ(x, y);
    case Op::kNotEqual:   return b.CreateICmpNE(x, y);
    case Op::kLess:       return less(x, y);
    case Op::kLessEqual:  return b.CreateNot(less(y, x));
    default:              throw Error(fmt::format("{} has no code for integers", Name(op)));
  }
  // clang-format on
}

// LLVM's saturating conversion would take one lane at a time.
Value* ToShortInteger(Builder& b, DType to, Value* x) {
  const auto real = [&](double number) { return llvm::ConstantFP::get(x->getType(), number); };
  const double end = std::ldexp(1, InfoOf(to).digits);
  if (IsSignedInteger(to)) x = b.CreateSelect(b.CreateFCmpUNO(x, x), real(0), x);
  Value *const least = real(IsSignedInteger(to) ? -end : 0), *const most = real(end - 1);
  x = b.CreateSelect(b.CreateFCmpOGT(x, least), x, least);
  x = b.CreateSelect(b.CreateFCmpOLT(x, most), x, most);
  return b.CreateTrunc(b.CreateFPToSI(x, x->getType()->getWithNewType(b.getInt32Ty())),
                       x->getType()->getWithNewType(ScalarType(b, to)));
}

Value* Convert(Builder& b, DType from, DType to, Value* x) {
  if (IsNarrowFloat(from)) return Convert(b, DType::kFloat32, to, WidenToFloat32(b, from, x));
  if (IsNarrowFloat(to)) return RoundToNarrow(b, to, Convert(b, from, DType::kFloat32, x));
  llvm::Type* const type = x->getType()->getWithNewType(ScalarType(b, to));
  Value* const zero = llvm::Constant::getNullValue(x->getType());
  if (to == DType::kBool) return IsFloat(from) ? b.CreateFCmpUNE(x, zero) : b.CreateICmpNE(x, zero);
  if (IsFloat(from) && IsFloat(to)) return b.CreateFPCast(x, type);
  if (IsFloat(to)) return IsSignedInteger(from) ? b.CreateSIToFP(x, type) : b.CreateUIToFP(x, type);
  if (!IsFloat(from)) return b.CreateIntCast(x, type, IsSignedInteger(from));
  if (InfoOf(to).bits < 32) return ToShortInteger(b, to, x);
  return b.CreateIntrinsic(IsSignedInteger(to) ? intrinsic::fptosi_sat : intrinsic::fptoui_sat,
                           {type, x->getType()}, {x});
}

}  // namespace

llvm::Type* ScalarType(Builder& builder, DType dtype) {
  if (dtype == DType::kFloat32) return builder.getFloatTy();
  if (dtype == DType::kFloat64) return builder.getDoubleTy();
  return builder.getIntNTy(dtype == DType::kBool ? 1 : InfoOf(dtype).bits);
}

Value* EmitElementwise(Builder& builder, Op op, DType from, DType to,
                       std::span<Value* const> operands) {
  if (op == Op::kSelect) return builder.CreateSelect(operands[0], operands[1], operands[2]);
  if (op == Op::kBitcast) {
    return builder.CreateBitCast(operands[0],
                                 operands[0]->getType()->getWithNewType(ScalarType(builder, to)));
  }
  if (op == Op::kConvert) return Convert(builder, from, to, operands[0]);
  if (IsNarrowFloat(from))
    throw Error(fmt::format("{} has no code for narrow floats: run legalize first", Name(op)));
  if (IsFloat(from)) return OnFloats(builder, op, operands);
  return OnIntegers(builder, op, IsSignedInteger(from), operands.front(), operands.back());
}

}  // namespace kerf::codegen
