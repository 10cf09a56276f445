// Folds per-channel scales and shifts that are known ahead of the call into the neighbouring
// convolution or dot. That covers batch normalisation at inference, and rescaling, however they
// were written. The new arithmetic is on weights alone, so `hoist-weights` takes it out of the
// call.
//
//   (conv(x * r, w) + b - mean) * scale + beta
//       =>   conv(x, w * r * scale) + ((b - mean) * scale + beta)
//
// An RMS normalization before some dots leaves only its statistic, which their epilogues apply:
//
//   dot(x * rsqrt(m) * gain, w)   =>   dot(x, w * gain) * rsqrt(m)
//
// A shift of the input is not folded: it would be wrong at padded borders, and would lose digits
// where the input's mean is large.
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> FoldWeights(const ir::Function& function);

}  // namespace kerf::passes
