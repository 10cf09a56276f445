// The name under which the manual gives this header.
#pragma once

#include "kerf/tensor/random.h"  // IWYU pragma: export
