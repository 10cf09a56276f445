// The hash behind random numbers, on i32.
#pragma once

#include "ir/builder.h"

namespace kerf::ir {

inline Value Xor(Value x, Value y) { return Apply(Op::kXor, {x, y}); }

inline Value UnsignedShift(Value x, int bits) {
  const Value shifted = Apply(Op::kShiftRight, {x, ScalarLike(x, bits)});
  return Apply(Op::kAnd, {shifted, ScalarLike(x, UINT32_MAX >> bits)});
}

// MurmurHash3's finaliser: a bijection on 32 bits in which each bit affects every other.
inline Value Mix(Value x) {
  x = Xor(x, UnsignedShift(x, 16)) * static_cast<int32_t>(0x85ebca6b);
  x = Xor(x, UnsignedShift(x, 13)) * static_cast<int32_t>(0xc2b2ae35);
  return Xor(x, UnsignedShift(x, 16));
}

}  // namespace kerf::ir
