// Ops on concrete tensors, outside any trace. Each is traced by itself. A small one is interpreted
// at once. A large one waits until a value is asked for, and is then compiled together with all
// that waits before it. That code is kept for the next graph of the same structure.
//
// Only the time tells the two apart: an op that waits has copies of what it reads, and one that may
// fail or that assigns to a variable never waits.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>

#include "tensor/tensor_impl.h"

namespace kerf::tensor {

// Adds `formula` to the current trace, or if there is none runs it lazily.
Tensors InTrace(absl::FunctionRef<Tensors()> formula);

// A copy of the numbers.
Array Evaluate(const Pending& result);

// The numbers of a value of the current trace, if all that they depend on is known by now.
std::optional<Array> EvaluateEarly(ir::Value value);

}  // namespace kerf::tensor
