// The type of an IR value: element type, shape and layout in memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/dim.h"
#include "kerf/base/dtype.h"
#include "kerf/base/shape.h"

namespace kerf::ir {

// A list of axes, or a number for each of several axes.
using Dims = std::vector<int64_t>;

// Where a tensor's elements lie. The default is row-major. A layout never changes what a value
// means, so the interpreter ignores it.
//
// In text, axes are letters: `dabc16c64d` stores axis 3 outermost, and within it tiles of 16 along
// axis 2 by 64 along axis 3. A tiled axis is padded to whole tiles, with what its kernel needs.
//
// A paired layout, as in `ba16b_paired`, holds a matrix in panels for Winograd's inner product. Its
// rows are the axes that come after the tiled one. A weight is its element times the scales of its
// row and its column. Tables follow the panels, each padded to whole tiles: the columns' scales,
// their sums over the pairs, the rows' scales, and whether to multiply in pairs at all.
struct Layout {
  struct Block {
    int64_t axis;
    int64_t size;
    bool operator==(const Block&) const = default;
  };

  Dims order;                 // Outermost first; empty when row-major.
  std::vector<Block> blocks;  // Outermost first.
  bool is_paired = false;

  bool row_major() const { return order.empty(); }
  bool operator==(const Layout&) const = default;
};

// Sizes may be symbolic, or unknown while a layer is traced for its output shapes. What a program
// means follows from sizes(), and it is planned for bounds(). Its values are dense at every size.
struct Type {
  DType dtype = DType::kFloat32;
  Shape shape;  // kNone where a size is no constant.
  Layout layout;
  Sizes symbolic;  // All the sizes if any holds a symbol, and otherwise none.

  static Type Of(DType dtype, const Sizes& sizes, Layout layout = {});
  Sizes sizes() const { return symbolic.empty() ? ToSizes(shape) : symbolic; }

  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  Shape bounds() const { return symbolic.empty() ? shape : BoundsOf(symbolic); }
  bool is_symbolic() const { return !symbolic.empty(); }
  // At the bounds. Bytes include the layout's padding.
  int64_t size() const { return symbolic.empty() ? ElementCount(shape) : ElementCount(bounds()); }
  int64_t bytes() const;
  // The same at any size.
  Dim exact_bytes() const;
  Sizes padded_sizes() const;
  int64_t paired_rows() const;
  Type WithSize(int64_t axis, const Dim& size) const;
  Type WithLayout(Layout other) const { return {dtype, shape, std::move(other), symbolic}; }

  bool operator==(const Type&) const = default;
};

std::string ToString(const Type& type);  // "f32[?,28,28]", "f32[64,10]{ba16b}"
std::optional<Layout> ParseLayout(std::string_view text, int64_t rank);

// {0, 1, ..., rank - 1}, less `excluded`.
Dims AxesBesides(int64_t rank, const Dims& excluded = {});

// {first, ..., end - 1}
Dims AxesBetween(int64_t first, int64_t end);

// values[positions[0]], values[positions[1]], ...
template <typename T = int64_t>
std::vector<T> Pick(const std::vector<T>& values, const Dims& positions) {
  std::vector<T> picked;
  picked.reserve(positions.size());
  for (const int64_t position : positions) picked.push_back(values[position]);
  return picked;
}

template <typename T = int64_t>
std::vector<T> Join(std::vector<T> first, const std::vector<T>& second) {
  for (const T& item : second) first.push_back(item);
  return first;
}
Dims Sorted(Dims axes);
Dims InversePermutation(const Dims& permutation);
Dims RowMajorStrides(const Shape& shape);
Sizes StridesOf(const Sizes& sizes);
bool Contains(const Dims& dims, int64_t value);

// For a dividend that is not negative.
inline int64_t CeilDivide(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

}  // namespace kerf::ir
