// Folds and packs weights ahead of time, for a machine that need not be this one.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/machine.h"
#include "export/weights.h"
#include "ir/function.h"

namespace kerf::aot {

// Runs the body of a `prepare` region here, in the layouts of `target`, and returns each result's
// offset among `weights`. A result leaves memory as soon as it is complete, since together they may
// take four times what their operands do. Their padding is zero, so that a library's bytes depend
// on nothing else.
std::vector<int64_t> PrepareInto(Weights& weights, const ir::Function& body,
                                 const Variables& operands, const codegen::Machine& target);

}  // namespace kerf::aot
