// Dots, convolutions and pooling in a GEMM's vocabulary: each element of the result is a reduction
// over k, which is an index into the reduction axes.
#pragma once

#include <cstdint>

#include "codegen/elements.h"
#include "ir/function.h"

namespace kerf::codegen {

// Whether its strides run through its result.
inline bool IsImageGradient(ir::Op op) {
  return op == ir::Op::kConvInputGrad || op == ir::Op::kMaxPoolGrad || op == ir::Op::kAvgPoolGrad;
}

struct Contraction {
  // Of any op for which IsAnchor holds but winograd_conv. A conv_input_grad must be a plain
  // depthwise one.
  explicit Contraction(const ir::Instruction& op);

  int64_t depth() const { return ElementCount(BoundsOf(reduction)); }

  const ir::Instruction& op;
  ir::Sizes reduction;  // The sizes of the axes that are summed over.

  // The result's axes. The first operand does not change along columns, nor the second along rows.
  ir::Dims batch, rows, columns;
  // The last of the columns is vectorised. It runs through this many groups, in which the first
  // operand does change.
  int64_t groups = 1;
  // Whether it changes in every column, as in pooling and depthwise convolution.
  bool channelwise = false;

  // The second operand's axes that go with the batch, the columns and k. Its last axis
  // among the columns is one group's worth.
  ir::Dims rhs_batch, rhs_columns, rhs_reduction;
};

// The k that one iteration of a nest takes: those from `first` on, `counts` along each axis.
struct Unrolling {
  Index first;
  Shape counts;
  bool looped = false;  // Whether the nest's reduced loops go through the others.
  // They are dealt out among so many sums, which do not wait for one another.
  int64_t chains = 1;
  // Along the last axis, k counts words of so many elements.
  int64_t terms = 1;
};

// The whole of an op's reduction, with no loop.
Unrolling Unrolled(const Elements& nest, const ir::Instruction& op);

// Of a dot or a convolution: the element of operand `side` at `k`, for the element at `index`.
int Factor(Elements& nest, const ir::Instruction& op, size_t side, const Index& index,
           const Index& k, int guard = kAlways);

int ContractionElement(Elements& nest, const ir::Instruction& op, const Index& index,
                       const Unrolling& unrolling, int guard = kAlways);

// The second result of a max_pool, given the first.
int WinningTap(Elements& nest, const ir::Instruction& pool, const Index& index,
               const Unrolling& unrolling, int largest);

}  // namespace kerf::codegen
