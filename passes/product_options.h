// What passes may do to dots and convolutions.
#pragma once

#include "kerf/base/dtype.h"

namespace kerf::passes {

struct ProductOptions {
  // Otherwise float32 convolutions are left as they are, for oneDNN.
  bool lowers_float32 = false;
  bool winograd = false;
  // Whether narrow weights may become float32 for that. An export keeps them small instead.
  bool widens_weights = false;
  DType precision = DType::kFloat32;  // To which operands may be rounded.
};

}  // namespace kerf::passes
