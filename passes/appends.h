// A tensor that grows by one concatenation after another, as in a densely connected block, is
// copied whole each time. Here it has its last size from the start, and only the new parts are
// written. Readers take what there is so far, through a slice.
//
//   %1 = concatenate %0, %a : [n,96]         %all = pad %0 : [n,160]
//   %2 = concatenate %1, %b : [n,128]   =>   %all1 = update_slice %all, %a, 64
//   %3 = concatenate %2, %c : [n,160]        %1 = slice %all1 : [n,96], and so on
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> AppendInPlace(const ir::Function& function);

}  // namespace kerf::passes
