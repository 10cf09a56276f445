// Internal. The table of keras.ops, for a front end that calls them by name.
#pragma once

#include <string_view>

#include "kerf/base/api.h"
#include "kerf/graph/node.h"

namespace kerf::front_end {

// The op is named by its class in Keras, as in "ExpandDims", and so are its arguments.
KERF_API Tensors CallKerasOp(std::string_view class_name, const Tensors& operands,
                             const Arguments& arguments);

}  // namespace kerf::front_end
