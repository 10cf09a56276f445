// Makes one dot of those that project one tensor into heads, as for queries, keys and values. It
// reads that tensor once, and has one barrier. Attention reads the slices where they lie.
//
//   %q = dot %x, %wq : [n,12,32]        %0 = dot %x, concatenate(%wq, %wk) : [n,24,32]
//   %k = dot %x, %wk : [n,12,32]   =>   %q = slice %0 : [n,12,32]
//                                       %k = slice %0 {start=[0,12,0]} : [n,12,32]
//
// Only weights that are fixed are joined, since that is then done ahead of the calls.
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> MergeProjections(const ir::Function& function);

}  // namespace kerf::passes
