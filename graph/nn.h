// The name under which the manual gives this header.
#pragma once

#include "kerf/tensor/nn.h"  // IWYU pragma: export
