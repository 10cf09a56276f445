// Which values a gradient flows through.
#pragma once

#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// By id: the floats that change when `xs` do. Nothing passes a stop_gradient, and nothing enters
// one of the `barriers`.
std::vector<bool> Varying(const Function& function, const std::vector<Value>& xs,
                          const std::vector<Value>& barriers = {});

// The instructions that the gradient of `y` for `xs` goes through, in program order.
std::vector<const Instruction*> Between(const std::vector<Value>& xs, Value y,
                                        const std::vector<Value>& barriers = {});

// By id: `y`, and all that it is computed from in any way.
std::vector<bool> Ancestors(Value y);

// The gradient of `y` for `xs` along `path` alone, which is some of what lies between them. The
// path is appended again, so that a region which is outlined from here on holds the whole of it.
std::vector<Value> GradientAlong(const std::vector<const Instruction*>& path, Value y,
                                 const std::vector<Value>& xs);

}  // namespace kerf::ir
