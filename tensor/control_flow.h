// Loops and branches, whose bodies are compiled once however often they run. One that assigns,
// draws or adds a loss may be traced twice.
//
// A body may use any tensor in sight, call layers, draw random numbers and assign to variables. No
// tensor that it makes may be used after it, but for those that it returns.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "kerf/base/api.h"
#include "kerf/tensor/packing.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

struct Scanned {
  Tensors carry;     // What a step hands to the next.
  Tensors output{};  // What it emits. Scan stacks these along a new axis 0.
};
using ScanStep = std::function<Scanned(const Tensors& carry, const Tensors& x)>;

// Runs `step` along axis 0 of `xs`, as keras.ops.scan does:
//
//   auto [total, running] = Scan([](const Tensors& sum, const Tensors& x) {
//     const Tensor next = sum.leaf() + x.leaf();
//     return Scanned{next, next};
//   }, Zeros({}), xs);
//
// The step must keep the carry's shapes and types. In reverse, outputs still line up with their
// inputs.
KERF_API Scanned Scan(const ScanStep& step, const Tensors& initial, const Tensors& xs,
                      bool reverse = false);

namespace tensor {
KERF_API Tensors Cond(const Tensor& condition, const std::function<Tensors()>& if_true,
                      const std::function<Tensors()>& if_false);
KERF_API Tensors While(const std::function<Tensor(const Tensors&)>& condition,
                       const TensorFunction& body, const Tensors& initial,
                       std::optional<std::int64_t> maximum_iterations);
}  // namespace tensor

// Runs one of two functions, whose results have the same shapes and types:
//
//   Tensor y = Cond(Sum(x) > 0, [&] { return Log(x); }, [&] { return x; });
template <typename IfTrue, typename IfFalse>
auto Cond(const Tensor& condition, const IfTrue& if_true, const IfFalse& if_false) {
  return tensor::Unpack<decltype(if_true())>(tensor::Cond(
      condition, [&] { return tensor::PackResult(if_true); },
      [&] { return tensor::PackResult(if_false); }));
}

// Applies `body` to the state for as long as `condition` holds of it, as keras.ops.while_loop does:
//
//   Tensor y = While([](Tensor x) { return x < 100; }, [](Tensor x) { return 2 * x; }, start);
//
// It has a gradient only with `maximum_iterations`, and that keeps a state for each of them.
template <typename Condition, typename Body, typename State = Tensors>
auto While(const Condition& condition, const Body& body, const State& initial,
           std::optional<std::int64_t> maximum_iterations = {}) {
  return tensor::Unpack<State>(tensor::While(
      [&](const Tensors& state) { return condition(tensor::Unpack<State>(state)); },
      [&](const Tensors& state) { return tensor::Pack(body(tensor::Unpack<State>(state))); },
      tensor::Pack(initial), maximum_iterations));
}

}  // namespace kerf
