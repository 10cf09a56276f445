#include "codegen/dot_instructions.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsARM.h>
#include <llvm/IR/IntrinsicsWebAssembly.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <algorithm>
#include <array>
#include <bit>

namespace kerf::codegen {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

constexpr unsigned kFewestLanes = 4;

// For vectors of 4, 8 and 16 lanes.
using ByWidth = std::array<intrinsic::ID, 3>;
constexpr ByWidth kByteDots = {intrinsic::x86_avx512_vpdpbusd_128,
                               intrinsic::x86_avx512_vpdpbusd_256,
                               intrinsic::x86_avx512_vpdpbusd_512};
constexpr ByWidth kPairDots = {intrinsic::x86_sse2_pmadd_wd, intrinsic::x86_avx2_pmadd_wd,
                               intrinsic::x86_avx512_pmaddw_d_512};
constexpr ByWidth kBFloat16Dots = {intrinsic::x86_avx512bf16_dpbf16ps_128,
                                   intrinsic::x86_avx512bf16_dpbf16ps_256,
                                   intrinsic::x86_avx512bf16_dpbf16ps_512};

unsigned LanesOf(Value* x) {
  return llvm::cast<llvm::FixedVectorType>(x->getType())->getNumElements();
}

// Lanes past the end are zeros.
Value* Lanes(Builder& b, Value* x, unsigned first, unsigned count) {
  llvm::SmallVector<int> picked;
  for (unsigned lane = first; lane < first + count; ++lane)
    picked.push_back(static_cast<int>(std::min(lane, LanesOf(x))));
  return b.CreateShuffleVector(x, llvm::Constant::getNullValue(x->getType()), picked);
}

Value* Emulated(Builder& b, bool is_left_unsigned, unsigned terms, Value* left, Value* right,
                Value* sum) {
  const bool is_float = sum->getType()->isFPOrFPVectorTy();
  for (unsigned term = 0; term < terms; ++term) {
    const auto element = [&](Value* word, bool is_unsigned) {
      const unsigned bits = word->getType()->getScalarSizeInBits() / terms;
      Value* const field = b.CreateTrunc(b.CreateLShr(word, uint64_t{term} * bits),
                                         word->getType()->getWithNewBitWidth(bits));
      Value* const wide =
          b.CreateIntCast(field, word->getType()->getWithNewBitWidth(32), !is_unsigned);
      return is_float ? b.CreateBitCast(b.CreateShl(wide, bits), sum->getType()) : wide;
    };
    Value *const x = element(left, is_left_unsigned), *const y = element(right, false);
    sum = is_float ? b.CreateFAdd(sum, b.CreateFMul(x, y)) : b.CreateAdd(sum, b.CreateMul(x, y));
  }
  return sum;
}

// The Cortex-M's DSP instructions, on one word.
Value* OnScalars(Builder& b, Value* left, Value* right, Value* sum) {
  for (const int rotation : {0, 8}) {
    const auto pair = [&](Value* word) {
      if (rotation != 0)
        word = b.CreateOr(b.CreateLShr(word, rotation), b.CreateShl(word, 32 - rotation));
      return b.CreateIntrinsic(intrinsic::arm_sxtb16, {}, {word});
    };
    sum = b.CreateIntrinsic(intrinsic::arm_smlad, {}, {pair(left), pair(right), sum});
  }
  return sum;
}

// On vectors of a width that the machine has.
Value* Native(Builder& b, const ir::Machine& machine, unsigned terms, Value* left, Value* right,
              Value* sum) {
  const ir::NarrowInstructions& has = machine.narrow;
  const unsigned lanes = LanesOf(sum);
  const size_t width = std::countr_zero(lanes / kFewestLanes);
  const auto as = [&](llvm::Type* element, Value* words) {
    return b.CreateBitCast(words, llvm::FixedVectorType::get(element, lanes * terms));
  };
  if (sum->getType()->isFPOrFPVectorTy())
    return b.CreateIntrinsic(kBFloat16Dots[width], {},
                             {sum, as(b.getBFloatTy(), left), as(b.getBFloatTy(), right)});
  const auto add_pairs = [&](Value* x, Value* y) {
    const intrinsic::ID dot =
        machine.triple.starts_with("wasm") ? intrinsic::ID{intrinsic::wasm_dot} : kPairDots[width];
    return sum = b.CreateAdd(sum, b.CreateIntrinsic(dot, {}, {x, y}));
  };
  if (terms == 2) {
    Value* const pairs = as(b.getInt16Ty(), left);
    Value* const others = as(b.getIntNTy(right->getType()->getScalarSizeInBits() / terms), right);
    return add_pairs(pairs, b.CreateSExt(others, pairs->getType()));
  }
  if (has.byte_method == ir::NarrowInstructions::kTwoPairDots) {  // Of uint8 by int8.
    llvm::Type* const halves = llvm::FixedVectorType::get(b.getInt16Ty(), 2 * lanes);
    Value *const x = b.CreateBitCast(left, halves), *const y = b.CreateBitCast(right, halves);
    add_pairs(b.CreateAnd(x, UINT8_MAX), b.CreateAShr(b.CreateShl(y, 8), 8));
    return add_pairs(b.CreateLShr(x, 8), b.CreateAShr(y, 8));
  }
  if (has.byte_dot == DType::kUInt8)
    return b.CreateIntrinsic(kByteDots[width], {}, {sum, left, right});
  // It can take its last operand from one lane of a register.
  Value* const bytes = as(b.getInt8Ty(), right);
  return b.CreateIntrinsic(intrinsic::aarch64_neon_sdot, {sum->getType(), bytes->getType()},
                           {sum, bytes, as(b.getInt8Ty(), left)});
}

}  // namespace

Value* EmitDot(Builder& b, const ir::Machine& machine, int64_t terms, Value* left, Value* right,
               Value* sum) {
  const auto count = static_cast<unsigned>(terms);
  const bool is_vector = sum->getType()->isVectorTy(),
             has_vectors = machine.Lanes(DType::kInt32) > 1;
  if (machine.narrow.are_emulated || is_vector != has_vectors)
    return Emulated(b, terms == 4 && machine.narrow.byte_dot == DType::kUInt8, count, left, right,
                    sum);
  if (!is_vector) return OnScalars(b, left, right, sum);
  const unsigned all = LanesOf(sum);
  const unsigned each = std::clamp(std::bit_ceil(all), kFewestLanes,
                                   static_cast<unsigned>(machine.Lanes(DType::kInt32)));
  llvm::SmallVector<Value*> parts;
  for (unsigned first = 0; first < all; first += each) {
    const auto part = [&](Value* x) { return Lanes(b, x, first, each); };
    parts.push_back(Native(b, machine, count, part(left), part(right), part(sum)));
  }
  return Lanes(b, parts.size() == 1 ? parts[0] : llvm::concatenateVectors(b, parts), 0, all);
}

}  // namespace kerf::codegen
