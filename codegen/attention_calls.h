// Kernels that call the routines for attention and its gradient.
#pragma once

#include "codegen/loop_emitter.h"
#include "ir/function.h"

namespace kerf::codegen {

// The body is one op with the trait kAttends, on views of the parameters.
ir::AttentionPlan PlanAttention(const ir::Function& body, const Machine& machine);
int64_t ScratchBytes(const ir::Function& body, const ir::AttentionPlan& plan,
                     const Machine& machine);
Tasks EmitAttention(const ir::Function& body, const ir::AttentionPlan& plan, const Destination& to);

}  // namespace kerf::codegen
