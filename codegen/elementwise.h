// Elementwise ops as LLVM instructions, on scalars or on vectors of any width.
#pragma once

#include <span>

#include "codegen/control_flow.h"
#include "ir/op.h"
#include "kerf/base/dtype.h"

namespace kerf::codegen {

// As a register holds it: a bool is an i1, and a narrow float is its bits.
llvm::Type* ScalarType(Builder& builder, DType dtype);

// The operands have one width. `from` is the type of the last, and `to` that of the result.
//
// Nothing is contracted into an FMA or reassociated: a value that two kernels both compute must
// come out the same in each, or the gradient of a maximum would not find where it was.
llvm::Value* EmitElementwise(Builder& builder, ir::Op op, DType from, DType to,
                             std::span<llvm::Value* const> operands);

}  // namespace kerf::codegen
