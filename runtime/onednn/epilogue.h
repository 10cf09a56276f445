// The elementwise ops after a convolution or a dot, as its bias and its post-ops.
#pragma once

#include <dnnl.hpp>
#include <optional>
#include <vector>

#include "ir/function.h"
#include "runtime/onednn/primitive.h"

namespace kerf::runtime::onednn {

// How the primitive sees the operands that an epilogue may have.
struct EpilogueShapes {
  dnnl::memory::desc whole, per_channel, scalar, bias;
  int64_t first_channel_axis;  // In the anchor's result. The channels span the axes from here on.
};

struct Epilogue {
  dnnl::primitive_attr attributes = SharableAttributes();
  dnnl::memory::desc bias;  // Empty if there is none.
  std::vector<Binding> bindings;
};

// Nothing if some op has no post-op, or only a slow one.
std::optional<Epilogue> DescribeEpilogue(const ir::Function& body, const EpilogueShapes& shapes);

// The elementwise ops that follow the anchor, in order.
std::vector<const ir::Instruction*> EpilogueOps(const ir::Function& body);

}  // namespace kerf::runtime::onednn
