// Fits a library into so much RAM.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::aot {

// Plans a program, with its layers restructured for the given machine.
using Planner =
    std::function<std::shared_ptr<const ir::Function>(const codegen::Machine& structure)>;

// Tiles more layers, in smaller tiles, until the arena has at most so many bytes. If it never has,
// the result is the plan that came nearest. `best` is the plan with no limit.
std::shared_ptr<const ir::Function> PlanWithin(int64_t arena_bytes,
                                               std::shared_ptr<const ir::Function> best,
                                               codegen::Machine structure, const Planner& plan);

// The launch whose operands, results and scratch take the most of the arena.
const ir::Instruction* LargestLaunch(const ir::Function& planned);

}  // namespace kerf::aot
