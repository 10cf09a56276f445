// Winograd's convolution F(m×m, 3×3). A tile of m² outputs takes (m + 2)² multiplications for
// each pair of channels, and not 9m²:
//
//   y = output · [(kernel · g · kernelᵀ) ⊙ (input · x · inputᵀ)] · outputᵀ
//
// where g is a 3×3 kernel, and x the tile of side m + 2 that the outputs see.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

struct Winograd {
  using Matrix = std::vector<std::vector<double>>;  // By rows.

  // `outputs` is m: 2 or 4.
  explicit Winograd(int64_t outputs);
  // The one that a winograd_conv uses.
  explicit Winograd(const Instruction& conv);

  int64_t outputs, inputs;  // The sides of the two tiles.
  Matrix input, kernel, output;
  Matrix taps;  // Undoes `kernel`: g = taps · (kernel · g · kernelᵀ) · tapsᵀ
};

// Conv(x, kernel) for a 3×3 kernel with no stride, dilation or groups. It has no gradient.
Value WinogradConv(Value x, Value kernel, const Winograd& winograd, Extents low, Extents high);

}  // namespace kerf::ir
