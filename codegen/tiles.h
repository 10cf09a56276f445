// The loops of a contraction, specialised to its shape and to the machine. A tile of the result
// stays in registers while it is summed, and goes through the epilogue before it is stored.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "codegen/contraction.h"
#include "codegen/kernel_body.h"
#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "ir/function.h"
#include "ir/plan.h"

namespace kerf::codegen {

// A contraction that is not channelwise, as a product of matrices.
struct Product {
  Product(const ir::Function& body, const Machine& machine);

  // Where the columns of a panel lie together, and one k, or one word of them, follows another.
  ir::Layout PackedLayout(int64_t panel) const;
  // How many columns the second operand's panels have, or zero if it is not packed.
  int64_t panel() const;

  const ir::Function& body;
  const Machine& machine;
  Contraction contraction;  // Its last reduction axis counts words of `terms` elements.
  int64_t terms = 1;
  int64_t widening;  // How many ops make a vector of the second operand from its codes.
  // Both are at their bounds.
  int64_t rows;     // Of the body's result, over all its row axes.
  int64_t columns;  // In one group.
  int64_t pooled;   // How many of the contraction's rows go into each of those.
  int64_t gates;    // How many of its columns go into each, through the epilogue's slices.
  int64_t lanes;
};

// For one place along the reduction axis, on one core: of a tile, and of all a matrix's tiles.
double TileCycles(int64_t rows, int64_t vectors, const ir::CostModel& costs);
double CyclesOfTiles(const Product& product, int64_t height, int64_t vectors);

// Tiles are as wide as the second operand's panels if it is packed, or else as `panel` if that is
// possible. Where the machine fixes the panels, a tile may take several. Of the best tile for each
// width, so many are passed over, for tuning.
ir::TilesPlan PlanTiles(const Product& product, int64_t panel = 0, int64_t passed_over = 0);
// The width of the panels for tiles that were planned with `panel`.
int64_t PanelFor(const ir::TilesPlan& plan, int64_t panel);
// The same tiles, for a second operand that is to have the PackedLayout.
ir::TilesPlan WithPackedPanels(const Product& product, ir::TilesPlan plan);
ir::ChannelwisePlan PlanChannelwise(const ir::Function& body, const Machine& machine);

// The body has no composites.
std::vector<LoopNest> ProductNests(const Product& product, const ir::TilesPlan& plan);
std::vector<LoopNest> ChannelwiseNests(const ir::Function& body, const ir::ChannelwisePlan& plan,
                                       const Machine& machine);

}  // namespace kerf::codegen
