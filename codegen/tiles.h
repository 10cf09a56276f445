// The loops of a contraction, specialised to its shape and to the machine. A tile of the result
// stays in registers while it is summed, and goes through the epilogue before it is stored.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codegen/contraction.h"
#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "ir/function.h"

namespace kerf::codegen {

// The first op of a kernel's body for which IsAnchor holds.
const ir::Instruction& AnchorOf(const ir::Function& body);

// The pooling op that a convolution's epilogue holds, or null.
const ir::Instruction* FusedPool(const ir::Function& body);

// A contraction that is not channelwise, as a product of matrices.
struct Product {
  // The body has no composites. Tiles are as wide as the second operand's panels if it is packed,
  // or else as `panel` if that is possible.
  Product(const ir::Function& body, const Machine& machine, int64_t panel = 0);

  // Where the columns of a tile lie together, and its terms follow one another.
  ir::Layout PackedLayout() const;

  const ir::Function& body;
  const Machine& machine;
  Contraction contraction;
  int64_t rows;     // Of the body's result, over all its row axes.
  int64_t columns;  // In one group.
  int64_t pooled;   // How many of the contraction's rows go into each of those.
  int64_t gates;    // How many of its columns go into each, through the epilogue's slices.
  int64_t lanes;

  int64_t tile_rows = 1;
  int64_t tile_columns = 1;
};

std::vector<LoopNest> ProductNests(const Product& product);
std::vector<LoopNest> ChannelwiseNests(const ir::Function& body);

}  // namespace kerf::codegen
