// Gradients of functions, and inside Jit or Call of tensors. transforms.h builds on them.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"
#include "kerf/tensor/variable.h"

namespace kerf {

// The gradient of the scalar `y` for tensors or variables that it was computed from. A variable
// counts wherever `y` read it, even if it has been assigned since. A tensor that was made after `y`
// is an error.
KERF_API std::vector<Tensor> Grad(const Tensor& y, const std::vector<Tensor>& xs);
KERF_API std::vector<Tensor> Grad(const Tensor& y, const std::vector<Variable>& variables);
KERF_API Tensor Grad(const Tensor& y, const Tensor& x);

// function(x), and its gradient there.
KERF_API std::pair<Tensor, Tensor> ValueAndGradAt(
    const std::function<Tensor(const Tensor&)>& function, const Tensor& x);

// A function that returns a pair: the scalar, and its gradient for the first argument.
template <typename Function>
auto ValueAndGrad(Function function) {
  return [function](const Tensor& first, const auto&... others) {
    return ValueAndGradAt([&](const Tensor& x) { return function(x, others...); }, first);
  };
}

// The same, with a gradient for each of `variables`.
template <typename Function>
auto ValueAndGrad(Function function, const std::vector<Variable>& variables) {
  return [function, variables](const auto&... inputs) {
    const Tensor value = function(inputs...);
    return std::pair(value, Grad(value, variables));
  };
}

// A function that returns the gradient for the first argument alone.
template <typename Function>
auto Grad(Function function) {
  return [both = ValueAndGrad(std::move(function))](const auto&... inputs) {
    return both(inputs...).second;
  };
}

// Returns `y`, whose gradient now goes through `backward` to `xs`, and nowhere else. `backward`
// returns one tensor for each of `xs`, and may use any tensor of the trace:
//
//   return CustomGradient(Round(x), {x}, [](const Tensor& dy) { return dy; });
KERF_API Tensor CustomGradient(const Tensor& y, const std::vector<Tensor>& xs,
                               const std::function<Tensors(const Tensor& dy)>& backward);
// The same for several results.
KERF_API Tensors CustomGradients(const Tensors& ys, const std::vector<Tensor>& xs,
                                 const std::function<Tensors(const Tensors& dys)>& backward);

}  // namespace kerf
