// A kernel adds a dot's terms to one float32 in order, and a large sum swallows the digits of each
// new term. So a very long dot sums blocks of its terms, and then the blocks.
//
//   dot(x[8,1048576], w[1048576,16])   =>   sum(dot(x[8,256,4096], w[256,4096,16]), 0)
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> SplitLongDots(const ir::Function& function);

}  // namespace kerf::passes
