// What is known of a family of processors, beyond what a processor says of itself.
#pragma once

#include "ir/machine.h"

namespace kerf::codegen {

// Sets the ports and the cost model, by the machine's `cpu` and the width of its vectors.
void ApplyFamily(ir::Machine& machine);

}  // namespace kerf::codegen
