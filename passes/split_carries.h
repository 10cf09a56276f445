// Gives each part of a stacked cache a carry of its own, which a loop can then update in place.
//
//   c = while(c):                                k, v = while(k, v):
//     k = update_slice(slice(c, 0), ...)    =>     k = update_slice(k, ...)
//     v = update_slice(slice(c, 1), ...)           v = update_slice(v, ...)
//     c = concatenate(k, v)
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> SplitCarries(const ir::Function& function);

}  // namespace kerf::passes
