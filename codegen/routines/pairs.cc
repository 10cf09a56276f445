#include "codegen/routines/pairs.h"

#include "codegen/routines/vectors.h"

namespace kerf::routines {
namespace {

using V = Vectors<kPairLanes, 32>;
using Floats = V::Floats;
using Words = V::Words;

constexpr Floats kLaneNumbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
constexpr int64_t kChunkElements = kPairChunk * kPairRows;
// Beyond these, scales and squares might leave float32's range.
constexpr float kLeastSize = 0x1p-80F, kMostSize = 0x1p80F;

int64_t Padded(int64_t count) { return (count + kPairLanes - 1) / kPairLanes * kPairLanes; }

[[gnu::always_inline]] Floats Abs(Floats x) { return __builtin_elementwise_abs(x); }
[[gnu::always_inline]] Floats First(int64_t count, Floats x) {
  return kLaneNumbers < static_cast<float>(count) ? x : 0;
}
[[gnu::always_inline]] bool Any(auto holds) { return __builtin_reduce_or(holds) != 0; }

// The power of two that is nearest to each size.
[[gnu::always_inline]] Floats PowerNear(Floats size) {
  return __builtin_bit_cast(Floats, __builtin_bit_cast(Words, size * 1.41421356F) & 0x7f800000);
}

// Of powers of two. Zero stays zero.
[[gnu::always_inline]] Floats Inverse(Floats x) {
  return x == 0 ? 0 : __builtin_bit_cast(Floats, 0x7f000000 - __builtin_bit_cast(Words, x));
}

// The sum of each of kPairLanes vectors' lanes.
[[gnu::noinline]] Floats Totals(const Floats* vectors) {
  Floats sums[kPairLanes];
#pragma unroll
  for (int i = 0; i < kPairLanes; ++i) sums[i] = vectors[i];
#pragma unroll
  for (int count = kPairLanes / 2; count > 0; count /= 2) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const Floats x = sums[2 * i], y = sums[2 * i + 1];
      sums[i] =
          __builtin_shufflevector(x, y, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30) +
          __builtin_shufflevector(x, y, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    }
  }
  return sums[0];
}

// Weight (k, j) is its element of the panels, times a scale for k and one for j.
template <typename Float>
struct Weights {
  Weights(Float* panels, int64_t depth, int64_t columns)
      : panels(panels),
        depth(depth),
        column_scales(panels + depth * Padded(columns)),
        column_terms(column_scales + Padded(columns)),
        row_scales(column_terms + Padded(columns)),
        are_paired(row_scales + Padded(depth)) {}

  Float* At(int64_t k, int64_t column) const { return panels + column * depth + k * kPairLanes; }

  Float* panels;
  int64_t depth;
  Float *column_scales, *column_terms, *row_scales, *are_paired;
};

// A chunk's first third is paired with its second.
int64_t ThirdOf(int64_t depth, int64_t first) { return Min(kPairChunk, depth - first) / 3; }

// Scales the columns, the rows, and the columns again, and sees whether the weights are dense.
class Balancer {
 public:
  Balancer(float* weights, int64_t depth, int64_t columns)
      : w_(weights, depth, columns), depth_(depth), columns_(columns) {}

  // Each takes kPairLanes columns or rows. The first leaves the inverses of the columns' scales.

  void MeasureColumns(int64_t j) {
    Floats sum = 0;
    for (int64_t k = 0; k < depth_; ++k)
      sum += Abs(V::At(w_.At(k, j)) = First(columns_ - j, V::Load(w_.At(k, j))));
    V::At(w_.column_scales + j) = Inverse(ScaleFor(sum / static_cast<float>(depth_)));
    if (j == 0) *w_.are_paired = 1;
  }

  void MeasureRows(int64_t first) {
    const int64_t count = Min(kPairLanes, depth_ - first);
    Floats sums[kPairLanes] = {}, tinies[kPairLanes] = {};
    for (int64_t j = 0; j < columns_; j += kPairLanes) {
      const Floats inverse = V::Load(w_.column_scales + j);
      for (int64_t i = 0; i < count; ++i) sums[i] += Abs(V::Load(w_.At(first + i, j))) * inverse;
    }
    const Floats scales = ScaleFor(Totals(sums) / static_cast<float>(columns_));
    float bounds[kPairLanes];
    V::At(bounds) = scales * kTiny;
    for (int64_t j = 0; j < columns_; j += kPairLanes) {
      const Floats inverse = V::Load(w_.column_scales + j), counts = inverse > 0 ? Floats(1) : 0;
      for (int64_t i = 0; i < count; ++i)
        tinies[i] += Abs(V::Load(w_.At(first + i, j))) * inverse < bounds[i] ? counts : 0;
    }
    if (Any(Totals(tinies) > MostTiny(columns_))) Refuse();
    // With signs that look random, neither operand's mean adds up over the pairs.
    const Words k = __builtin_convertvector(kLaneNumbers, Words) + static_cast<uint32_t>(first);
    V::At(w_.row_scales + first) = k * k * 0x9e3779b1 >> 31 != 0 ? -scales : scales;
  }

  void Scale(int64_t j) {
    const Floats bound = Inverse(V::Load(w_.column_scales + j)) * kTiny;
    Floats sum = 0, tinies = 0, terms = 0;
    for (int64_t k = 0; k < depth_; ++k) {
      if (w_.row_scales[k] == 0) continue;
      const Floats size = Abs(V::At(w_.At(k, j)) *= Inverse(w_.row_scales[k]));
      sum += size;
      tinies += size < bound ? Floats(1) : 0;
    }
    if (Any(tinies > MostTiny(depth_) || !(sum < kMostSize))) Refuse();
    const Floats scales = ScaleFor(sum / static_cast<float>(depth_)), inverse = Inverse(scales);
    for (int64_t k = 0; k < depth_; ++k) V::At(w_.At(k, j)) *= inverse;
    for (int64_t first = 0; first < depth_; first += kPairChunk) {
      const int64_t third = ThirdOf(depth_, first);
      for (int64_t k = first; k < first + third; ++k)
        terms += V::Load(w_.At(k, j)) * V::Load(w_.At(k + third, j));
    }
    V::At(w_.column_scales + j) = scales;
    V::At(w_.column_terms + j) = terms;
  }

 private:
  static constexpr float kTiny = 0x1p-10F;  // Beside the scales of its row and its column.
  static float MostTiny(int64_t count) { return 2 + static_cast<float>(count) / 32; }

  // Zero for nothing but zeros.
  static Floats ScaleFor(Floats mean) {
    return mean == 0 ? 0
                     : (mean < kMostSize ? PowerNear(mean < kLeastSize ? kLeastSize : mean) : 1);
  }

  void Refuse() {
    float zero = 0;
    __atomic_store(w_.are_paired, &zero, __ATOMIC_RELAXED);
  }

  const Weights<float> w_;
  const int64_t depth_, columns_;
};

// After a tile's chunks. The last holds ones for the rows that are to be multiplied plainly.
enum Table : uint8_t { kScales, kTerms, kPlainRows };
int64_t TableAt(int64_t depth, Table table) {
  return PairTileElements(depth) - (3 - table) * kPairRows;
}

void MakeTile(const Weights<const float>& w, const float* rows, int64_t count, int64_t stride,
              float* tile) {
  const int64_t depth = w.depth, whole = depth / kPairChunk * kPairChunk;
  const auto at = [&](int64_t i, int64_t k, float factor = 1) {
    return V::Load(rows + Min(i, count - 1) * stride + k) * factor * V::Load(w.row_scales + k);
  };
  Floats squares[kPairRows], nonzeros[kPairRows], terms[kPairRows];
  for (int64_t first = 0; first < kPairRows; first += kPairRows / 2) {
    Floats sums[kPairRows / 2] = {}, counts[kPairRows / 2] = {};
    for (int64_t k = 0; k < depth; k += kPairLanes) {
#pragma unroll
      for (int i = 0; i < kPairRows / 2; ++i) {
        const Floats x = First(depth - k, at(first + i, k));
        sums[i] += x * x;
        counts[i] = x != 0 ? counts[i] + 1 : counts[i];
      }
    }
#pragma unroll
    for (int i = 0; i < kPairRows / 2; ++i)
      squares[first + i] = sums[i], nonzeros[first + i] = counts[i];
  }
  const Floats mean = Totals(squares) / static_cast<float>(depth), counts = Totals(nonzeros);
  const auto is_regular =
      mean > kLeastSize && mean < kMostSize && counts > 1 && Floats(*w.are_paired) != 0;
  const Floats scales = is_regular ? PowerNear(__builtin_elementwise_sqrt(mean))
                                   : (mean < kMostSize ? Floats(1) : 0x1p32F);
  float inverses[kPairRows];
  V::At(inverses) = Inverse(scales);
  // Rows of zeros are common, and a scale of zero gives their products exactly.
  V::At(tile + TableAt(depth, kScales)) = counts == 0 ? 0 : scales;
  V::At(tile + TableAt(depth, kPlainRows)) = is_regular || counts == 0 ? Floats(0) : 1;

  for (int64_t i = 0; i < kPairRows; ++i) {
    Floats sum = 0;
    float* chunk = tile + i * kPairChunk;
    for (int64_t k = 0; k < whole; k += kPairChunk, chunk += kChunkElements) {
      const Floats x = at(i, k, inverses[i]), y = at(i, k + kPairLanes, inverses[i]);
      V::At(chunk) = x;
      V::At(chunk + kPairLanes) = y;
      V::At(chunk + 2 * kPairLanes) = at(i, k + 2 * kPairLanes, inverses[i]);
      sum += x * y;
    }
    for (int64_t k = whole; k < depth; k += kPairLanes)
      V::At(chunk + k - whole) = at(i, k, inverses[i]);
    terms[i] = sum;
  }
  const int64_t third = ThirdOf(depth, whole);
  for (int64_t i = 0; third > 0 && i < kPairRows; ++i) {
    const float* const last = tile + whole * kPairRows + i * kPairChunk;
    terms[i] += First(third, V::Load(last) * V::Load(last + third));
  }
  V::At(tile + TableAt(depth, kTerms)) = Totals(terms);
}

// Some rows of a tile by a panel.
struct Product {
  const Weights<const float>& w;
  const float* tile;
  int64_t column;
  float* sums;
  int64_t width;
  struct Fetch {
    const float* first;
    int64_t lines;  // For every three k.
  } fetches[2] = {};
};

// Each of the tile's elements is read once, and so by the instruction that uses it. Broadcasting it
// into a register would take an adder's turn.
template <int kRows, bool kPairs>
[[gnu::noinline]] void Multiply(const Product& p) {
  const int64_t depth = p.w.depth;
  const float *panel = p.w.At(0, p.column), *chunk = p.tile;
  Product::Fetch weights = p.fetches[0], stream = p.fetches[1];
  Floats sums[kRows] = {};
#pragma unroll
  for (int r = 0; kPairs && r < kRows; ++r)
    sums[r] = -V::Load(p.w.column_terms + p.column) - p.tile[TableAt(depth, kTerms) + r];
  for (int64_t first = 0; first < depth; first += kPairChunk, chunk += kChunkElements) {
    const int64_t third = kPairs ? ThirdOf(depth, first) : 0;
    const float *x = chunk, *y = x + third, *z = y + third, *next = chunk + kChunkElements;
    for (const float* const end = y; x < end; ++x, ++y, ++z, panel += kPairLanes) {
      for (int64_t line = 0; line < weights.lines; ++line)
        __builtin_prefetch(weights.first += kPairLanes, 0, 2);
      if (stream.lines > 0) __builtin_prefetch(stream.first += kPairLanes, 0, 2);
#pragma unroll
      for (int line = 0; line < (3 * kRows + 15) / 16; ++line)
        __builtin_prefetch(next += kPairLanes);
      const Floats u = V::Load(panel), v = V::Load(panel + third * kPairLanes),
                   w = V::Load(panel + 2 * third * kPairLanes);
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        sums[r] += (v + x[r * kPairChunk]) * (u + y[r * kPairChunk]);
        sums[r] += w * z[r * kPairChunk];
      }
    }
    panel += 2 * third * kPairLanes;
    for (const float* const end = chunk + Min(kPairChunk, depth - first); z < end;
         ++z, panel += kPairLanes) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) sums[r] += V::Load(panel) * z[r * kPairChunk];
    }
  }
  const Floats scales = V::Load(p.w.column_scales + p.column);
  const float* const row_scales = p.tile + TableAt(depth, kScales);
  float* const first = p.sums;
  const int64_t width = p.width;
#pragma unroll
  for (int r = 0; r < kRows; ++r) V::At(first + r * width) = sums[r] * scales * row_scales[r];
}

void MultiplyTile(const Product& p, int64_t rows) {
  const float* const is_plain = p.tile + TableAt(p.w.depth, kPlainRows);
  if (*p.w.are_paired == 0 || !Any(V::Load(is_plain) == 0))
    return rows > 8 ? Multiply<16, false>(p) : Multiply<8, false>(p);
  if (rows > 8) {
    rows > 12 ? Multiply<16, true>(p) : Multiply<12, true>(p);
  } else {
    rows > 4 ? Multiply<8, true>(p) : Multiply<4, true>(p);
  }
  // No row's result depends on its neighbours, even in its rounding.
  if (!Any(V::Load(is_plain) != 0)) return;
  float plain[kPairRows * kPairLanes];
  Multiply<16, false>({p.w, p.tile, p.column, plain, kPairLanes});
  for (int64_t r = 0; r < kPairRows; ++r) {
    if (is_plain[r] != 0) V::At(p.sums + r * p.width) = V::Load(plain + r * kPairLanes);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" PairWeights kerf_pair_weights;
void kerf_pair_weights(float* weights, int64_t depth, int64_t columns, int64_t stage, int64_t share,
                       int64_t shares) {
  Balancer balancer(weights, depth, columns);
  const int64_t count = Padded(stage == 1 ? depth : columns) / kPairLanes;
  for (int64_t i = share * count / shares; i < (share + 1) * count / shares; ++i) {
    if (stage == 0) balancer.MeasureColumns(i * kPairLanes);
    if (stage == 1) balancer.MeasureRows(i * kPairLanes);
    if (stage == 2) balancer.Scale(i * kPairLanes);
  }
}

extern "C" PairRows kerf_pair_rows;
void kerf_pair_rows(const float* weights, int64_t depth, int64_t columns, const float* rows,
                    int64_t count, int64_t stride, float* tile) {
  MakeTile({weights, depth, columns}, rows, count, stride, tile);
}

extern "C" MultiplyPairs kerf_multiply_pairs;
void kerf_multiply_pairs(const float* weights, int64_t depth, int64_t columns, const float* tiles,
                         int64_t count, int64_t first, int64_t width, float* sums, Stream* streams,
                         int64_t stream_count) {
  const Weights w(weights, depth, columns);
  // Weights come from far away, so the first tiles each fetch their share of the next panel.
  const int64_t lines = count > 2 * kPairRows ? 1 : (count > kPairRows ? 2 : 3);
  for (int64_t j = first; j < Min(first + width, columns); j += kPairLanes) {
    for (int64_t tile = 0, row = 0; row < count; ++tile, row += kPairRows) {
      Product product = {w, tiles + tile * PairTileElements(depth), j,
                         sums + row * width + j - first, width};
      while (stream_count > 0 && streams->next >= streams->end) ++streams, --stream_count;
      if (tile < 3) product.fetches[0] = {w.At(tile * lines * (depth / 3), j + kPairLanes), lines};
      if (stream_count > 0) {
        product.fetches[1] = {streams->next, 1};
        streams->next += depth / 3 * kPairLanes;
      }
      MultiplyTile(product, count - row);
    }
  }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace kerf::routines
