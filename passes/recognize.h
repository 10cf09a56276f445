// Puts together the composites that a front end has spelled out, in any order of their factors. It
// comes before `differentiate`, so that each gets its own short gradient, and then its own kernel.
//
//   (x - mean(x)) / sqrt(variance(x) + e)    =>   normalize x, whose moments replace these
//   0.5 * x * (1 + erf(x / sqrt(2)))         =>   gelu x, and likewise gelu_tanh
//   exp(x - max(x)) / sum(exp(x - max(x)))   =>   softmax x
//
// A value that a gradient is asked for is never bypassed.
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> RecognizeComposites(const ir::Function& function);

}  // namespace kerf::passes
