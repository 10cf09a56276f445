// Makes a kernel of each attention op, together with the views through which it reads its operands.
// So no head is transposed, no mask broadcast, and no cache copied.
//
//   %k = slice %cache : [1,512,3,64]          %0 = fusion %q, %cache, … {kernel=attention} {
//   %0 = attention %q, %k, …           =>       %k = slice %cache
//                                               return attention %q, %k, …
//                                             }
#pragma once

#include <memory>

#include "ir/function.h"
#include "ir/target.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> ChooseAttentionKernels(const ir::Function& function,
                                                     ir::Target& target, bool serial);

}  // namespace kerf::passes
