// Finds the tiles in which Winograd's 4×4 convolution would let one pixel spoil other outputs.
//
// Its outputs are differences of sums over the whole 6×6 tile. A NaN in the tile, or a no-data
// value such as 1e7, does not cancel in the outputs whose 3×3 window does not hold it. The 2×2
// convolution has no such sums.
#pragma once

#include <cstdint>
#include <vector>

#include "codegen/winograd_tiles.h"

namespace kerf::codegen {

class Outliers {
 public:
  // The scratch holds a block's transformed input at its start, and this object's part at `first`.
  Outliers(const ir::Function& body, const ir::Instruction& conv, const WinogradTiles& tiles,
           int64_t first);

  int64_t scratch_bytes() const;

  // To be run on each block once its input has been transformed.
  std::vector<LoopNest> Nests() const;

  // Guards for a later nest, whose first loops are those of the tiles.
  int Found(Elements& nest) const;
  int NotFound(Elements& nest) const;

 private:
  LoopNest ScreenNest() const;
  LoopNest PatchesNest() const;
  LoopNest VerdictNest() const;

  Affine Place(const Elements& nest, const Affine& row) const;
  int Load(Elements& nest, int64_t row) const;
  int IsSuspect(Elements& nest) const;

  const ir::Function& body_;
  const ir::Instruction& conv_;
  const WinogradTiles& tiles_;
  const int64_t first_, channels_;
};

}  // namespace kerf::codegen
