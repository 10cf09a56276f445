// The exception that Kerf's public API throws.
#pragma once

#include <stdexcept>

#include "kerf/base/api.h"

namespace kerf {

// Its message names the file or layer at fault, the cause and, where there is one, the remedy.
class KERF_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace kerf
