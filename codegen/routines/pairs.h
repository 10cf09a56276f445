// Winograd's inner product, which trades multiplications for additions:
//
//   x₀w₀ + x₁w₁ = (x₀ + w₁)(x₁ + w₀) − x₀x₁ − w₀w₁
//
// The last two terms are summed once for each row and once for each column. Of every three k, two
// are such a pair and one is multiplied plainly, which takes two additions and two multiply-adds.
// A core whose adders are apart from its multipliers does that in the time of two.
//
// It rounds as little as the plain product only if x and w are alike in size, so rows and columns
// are scaled by powers of two. Its error follows the largest terms of a row, whatever they are
// multiplied by. Weights that have many zeros may be meant to keep large terms out, and so are
// multiplied plainly. So is a row that is not finite or is near the ends of float32's range, and a
// one-hot row, which must pick its weights exactly.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): there is no C++ library here.

namespace kerf::routines {

inline constexpr int64_t kPairLanes = 16;  // The columns of a panel.
inline constexpr int64_t kPairRows = 16;   // Of a tile. The last is padded to a multiple of 4.
inline constexpr int64_t kPairChunk = 3 * kPairLanes;

// Of a tile's scaled rows, which lie in chunks of k, and of their three vectors of tables.
inline constexpr int64_t PairTileElements(int64_t depth) {
  return ((depth + kPairChunk - 1) / kPairChunk * kPairChunk + 3) * kPairRows;
}

// Turns panels of weights into the paired layout of ir/type.h, in place. The lanes past `columns`
// may hold anything. Each stage is one of `shares` parts, and needs all those of the stage before.
inline constexpr int64_t kPairingStages = 3;
using PairWeights = void(float* weights, int64_t depth, int64_t columns, int64_t stage,
                         int64_t share, int64_t shares);

// Makes a tile of so many rows, which are `stride` apart, and are read in whole vectors.
using PairRows = void(const float* weights, int64_t depth, int64_t columns, const float* rows,
                      int64_t count, int64_t stride, float* tile);

// Memory that the next block needs, and that is fetched into the cache meanwhile.
struct Stream {
  const float *next, *end;
};

// The products of those tiles with the columns from `first` on, which are as many as exist of
// `width`. The rows of `sums` are so wide, and are written in whole tiles.
using MultiplyPairs = void(const float* weights, int64_t depth, int64_t columns, const float* tiles,
                           int64_t count, int64_t first, int64_t width, float* sums,
                           Stream* streams, int64_t stream_count);

}  // namespace kerf::routines
