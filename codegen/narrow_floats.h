// Conversions between float32 and the floats of 16 bits, as ir/float16.h defines them. They use
// integer instructions: LLVM's own would call a library that an export does not have.
#pragma once

#include "codegen/control_flow.h"
#include "kerf/base/dtype.h"

namespace kerf::codegen {

llvm::Value* WidenToFloat32(Builder& builder, DType narrow, llvm::Value* bits);
llvm::Value* RoundToNarrow(Builder& builder, DType narrow, llvm::Value* floats);

}  // namespace kerf::codegen
