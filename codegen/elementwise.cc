#include "codegen/elementwise.h"

#include <fmt/format.h>
#include <llvm/IR/Module.h>

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <string>
#include <vector>

#include "kerf/ir/error.h"

namespace kerf::codegen {
namespace {

using ir::Op;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Transcendental functions of floats, inline, since a call into libm would end vectorisation. Each
// is within a few units in the last place. An exp too small to be normal is zero.
class Float32Math {
 public:
  Float32Math(Builder& builder, llvm::Type* type)
      : b_(builder), type_(type), integer_(type->getWithNewType(builder.getInt32Ty())) {}

  // 2ⁿ exp(r), where x = n ln 2 + r.
  Value* Exp(Value* x) {
    constexpr double kLowest = -87.336;  // exp gives the smallest normal float.
    constexpr double kHighest = 89;      // exp overflows.
    Value* const clamped = AtMost(b_.CreateSelect(Below(x, kLowest), Real(kLowest), x), kHighest);
    // Adding 1.5 × 2²³ rounds to an integer, and leaves it in the low bits.
    constexpr float kShifter = 0x1.8p23F;
    Value* const shifted = Fma(clamped, Real(std::numbers::log2e), Real(kShifter));
    Value* const n = b_.CreateFSub(shifted, Real(kShifter));
    Value* const r = Fma(n, Real(-kLn2Low), Fma(n, Real(-kLn2High), clamped));
    Value* y = Fma(r, Expm1OverX(r), Real(1));
    // In two halves, since 2¹²⁸ is no float.
    Value* const whole = b_.CreateSub(Bits(shifted), Bits(Real(kShifter)));
    Value* const half = b_.CreateAShr(whole, 1);
    for (Value* const exponent : {half, b_.CreateSub(whole, half)}) {
      y = b_.CreateFMul(y, FromBits(b_.CreateShl(b_.CreateAdd(exponent, Integer(127)), 23)));
    }
    return b_.CreateSelect(Below(x, kLowest), Real(0), y);
  }

  Value* Expm1(Value* x) {
    return b_.CreateSelect(Below(Abs(x), 0.4), b_.CreateFMul(x, Expm1OverX(x)),
                           b_.CreateFSub(Exp(x), Real(1)));
  }

  // n ln 2 + 2 atanh((m - 1) / (m + 1)), where x = 2ⁿ m and m is between √½ and √2.
  Value* Log(Value* x) {
    Value* const tiny = Below(x, std::numeric_limits<float>::min());
    Value* const normal = Bits(b_.CreateSelect(tiny, b_.CreateFMul(x, Real(0x1p23)), x));
    Value* const exponent =
        b_.CreateAShr(b_.CreateSub(normal, Bits(Real(1 / std::numbers::sqrt2))), 23);
    Value* const m = FromBits(b_.CreateSub(normal, b_.CreateShl(exponent, 23)));
    Value* const n =
        b_.CreateFSub(b_.CreateSIToFP(exponent, type_), b_.CreateSelect(tiny, Real(23), Real(0)));
    Value* const s = b_.CreateFDiv(b_.CreateFSub(m, Real(1)), b_.CreateFAdd(m, Real(1)));
    Value* const series = Polynomial(b_.CreateFMul(s, s), {2, 2. / 3, 2. / 5, 2. / 7, 2. / 9});
    Value* y = Fma(n, Real(kLn2High), Fma(n, Real(kLn2Low), b_.CreateFMul(s, series)));
    y = b_.CreateSelect(Below(x, kInfinity), y, x);
    y = b_.CreateSelect(Below(x, 0), Real(std::nan("")), y);
    return b_.CreateSelect(b_.CreateFCmpOEQ(x, Real(0)), Real(-kInfinity), y);
  }

  // The quotient undoes the rounding of 1 + x.
  Value* Log1p(Value* x) {
    Value* const u = b_.CreateFAdd(x, Real(1));
    Value* const y = b_.CreateFMul(Log(u), b_.CreateFDiv(x, b_.CreateFSub(u, Real(1))));
    return b_.CreateSelect(
        b_.CreateOr(b_.CreateFCmpOEQ(u, Real(1)), b_.CreateFCmpOEQ(u, Real(kInfinity))), x, y);
  }

  Value* Tanh(Value* x) {
    return Saturating(x, 9.02, {1, 0.133797169, 0.00349403359, 2.05834658e-05, 1.33190516e-08},
                      {1, 0.467130333, 0.0258710701, 0.000328309136, 7.76201091e-07});
  }

  Value* Erf(Value* x) {
    return Saturating(
        x, 3.925,
        {1.12837911, 0.190595061, 0.0527694747, 0.00377260707, 0.00028484498, 2.04601929e-06},
        {1, 0.502243221, 0.114183262, 0.0149833113, 0.00116387196, 3.8047765e-05});
  }

 private:
  // ln 2 in two parts, the first so short that multiplying it by an exponent is exact.
  static constexpr double kLn2High = 355. / 512;
  static constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

  Value* Real(double number) { return llvm::ConstantFP::get(type_, number); }
  Value* Integer(int number) { return llvm::ConstantInt::get(integer_, number); }
  Value* Bits(Value* x) { return b_.CreateBitCast(x, integer_); }
  Value* FromBits(Value* bits) { return b_.CreateBitCast(bits, type_); }
  Value* Abs(Value* x) { return b_.CreateUnaryIntrinsic(intrinsic::fabs, x); }
  Value* Below(Value* x, double bound) { return b_.CreateFCmpOLT(x, Real(bound)); }
  Value* AtMost(Value* x, double bound) {
    return b_.CreateSelect(b_.CreateFCmpOGT(x, Real(bound)), Real(bound), x);
  }
  Value* Fma(Value* x, Value* y, Value* z) {
    return b_.CreateIntrinsic(intrinsic::fmuladd, {type_}, {x, y, z});
  }

  // The coefficients start with the constant.
  Value* Polynomial(Value* x, const std::vector<double>& coefficients) {
    Value* sum = Real(coefficients.back());
    for (size_t i = coefficients.size() - 1; i > 0; --i)
      sum = Fma(sum, x, Real(coefficients[i - 1]));
    return sum;
  }

  // An odd function that rounds to 1 from `end` on. Below, it is x P(x²) / Q(x²), with coefficients
  // that make the largest relative error least: 2e-8.
  Value* Saturating(Value* x, double end, const std::vector<double>& p,
                    const std::vector<double>& q) {
    Value* const square = b_.CreateFMul(x, x);
    Value* const y =
        b_.CreateFDiv(b_.CreateFMul(Abs(x), Polynomial(square, p)), Polynomial(square, q));
    return b_.CreateCopySign(
        b_.CreateSelect(b_.CreateFCmpOGE(Abs(x), Real(end)), Real(1), AtMost(y, 1)), x);
  }

  Value* Expm1OverX(Value* x) {
    return Polynomial(x, {1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040});
  }

  Builder& b_;
  llvm::Type* type_;
  llvm::Type* integer_;
};

// For doubles, and for what networks seldom use: libm's function, lane by lane.
Value* CallLibm(Builder& b, std::string name, std::span<Value* const> operands) {
  llvm::Type* const type = operands[0]->getType();
  llvm::Type* const scalar = type->getScalarType();
  if (scalar->isFloatTy()) name += 'f';
  const llvm::FunctionCallee function = b.GetInsertBlock()->getModule()->getOrInsertFunction(
      name, llvm::FunctionType::get(scalar, std::vector(operands.size(), scalar), false));
  std::vector<Value*> arguments(operands.begin(), operands.end());
  if (type == scalar) return b.CreateCall(function, arguments);
  Value* result = llvm::PoisonValue::get(type);
  for (unsigned lane = 0; lane < llvm::cast<llvm::FixedVectorType>(type)->getNumElements();
       ++lane) {
    for (size_t i = 0; i < operands.size(); ++i)
      arguments[i] = b.CreateExtractElement(operands[i], lane);
    result = b.CreateInsertElement(result, b.CreateCall(function, arguments), lane);
  }
  return result;
}

Value* OnFloats(Builder& b, Op op, std::span<Value* const> operands) {
  Value* const x = operands.front();
  Value* const y = operands.back();
  const auto real = [&](double number) { return llvm::ConstantFP::get(x->getType(), number); };
  const auto unary = [&](intrinsic::ID id) { return b.CreateUnaryIntrinsic(id, x); };
  const auto libm = [&] { return CallLibm(b, std::string(Name(op)), operands); };
  const auto math = [&](Value* (Float32Math::*function)(Value*)) {
    Float32Math inline_math(b, x->getType());
    return x->getType()->getScalarType()->isFloatTy() ? (inline_math.*function)(x) : libm();
  };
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
    case Op::kRound:     return unary(intrinsic::roundeven);
    case Op::kSqrt:      return unary(intrinsic::sqrt);
    case Op::kRsqrt:     return b.CreateFDiv(real(1), unary(intrinsic::sqrt));
    case Op::kExp:       return math(&Float32Math::Exp);
    case Op::kExpm1:     return math(&Float32Math::Expm1);
    case Op::kLog:       return math(&Float32Math::Log);
    case Op::kLog1p:     return math(&Float32Math::Log1p);
    case Op::kTanh:      return math(&Float32Math::Tanh);
    case Op::kErf:       return math(&Float32Math::Erf);
    case Op::kSigmoid:   return b.CreateFDiv(real(1), b.CreateFAdd(real(1), OnFloats(b, Op::kExp, std::array{b.CreateFNeg(x)})));
    case Op::kErfc:
    case Op::kAtan2:
    case Op::kSin:
    case Op::kCos:
    case Op::kPow:       return libm();
    case Op::kRelu:      return at_least(x, real(0));
    case Op::kRelu6:     return at_least(b.CreateSelect(b.CreateFCmpOGT(x, real(6)), real(6), x), real(0));
    case Op::kAdd:       return b.CreateFAdd(x, y);
    case Op::kSub:       return b.CreateFSub(x, y);
    case Op::kMul:       return b.CreateFMul(x, y);
    case Op::kDiv:       return b.CreateFDiv(x, y);
    case Op::kRem:       return CallLibm(b, "fmod", operands);
    case Op::kMax:       return y_if(b.CreateFCmpOGT(y, x));
    case Op::kMin:       return y_if(b.CreateFCmpOLT(y, x));
    case Op::kEqual:     return b.CreateFCmpOEQ(x, y);
    case Op::kNotEqual:  return b.CreateFCmpUNE(x, y);
    case Op::kLess:      return b.CreateFCmpOLT(x, y);
    case Op::kLessEqual: return b.CreateFCmpOLE(x, y);
    default:             throw Error(fmt::format("{} has no code for floats", Name(op)));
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
    case Op::kShiftRight: return b.CreateAShr(x, min(b.CreateAnd(y, 63), number(x->getType()->getScalarSizeInBits() - 1)));
    case Op::kEqual:      return b.CreateICmpEQ(x, y);
    case Op::kNotEqual:   return b.CreateICmpNE(x, y);
    case Op::kLess:       return less(x, y);
    case Op::kLessEqual:  return b.CreateNot(less(y, x));
    default:              throw Error(fmt::format("{} has no code for integers", Name(op)));
  }
  // clang-format on
}

bool IsSigned(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

Value* Convert(Builder& b, DType from, DType to, Value* x) {
  llvm::Type* const type = x->getType()->getWithNewType(ScalarType(b, to));
  Value* const zero = llvm::Constant::getNullValue(x->getType());
  if (to == DType::kBool) return IsFloat(from) ? b.CreateFCmpUNE(x, zero) : b.CreateICmpNE(x, zero);
  if (IsFloat(from) && IsFloat(to)) return b.CreateFPCast(x, type);
  if (IsFloat(to)) return IsSigned(from) ? b.CreateSIToFP(x, type) : b.CreateUIToFP(x, type);
  if (!IsFloat(from)) return b.CreateIntCast(x, type, IsSigned(from));
  return b.CreateIntrinsic(IsSigned(to) ? intrinsic::fptosi_sat : intrinsic::fptoui_sat,
                           {type, x->getType()}, {x});
}

}  // namespace

llvm::Type* ScalarType(Builder& builder, DType dtype) {
  if (dtype == DType::kFloat32) return builder.getFloatTy();
  if (dtype == DType::kFloat64) return builder.getDoubleTy();
  return builder.getIntNTy(dtype == DType::kBool ? 1 : 8 * ByteSize(dtype));
}

Value* EmitElementwise(Builder& builder, Op op, DType from, DType to,
                       std::span<Value* const> operands) {
  if (op == Op::kSelect) return builder.CreateSelect(operands[0], operands[1], operands[2]);
  if (op == Op::kConvert) return Convert(builder, from, to, operands[0]);
  if (IsFloat(from)) return OnFloats(builder, op, operands);
  return OnIntegers(builder, op, IsSigned(from), operands.front(), operands.back());
}

}  // namespace kerf::codegen
