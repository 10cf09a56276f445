// The one way in which the transforms ask for a gradient.
#pragma once

#include "tensor/trace.h"

namespace kerf::tensor {

// Of the scalar `y`, along the paths that cross none of the `barriers`. In a region it also goes
// through what was computed before that.
Values GradientOf(ir::Value y, const Values& xs, const Values& barriers = {});

}  // namespace kerf::tensor
