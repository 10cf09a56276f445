// Tracing a function for all the sizes of some axes, as far as it lets them vary.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "tensor/compiled.h"

namespace kerf::tensor {

struct FreeTrace {
  TracedFunction traced;  // Its function has symbols for the sizes that stayed free.

  // Why a size is not free, as in: "dense" asks for its number.
  struct Cause {
    std::string scope, reason;
  };
  std::map<std::string, Cause> fixed{};  // By symbol.
};

// The sizes of each flattened input.
using InputSizes = std::vector<ir::Sizes>;

// The symbol for an axis of a flattened input.
ir::Dim SymbolFor(size_t input, size_t axis, int64_t bound);

// Shapes in which UpTo may stand: with symbols for that, and with its bounds.
InputSizes DeclaredSizes(const TensorSpecs& inputs);
TensorSpecs AtBounds(const TensorSpecs& inputs);

// The function is traced again whenever it needs the number of a free size, with that size as it is
// in `example`, and whenever it needs two to be equal, with one symbol for both. Its layers must be
// built already, unless they take kNone. `use` is given each trace that gets so far, and may throw
// ir::NumberNeeded for yet another.
FreeTrace TraceWithFreeSizes(const TensorFunction& function, const TensorSpecs& example,
                             InputSizes sizes,
                             const std::function<void(const TracedFunction&)>& use = nullptr);

}  // namespace kerf::tensor
