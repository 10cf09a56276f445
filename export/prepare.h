// Folds and packs weights ahead of time, for a machine that need not be this one.
#pragma once

#include <vector>

#include "codegen/machine.h"
#include "export/weights.h"
#include "ir/function.h"

namespace kerf::aot {

// Runs the body of a `prepare` region here, in the layouts of `target`, and adds its results to
// `weights`, which numbers them by `origins`. A result leaves memory as soon as it is complete,
// since together they may take four times what their operands do. Their padding is zero, so that a
// library's bytes depend on nothing else.
void PrepareInto(Weights& weights, const std::vector<int>& origins, const ir::Function& body,
                 const Variables& operands, const codegen::Machine& target);

}  // namespace kerf::aot
