// How many cycles each kind of generated kernel takes, by the machine's cost model. The body is
// what the plan was made for.
#pragma once

#include "codegen/machine.h"
#include "codegen/tiles.h"
#include "ir/function.h"
#include "ir/plan.h"

namespace kerf::codegen {

// A `strided` right operand is gathered element by element.
double Estimate(const Product& product, const ir::TilesPlan& plan, bool strided);

// For a dot that becomes a reduction.
double Estimate(const ir::Function& body, const ir::LoopsPlan& plan, const Machine& machine);
double Estimate(const ir::Function& body, const ir::ChannelwisePlan& plan, const Machine& machine);
double Estimate(const ir::Function& body, const ir::SplitKPlan& plan, const Machine& machine);
double Estimate(const ir::Function& body, const ir::ChannelwiseSplitKPlan& plan,
                const Machine& machine);
double Estimate(const ir::Function& body, const ir::WinogradPlan& plan, const Machine& machine);

}  // namespace kerf::codegen
