// Plain gradient descent changes only those rows of an embedding that the batch has used.
//
//   w - scatter_add(0, dy, ids) * rate   =>   scatter_add(w, -(sums * rate), rows)
//
// `rows` has each of the ids once, and `sums` their gradients, added in their order. So each weight
// is rounded once, and gets the very number that the dense update gives it.
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> UpdateSparsely(const ir::Function& function);

}  // namespace kerf::passes
