// Functions that make new functions, with JAX's meaning. They compose with each other, with Grad
// and with Jit, and go through layers and control flow:
//
//   auto residual = [&](Tensor x) { return Hessian(u)(x) + Sin(x); };
//   auto loss = Jit([&](Tensor points) { return Mean(Square(Vmap(residual)(points))); });
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/tensor/packing.h"

namespace kerf {

inline constexpr std::nullopt_t kUnmapped = std::nullopt;

struct VmapOptions {
  // The axis to map over: one for each argument, or one for all. Every element gets the whole of an
  // argument that is kUnmapped.
  std::vector<std::optional<std::int64_t>> in_axes = {0};
  // Where the results get the new axis.
  std::int64_t out_axis = 0;
};

namespace tensor {

// `arguments` is a list, as `function` takes it.
KERF_API Tensors Vmap(const TensorFunction& function, const Tensors& arguments,
                      const VmapOptions& options);
// Each gives a list of function(x) and the product.
KERF_API Tensors Jvp(const TensorFunction& function, const Tensors& x, const Tensors& tangent);
KERF_API Tensors Vjp(const TensorFunction& function, const Tensors& x, const Tensors& cotangent);
KERF_API Tensor Jacobian(const std::function<Tensor(const Tensor&)>& function, const Tensor& x);

}  // namespace tensor

// A function that applies `function` to each element along an axis, and stacks the results. It is
// compiled as the same ops on larger tensors, so a mapped product is one product. Each element
// draws random numbers of its own, and none may assign to a variable.
template <typename Function>
auto Vmap(Function function, const VmapOptions& options = {}) {
  return [function, options]<typename... Arguments>(const Arguments&... arguments) {
    return tensor::Unpack<tensor::ResultOf<Function, Arguments...>>(
        tensor::Vmap(tensor::OnList<Arguments...>(function),
                     std::vector<Tensors>{tensor::Pack(arguments)...}, options));
  };
}

// As Grad does, the transforms below vary the first argument, and pass any others on.

// (x, tangent, others...) gives a pair: the value, and its derivative in the tangent's direction.
template <typename Function>
auto Jvp(Function function) {
  return [function]<typename X>(const X& x, const auto& tangent, const auto&... others) {
    const auto call = [&](const Tensors& at) { return function(tensor::Unpack<X>(at), others...); };
    using Y = decltype(call(Tensors()));
    return tensor::Unpack<std::pair<Y, Y>>(
        tensor::Jvp([&](const Tensors& at) { return tensor::Pack(call(at)); }, tensor::Pack(x),
                    tensor::Pack(tangent)));
  };
}

// (x, cotangent, others...) gives a pair: the value, and the gradient of its inner product with the
// cotangent.
template <typename Function>
auto Vjp(Function function) {
  return [function]<typename X>(const X& x, const auto& cotangent, const auto&... others) {
    const auto call = [&](const Tensors& at) { return function(tensor::Unpack<X>(at), others...); };
    return tensor::Unpack<std::pair<decltype(call(Tensors())), X>>(
        tensor::Vjp([&](const Tensors& at) { return tensor::Pack(call(at)); }, tensor::Pack(x),
                    tensor::Pack(cotangent)));
  };
}

// The derivative of each element of the result for each of x: its shape is the result's, then x's.
template <typename Function>
auto Jacobian(Function function) {
  return [function](const Tensor& x, const auto&... others) {
    return tensor::Jacobian([&](const Tensor& at) { return function(at, others...); }, x);
  };
}

// Its shape is the result's, then x's twice.
template <typename Function>
auto Hessian(Function function) {
  return Jacobian(Jacobian(std::move(function)));
}

}  // namespace kerf
