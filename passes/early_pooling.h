// An average commutes with a convolution of single pixels and with its bias, and leaves them fewer.
//
//   avg_pool(conv(x, w) + b)   =>   conv(avg_pool(x), w) + b
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> PoolEarly(const ir::Function& function);

}  // namespace kerf::passes
