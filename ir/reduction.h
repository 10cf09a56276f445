// What a reduction does to each element, and where it starts.
#pragma once

#include "ir/op.h"
#include "kerf/base/array.h"

namespace kerf::ir {

// kAdd for kReduceSum and for kScatterAdd, and so on.
Op Combiner(Op reduction);

// The result of reducing no elements, as a scalar.
Array ReductionIdentity(Op reduction, DType dtype);

}  // namespace kerf::ir
