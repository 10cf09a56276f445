// Values that are cheaper to compute from narrow codes where they are read than to store.
#pragma once

#include <vector>

#include "ir/function.h"

namespace kerf::ir {

inline bool IsByte(DType dtype) { return dtype == DType::kUInt8 || dtype == DType::kInt8; }

// The ops that make `x` of bytes, of 16-bit floats or of the bit fields of words, with those that
// spread its scales and zero points. Each comes after its operands. None if it is made otherwise.
std::vector<const Instruction*> WideningOps(Value x);

inline bool IsWidened(Value x) { return !WideningOps(x).empty(); }

}  // namespace kerf::ir
