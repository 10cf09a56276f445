// The name under which the manual gives this header.
#pragma once

#include "kerf/tensor/ops.h"  // IWYU pragma: export
