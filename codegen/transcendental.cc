#include "codegen/transcendental.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <string>
#include <vector>

#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

using ir::Op;
using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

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

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Transcendental functions of floats, inline, since a call into libm would end vectorisation. Each
// is within a few units in the last place. An exp too small to be normal is zero.
class Float32Math {
 public:
  Float32Math(Builder& builder, llvm::Type* type)
      : b_(builder),
        type_(type),
        integer_(type->getWithNewType(builder.getInt32Ty())),
        wide_(type->getWithNewType(builder.getDoubleTy())) {}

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

  // 1 / (1 + 2ⁿ exp(r)), where -x = n ln 2 + r. The largest n gives an infinity, and so zero. The
  // coefficients make the largest relative error of exp(r) least: 9e-8.
  Value* Sigmoid(Value* x) {
    constexpr double kLowest = -88.7, kHighest = 20;
    constexpr float kShifter = 0x1.8p23F + 127;  // It leaves 2ⁿ's exponent in the lowest bits.
    x = AtMost(b_.CreateSelect(Below(x, kLowest), Real(kLowest), x), kHighest);
    Value* const shifted = Fma(x, Real(-std::numbers::log2e), Real(kShifter));
    Value* const n = b_.CreateFSub(shifted, Real(kShifter));
    Value* const minus_r = Fma(n, Real(kLn2Low), Fma(n, Real(kLn2High), x));
    Value* const series = Polynomial(
        minus_r, {1, -0.999999706, 0.499991481, -0.166676377, 0.0418981185, -0.00829028866});
    return b_.CreateFDiv(Real(1), Fma(series, FromBits(b_.CreateShl(Bits(shifted), 23)), Real(1)));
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

  // With e = expm1|x|, it is (e + e / (e + 1)) / 2, until the second term no longer shows.
  Value* Sinh(Value* x) {
    Value* const e = Expm1(Abs(x));
    Value* const small = b_.CreateFAdd(e, b_.CreateFDiv(e, b_.CreateFAdd(e, Real(1))));
    return b_.CreateCopySign(
        b_.CreateSelect(Below(Abs(x), 20), b_.CreateFMul(small, Real(0.5)), HalfExp(Abs(x))), x);
  }

  Value* Cosh(Value* x) {
    Value* const half = HalfExp(Abs(x));
    return b_.CreateFAdd(half, b_.CreateFDiv(Real(0.25), half));
  }

  Value* Asinh(Value* x) {
    Value *const y = Abs(x), *const square = b_.CreateFMul(x, x);
    Value* const root = Sqrt(b_.CreateFAdd(square, Real(1)));
    Value* const excess = b_.CreateFDiv(square, b_.CreateFAdd(root, Real(1)));
    return b_.CreateCopySign(LogOfTwiceOr(y, b_.CreateFAdd(y, excess)), x);
  }

  Value* Acosh(Value* x) {
    Value* const above = b_.CreateFSub(x, Real(1));
    return LogOfTwiceOr(x, Fma(Sqrt(above), Sqrt(b_.CreateFAdd(x, Real(1))), above));
  }

  Value* Atanh(Value* x) {
    Value* const ratio = b_.CreateFDiv(Abs(x), b_.CreateFSub(Real(1), Abs(x)));
    return b_.CreateCopySign(b_.CreateFMul(Log1p(b_.CreateFAdd(ratio, ratio)), Real(0.5)), x);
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

  // sin(x + quarters × π/2), from that of r, where x = n π/2 + r. Doubles hold enough digits of π
  // to find r up to 2²⁸. Beyond, which is rare, `exact` is asked.
  Value* Sine(Value* x, int quarters, const std::function<Value*()>& exact) {
    constexpr double kHalfPiHigh = 0x1.921fb5p0, kHalfPiLow = 1.5893254773528196e-8;
    constexpr double kShifter = 0x1.8p52, kLargest = 0x1p28;
    Value* const wide = b_.CreateFPExt(x, wide_);
    Value* const shifted = Fma(wide, Wide(2 * std::numbers::inv_pi), Wide(kShifter));
    Value* const n = b_.CreateFSub(shifted, Wide(kShifter));
    Value* const r =
        b_.CreateFPTrunc(Fma(n, Wide(-kHalfPiLow), Fma(n, Wide(-kHalfPiHigh), wide)), type_);
    Value* const quadrant =
        b_.CreateAdd(b_.CreateTrunc(Bits(shifted), integer_), Integer(quarters));

    Value* const square = b_.CreateFMul(r, r);
    Value* const sine = Fma(b_.CreateFMul(r, square),
                            Polynomial(square, {-1. / 6, 1. / 120, -1. / 5040, 1. / 362880}), r);
    Value* const cosine =
        Polynomial(square, {1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800});
    Value* const size = b_.CreateSelect(b_.CreateIsNull(b_.CreateAnd(quadrant, 1)), sine, cosine);
    Value* const y =
        FromBits(b_.CreateXor(Bits(size), b_.CreateShl(b_.CreateAnd(quadrant, 2), 30)));
    return Unless(b_.CreateFCmpOGT(Abs(x), Real(kLargest)), exact, y);
  }

  // exp(y log |x|) in doubles, since the product magnifies the logarithm's error a hundredfold.
  Value* Pow(Value* x, Value* y) {
    Value* const size = Abs(x);
    Value* log = WideLog(b_.CreateFPExt(size, wide_));
    log = b_.CreateSelect(Below(size, kInfinity), log, b_.CreateFPExt(size, wide_));
    log = b_.CreateSelect(Is(size, 0), Wide(-kInfinity), log);
    Value* power = b_.CreateFPTrunc(WideExp(b_.CreateFMul(log, b_.CreateFPExt(y, wide_))), type_);

    // The cases of C's pow.
    const auto is_whole = [&](Value* z) {
      return b_.CreateFCmpOEQ(z, b_.CreateUnaryIntrinsic(intrinsic::floor, z));
    };
    Value* const is_odd =
        b_.CreateAnd(is_whole(y), b_.CreateNot(is_whole(b_.CreateFMul(y, Real(0.5)))));
    power = b_.CreateSelect(b_.CreateAnd(Is(size, 1), is_whole(y)), Real(1), power);
    power = b_.CreateSelect(is_odd, b_.CreateCopySign(power, x), power);
    Value* const is_negative = b_.CreateAnd(Below(x, 0), Below(size, kInfinity));
    power = b_.CreateSelect(b_.CreateAnd(is_negative, b_.CreateNot(is_whole(y))),
                            Real(std::nan("")), power);
    return b_.CreateSelect(b_.CreateOr(Is(x, 1), Is(y, 0)), Real(1), power);
  }

 private:
  // ln 2 in two parts, the first so short that multiplying it by an exponent is exact.
  static constexpr double kLn2High = 355. / 512;
  static constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

  Value* Real(double number) { return llvm::ConstantFP::get(type_, number); }
  Value* Integer(int number) { return llvm::ConstantInt::get(integer_, number); }
  Value* Wide(double number) { return llvm::ConstantFP::get(wide_, number); }
  Value* Bits(Value* x) {
    return b_.CreateBitCast(
        x, type_->getWithNewType(b_.getIntNTy(x->getType()->getScalarSizeInBits())));
  }
  Value* Is(Value* x, double number) { return b_.CreateFCmpOEQ(x, Real(number)); }
  Value* FromBits(Value* bits) { return b_.CreateBitCast(bits, type_); }
  Value* Abs(Value* x) { return b_.CreateUnaryIntrinsic(intrinsic::fabs, x); }
  Value* Sqrt(Value* x) { return b_.CreateUnaryIntrinsic(intrinsic::sqrt, x); }
  Value* Below(Value* x, double bound) { return b_.CreateFCmpOLT(x, Real(bound)); }
  Value* AtMost(Value* x, double bound) {
    return b_.CreateSelect(b_.CreateFCmpOGT(x, Real(bound)), Real(bound), x);
  }
  Value* Fma(Value* x, Value* y, Value* z) {
    return b_.CreateIntrinsic(intrinsic::fmuladd, {x->getType()}, {x, y, z});
  }

  // The coefficients start with the constant.
  Value* Polynomial(Value* x, const std::vector<double>& coefficients) {
    const auto coefficient = [&](size_t i) {
      return llvm::ConstantFP::get(x->getType(), coefficients[i]);
    };
    Value* sum = coefficient(coefficients.size() - 1);
    for (size_t i = coefficients.size() - 1; i > 0; --i) sum = Fma(sum, x, coefficient(i - 1));
    return sum;
  }

  // exp(x) / 2, which is finite a little further than exp(x) is.
  Value* HalfExp(Value* x) {
    Value* const root = Exp(b_.CreateFMul(x, Real(0.5)));
    return b_.CreateFMul(b_.CreateFMul(root, Real(0.5)), root);
  }

  // log(2x) where x² ± 1 rounds to x², and otherwise log1p(small).
  Value* LogOfTwiceOr(Value* x, Value* small) {
    Value* const is_small = Below(x, 1e9);
    return b_.CreateFAdd(Log1p(b_.CreateSelect(is_small, small, x)),
                         b_.CreateSelect(is_small, Real(0), Real(std::numbers::ln2)));
  }

  // `usual`, but in the lanes where `is_rare` holds. `rare` is computed only if there are any.
  Value* Unless(Value* is_rare, const std::function<Value*()>& rare, Value* usual) {
    llvm::BasicBlock *const before = b_.GetInsertBlock(), *inside = nullptr;
    Value* mixed = nullptr;
    If(b_, type_->isVectorTy() ? b_.CreateOrReduce(is_rare) : is_rare, [&] {
      mixed = b_.CreateSelect(is_rare, rare(), usual);
      inside = b_.GetInsertBlock();
    });
    llvm::PHINode* const result = b_.CreatePHI(type_, 2);
    result->addIncoming(usual, before);
    result->addIncoming(mixed, inside);
    return result;
  }

  // As Log and Exp, on doubles, to about 11 digits. The logarithm's operand is positive and finite.
  Value* WideLog(Value* x) {
    Value* const exponent =
        b_.CreateAShr(b_.CreateSub(Bits(x), Bits(Wide(1 / std::numbers::sqrt2))), 52);
    Value* const m = b_.CreateBitCast(b_.CreateSub(Bits(x), b_.CreateShl(exponent, 52)), wide_);
    Value* const s = b_.CreateFDiv(b_.CreateFSub(m, Wide(1)), b_.CreateFAdd(m, Wide(1)));
    Value* const series =
        Polynomial(b_.CreateFMul(s, s), {2, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13});
    Value* const n = b_.CreateSIToFP(b_.CreateTrunc(exponent, integer_), wide_);
    return Fma(n, Wide(std::numbers::ln2), b_.CreateFMul(s, series));
  }

  Value* WideExp(Value* x) {
    constexpr double kBeyondFloats = 200, kShifter = 0x1.8p52;
    x = b_.CreateSelect(b_.CreateFCmpOGT(x, Wide(kBeyondFloats)), Wide(kBeyondFloats), x);
    x = b_.CreateSelect(b_.CreateFCmpOLT(x, Wide(-kBeyondFloats)), Wide(-kBeyondFloats), x);
    Value* const shifted = Fma(x, Wide(std::numbers::log2e), Wide(kShifter));
    Value* const r = Fma(b_.CreateFSub(shifted, Wide(kShifter)), Wide(-std::numbers::ln2), x);
    Value* const scale = b_.CreateAdd(b_.CreateShl(Bits(shifted), 52), Bits(Wide(1)));
    return b_.CreateFMul(
        Polynomial(r, {1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320}),
        b_.CreateBitCast(scale, wide_));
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
  llvm::Type* wide_;  // As many doubles.
};

}  // namespace

Value* EmitTranscendental(Builder& b, Op op, std::span<Value* const> operands) {
  Value* const x = operands.front();
  const auto libm = [&] {
    return CallLibm(b, op == Op::kRem ? "fmod" : std::string(Name(op)), operands);
  };
  const bool is_double = x->getType()->getScalarType()->isDoubleTy();
  if (is_double && op == Op::kSigmoid) {
    Value* const one = llvm::ConstantFP::get(x->getType(), 1);
    return b.CreateFDiv(one, b.CreateFAdd(one, CallLibm(b, "exp", std::array{b.CreateFNeg(x)})));
  }
  if (Has(op, ir::kCallsLibm) || op == Op::kRem || is_double) return libm();
  Float32Math math(b, x->getType());
  // clang-format off
  switch (op) {
    case Op::kExp:   return math.Exp(x);
    case Op::kExpm1: return math.Expm1(x);
    case Op::kSigmoid: return math.Sigmoid(x);
    case Op::kLog:   return math.Log(x);
    case Op::kLog1p: return math.Log1p(x);
    case Op::kSinh:  return math.Sinh(x);
    case Op::kCosh:  return math.Cosh(x);
    case Op::kTanh:  return math.Tanh(x);
    case Op::kAsinh: return math.Asinh(x);
    case Op::kAcosh: return math.Acosh(x);
    case Op::kAtanh: return math.Atanh(x);
    case Op::kErf:   return math.Erf(x);
    case Op::kSin:   return b.CreateSelect(b.CreateFCmpOEQ(x, llvm::Constant::getNullValue(x->getType())), x, math.Sine(x, 0, libm));
    case Op::kCos:   return math.Sine(x, 1, libm);
    case Op::kPow:   return math.Pow(x, operands.back());
    default:         throw Error(fmt::format("{} has no code for floats", Name(op)));
  }
  // clang-format on
}

}  // namespace kerf::codegen
