// Describes a fusion's body as one oneDNN primitive.
#pragma once

#include <dnnl.hpp>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::runtime::onednn {

// Binds one of a primitive's arguments to a value of the body.
struct Binding {
  int argument;  // DNNL_ARG_...
  ir::Value value;
  dnnl::memory::desc memory;
  // Given where the primitive chose the layout: for each of oneDNN's axes, the value's.
  ir::Dims axes;
};

struct Primitive {
  dnnl::primitive_desc_base description;
  std::vector<Binding> bindings;
};

const dnnl::engine& Engine();

// With the scratchpad left to the caller, which is what lets threads share a primitive.
dnnl::primitive_attr SharableAttributes();

// Row-major.
dnnl::memory::desc Dense(const ir::Dims& sizes, DType dtype = DType::kFloat32);

// The body is a convolution, dot or pooling op that gives f32, but not max_pool, and perhaps an
// epilogue; or a product of u8 and i8 alone. Its layouts are ignored. A convolution's kernel always
// takes the layout that oneDNN likes best; a dot's second operand does so if `pack_matrix` is set.
// Nothing if oneDNN cannot compute the whole body.
std::optional<Primitive> Describe(const ir::Function& body, bool pack_matrix);

// The first instruction that is not a scalar or a broadcast for the epilogue.
const ir::Instruction& Anchor(const ir::Function& body);

}  // namespace kerf::runtime::onednn
