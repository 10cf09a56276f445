// Turns the body of a `map` into the same ops on one more axis, so that a mapped product is one
// product. No op has a rule of its own: a family of attributes says how axes shift, and an index
// map where the new axis can be merged into an old one. What is left over runs in a loop.
//
//   func (%x: f32[4], var %w: f32[4,2]) {      func (%x: f32[9,4], var %w: f32[4,2]) {
//     %0 = dot %x, %w {lhs_contract=[0], …}      %0 = dot %x, %w {lhs_contract=[1], …}
//     %1 = tanh %0 : f32[2]                      %1 = tanh %0 : f32[9,2]
#pragma once

#include <cstdint>
#include <memory>

#include "ir/function.h"

namespace kerf::passes {

// The inputs and the results gain a first axis of size `count`, and the variables do not. The body
// holds no gradient and no map, but for those in the rule of a custom gradient.
std::unique_ptr<ir::Function> Vectorize(const ir::Function& body, const ir::Dim& count);

}  // namespace kerf::passes
