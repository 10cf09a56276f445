#include "ir/type.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/element.h"
#include "base/limits.h"

namespace kerf::ir {

Type Type::Of(DType dtype, const Sizes& sizes, Layout layout) {
  Type type = {dtype, ToShape(sizes), std::move(layout)};
  for (const Dim& size : sizes) {
    if (size.most() < 0) throw Error("a size cannot be negative");
    if (!size.constant() && !size.is_unknown()) type.symbolic = sizes;
  }
  return type;
}

Sizes Type::padded_sizes() const {
  Dims tile(shape.size(), 1);
  for (const Layout::Block& block : layout.blocks) tile[block.axis] *= block.size;
  Sizes padded = sizes();
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (tile[axis] > 1) padded[axis] = CeilDivide(padded[axis], tile[axis]) * tile[axis];
  }
  return padded;
}

int64_t Type::paired_rows() const {
  const auto tiled = std::ranges::find(layout.order, layout.blocks[0].axis);
  return ElementCount(Pick(bounds(), {tiled + 1, layout.order.end()}));
}

int64_t Type::bytes() const {
  int64_t count = layout.blocks.empty() ? size() : ElementCount(BoundsOf(padded_sizes()));
  if (layout.is_paired && count > 0) {
    const int64_t rows = paired_rows(), tile = layout.blocks[0].size;
    count += 2 * (count / rows) + (CeilDivide(rows, tile) + 1) * tile;
  }
  return static_cast<int64_t>(ByteSize(dtype, count));
}

Dim Type::exact_bytes() const {
  if (layout.is_paired) return bytes();
  return ProductOf(padded_sizes()) * static_cast<int64_t>(ByteSize(dtype));
}

Type Type::WithSize(int64_t axis, const Dim& size) const {
  Sizes changed = sizes();
  changed[axis] = size;
  return Of(dtype, changed, layout);
}

std::string ToString(const Type& type) {
  std::string text = std::string(InfoOf(type.dtype).mnemonic) + "[";
  for (const Dim& size : type.sizes()) {
    if (text.back() != '[') text += ',';
    text += ToString(size);
  }
  text += ']';
  if (type.layout.row_major()) return text;
  text += '{';
  for (const int64_t axis : type.layout.order) text += static_cast<char>('a' + axis);
  for (const Layout::Block& block : type.layout.blocks) {
    text += std::to_string(block.size) + static_cast<char>('a' + block.axis);
  }
  return text + (type.layout.is_paired ? "_paired}" : "}");
}

std::optional<Layout> ParseLayout(std::string_view text, int64_t rank) {
  constexpr std::string_view kPaired = "_paired";
  Layout layout = {.is_paired = text.ends_with(kPaired)};
  if (layout.is_paired) text.remove_suffix(kPaired.size());
  const char* const end = text.data() + text.size();
  for (const char* at = text.data(); at != end; ++at) {
    int32_t size = 0;
    const char* const letter = std::from_chars(at, end, size).ptr;
    if (letter == end || *letter < 'a' || *letter >= 'a' + rank) return std::nullopt;
    if (letter == at && layout.blocks.empty()) {
      layout.order.push_back(*letter - 'a');
    } else if (size > 0) {
      layout.blocks.push_back({*letter - 'a', size});
    } else {
      return std::nullopt;
    }
    at = letter;
  }
  double tile = 1;
  for (const Layout::Block& block : layout.blocks) tile *= static_cast<double>(block.size);
  if (tile > limits::kWindowSize || (layout.is_paired && layout.blocks.size() != 1))
    return std::nullopt;
  if (!std::ranges::is_permutation(layout.order, AxesBesides(rank))) return std::nullopt;
  return layout;
}

Dims AxesBesides(int64_t rank, const Dims& excluded) {
  Dims axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!Contains(excluded, axis)) axes.push_back(axis);
  }
  return axes;
}

Dims AxesBetween(int64_t first, int64_t end) { return AxesBesides(end, AxesBesides(first)); }

Dims Sorted(Dims axes) {
  std::ranges::sort(axes);
  return axes;
}

Dims InversePermutation(const Dims& permutation) {
  Dims inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return inverse;
}

Dims RowMajorStrides(const Shape& shape) {
  Dims strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

Sizes StridesOf(const Sizes& sizes) {
  Sizes strides(sizes.size(), 1);
  for (int64_t axis = std::ssize(sizes) - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

bool Contains(const Dims& dims, int64_t value) {
  return std::ranges::find(dims, value) != dims.end();
}

}  // namespace kerf::ir
