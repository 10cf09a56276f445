// Tracing a function for all the sizes of some axes, as far as it lets them vary.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tensor/compiled.h"

namespace kerf::tensor {

struct FreeTrace {
  TracedFunction traced;  // Its function has symbols for the sizes that stayed free.
  // Each of the others, and the name scope that asked for its number.
  std::map<std::string, std::string> fixed;
};

// `symbols` has a name for each axis of each flattened input, or an empty one where the size is to
// stay as in `example`. Axes of one name have one size. The function is traced again whenever it
// has asked for the number of a free size, with that size as it is in the example. Its layers must
// be built already, unless they take kNone.
FreeTrace TraceWithFreeSizes(const TensorFunction& function, const TensorSpecs& example,
                             const std::vector<std::vector<std::string>>& symbols);

}  // namespace kerf::tensor
