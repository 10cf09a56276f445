// Puts together an attention that a front end has spelled out, in any order of its axes, and has
// heads share their keys and values where those were repeated for them.
//
//   s = select(mask, dot(q, k) * scale + bias, -1e9)
//   dot(softmax(s), v)                                   =>   attention q, k, v, mask, bias
//
//   p = softmax(dot(q * a, k * b) + bias)
//   dot(select(p != p, 0, p), v)                         =>   attention q, k, v, bias
//
//   attention q, repeat(k), repeat(v)                    =>   attention q, k, v
//
// Scores that something else reads, or that a gradient is asked for, stay as they are.
#pragma once

#include <memory>

#include "ir/function.h"

namespace kerf::passes {

std::unique_ptr<ir::Function> RecognizeAttention(const ir::Function& function);

}  // namespace kerf::passes
