// A loop along sequences, whose step is traced and compiled once whatever their length.
#pragma once

#include <functional>

#include "kerf/graph/tensor.h"
#include "kerf/ir/api.h"

namespace kerf {

struct Scanned {
  Tensors carry;     // What a step hands to the next.
  Tensors output{};  // What it emits. Scan stacks these along a new axis 0.
};
using ScanStep = std::function<Scanned(const Tensors& carry, const Tensors& x)>;

// Runs `step` along axis 0 of `xs`, as keras.ops.scan does, inside Call or Jit:
//
//   auto [total, running] = Scan([](const Tensors& sum, const Tensors& x) {
//     const Tensor next = sum.leaf() + x.leaf();
//     return Scanned{next, next};
//   }, Zeros({}), xs);
//
// The step must keep the carry's shapes and types. It may use any tensor in sight, call layers,
// assign to variables and add losses, but no tensor that it makes may be used after it. In
// reverse, outputs still line up with their inputs.
KERF_API Scanned Scan(const ScanStep& step, const Tensors& initial, const Tensors& xs,
                      bool reverse = false);

}  // namespace kerf
