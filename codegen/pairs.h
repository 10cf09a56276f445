// Dots and convolutions by Winograd's inner product, which routines/pairs.h explains. Generated
// loops copy the rows, with their prologue, and take the routines' sums through the epilogue.
#pragma once

#include <cstdint>

#include "codegen/loop_emitter.h"
#include "ir/function.h"
#include "ir/plan.h"

namespace kerf::codegen {

bool CanPair(const ir::Function& body, const Machine& machine);

// These take a body for which that holds.
ir::PairsPlan PlanPairs(const ir::Function& body, const Machine& machine);
double Estimate(const ir::Function& body, const ir::PairsPlan& plan, bool are_weights_prepared,
                const Machine& machine);
int64_t ScratchBytes(const ir::Function& body, const ir::PairsPlan& plan);
ir::Layout PairedLayout(const ir::Function& body);
Tasks EmitPairs(const ir::Function& body, const ir::PairsPlan& plan, const Destination& to);

// What follows the loops of a reorder into that layout, which leave plain panels in its result.
std::vector<Tasks> EmitWeightPairing(const ir::Function& body, const Destination& to);

}  // namespace kerf::codegen
