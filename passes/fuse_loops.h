// Groups elementwise ops, data movement and reductions into fusions, each of which is one pass over
// memory. A fusion has several results where they share a shape and what they read, as the moments
// and the weight in an optimizer's update do.
//
//   %0 = sub %x, %y                      %0 = fusion %x, %y {kernel=loops} {
//   %1 = mul %0, %0                 =>     sub, mul, reduce_sum
//   %2 = reduce_sum %1 {axes=[1]}        }
#pragma once

#include <memory>

#include "ir/cost_model.h"
#include "ir/function.h"
#include "ir/target.h"

namespace kerf::passes {

// `target` must take every such group.
std::unique_ptr<ir::Function> FuseLoops(const ir::Function& function, ir::Target& target,
                                        const ir::CostModel& costs = {}, bool serial = false);

}  // namespace kerf::passes
