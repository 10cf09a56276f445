#include "codegen/narrow_floats.h"

namespace kerf::codegen {
namespace {

using llvm::Value;

constexpr uint32_t kWideInfinity = 0x7f800000, kWideOne = 1 << 23;  // The latter in the exponent.

// A narrow type's constants, and arithmetic on the bits of float32s.
struct Format {
  Format(Builder& b, DType narrow, llvm::Type* like)
      : b(b),
        integers(like->getWithNewType(b.getInt32Ty())),
        floats(like->getWithNewType(b.getFloatTy())),
        bits(InfoOf(narrow).bits),
        fraction_bits(InfoOf(narrow).digits - 1),
        shift(23 - fraction_bits),
        sign(1U << (bits - 1)),
        infinity(sign - (1U << fraction_bits)),
        rebias((128 - (1U << (bits - fraction_bits - 2))) * kWideOne),
        least_normal(rebias + kWideOne) {}

  Value* Number(uint32_t n) const { return llvm::ConstantInt::get(integers, n); }
  Value* Float(Value* x) const { return b.CreateBitCast(x, floats); }
  Value* Bits(Value* x) const { return b.CreateBitCast(x, integers); }
  Value* Below(Value* x, uint32_t bound) const { return b.CreateICmpSLT(x, Number(bound)); }

  Builder& b;
  llvm::Type *integers, *floats;
  uint32_t bits, fraction_bits, shift;
  uint32_t sign, infinity;        // In the narrow type's bits.
  uint32_t rebias, least_normal;  // In a float32's. With no rebias, subnormals need no care.
};

}  // namespace

Value* WidenToFloat32(Builder& b, DType narrow, Value* bits) {
  const Format f(b, narrow, bits->getType());
  Value* const all = b.CreateZExt(bits, f.integers);
  if (f.rebias == 0) return f.Float(b.CreateShl(all, f.shift));

  Value* const size = b.CreateAnd(all, f.sign - 1);
  Value* wide = b.CreateAdd(b.CreateShl(size, f.shift), f.Number(f.rebias));
  Value* const subnormal = f.Bits(b.CreateFSub(f.Float(b.CreateAdd(wide, f.Number(kWideOne))),
                                               f.Float(f.Number(f.least_normal))));
  wide = b.CreateSelect(f.Below(wide, f.least_normal), subnormal, wide);
  wide = b.CreateSelect(f.Below(size, f.infinity), wide, b.CreateOr(wide, kWideInfinity));
  return f.Float(b.CreateOr(wide, b.CreateShl(b.CreateAnd(all, f.sign), 32 - f.bits)));
}

Value* RoundToNarrow(Builder& b, DType narrow, Value* floats) {
  const Format f(b, narrow, floats->getType());
  llvm::Type* const type = floats->getType()->getWithNewType(b.getIntNTy(f.bits));
  if (f.rebias == 0) {  // Rounding carries into the exponent, and from there makes an infinity.
    Value* const all = f.Bits(floats);
    Value* const half = b.CreateAdd(b.CreateAnd(b.CreateLShr(all, f.shift), 1),
                                    f.Number((1U << (f.shift - 1)) - 1));
    Value* const quiet = b.CreateOr(all, kWideOne >> 1);
    return b.CreateTrunc(
        b.CreateLShr(b.CreateSelect(b.CreateFCmpUNO(floats, floats), quiet, b.CreateAdd(all, half)),
                     f.shift),
        type);
  }
  Value* const size = b.CreateAnd(f.Bits(floats), INT32_MAX);
  Value* const is_odd = b.CreateAnd(b.CreateLShr(size, f.shift), 1);
  Value* const biased = b.CreateAdd(size, f.Number((1U << (f.shift - 1)) - 1 - f.rebias));
  Value* rounded = b.CreateLShr(b.CreateAdd(biased, is_odd), f.shift);
  Value* const shifter = f.Number(f.least_normal + f.shift * kWideOne);
  Value* const subnormal =
      b.CreateSub(f.Bits(b.CreateFAdd(f.Float(size), f.Float(shifter))), shifter);
  rounded = b.CreateSelect(f.Below(size, f.least_normal), subnormal, rounded);
  rounded = b.CreateSelect(f.Below(rounded, f.infinity), rounded, f.Number(f.infinity));
  rounded = b.CreateSelect(f.Below(size, kWideInfinity + 1), rounded,
                           f.Number(f.infinity | 1U << (f.fraction_bits - 1)));
  Value* const sign = b.CreateAnd(b.CreateLShr(f.Bits(floats), 32 - f.bits), f.sign);
  return b.CreateTrunc(b.CreateOr(rounded, sign), type);
}

}  // namespace kerf::codegen
