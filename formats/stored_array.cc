#include "formats/stored_array.h"

#include <fmt/format.h>

#include <array>
#include <cstring>
#include <optional>

#include "kerf/base/error.h"

namespace kerf::formats {
namespace {

// The type of the array that holds such elements. A long double has none of its own.
DType HeldAs(const StoredLayout& layout) {
  if (layout.kind == DTypeInfo::kFloat && layout.element_size == sizeof(long double))
    return DType::kFloat64;
  const std::optional<DType> dtype = FindDType(layout.kind, layout.element_size);
  if (!dtype) {
    throw Error(
        fmt::format("Its elements have the unknown type {}{}.", layout.kind, layout.element_size));
  }
  return *dtype;
}

Array Convert(const StoredLayout& layout, DType dtype, Array bytes) {
  const size_t size = layout.element_size;
  const bool is_swapped = layout.byte_order != std::endian::native && size > 1;
  const auto view = [&](DType as) {
    return Array::Borrow(layout.shape, as, bytes.bytes(), std::make_shared<Array>(bytes));
  };
  // A file may hold any byte for a bool.
  if (dtype == DType::kBool) return view(DType::kUInt8).AsType(dtype);
  if (!is_swapped && size == ByteSize(dtype)) return view(dtype);

  Array array = Array::Uninitialized(layout.shape, dtype);
  std::array<std::byte, sizeof(long double)> raw = {};
  for (int64_t i = 0; i < array.size(); ++i) {
    std::copy_n(bytes.bytes() + i * size, size, raw.begin());
    if (is_swapped) std::reverse(raw.begin(), raw.begin() + size);
    if (size == ByteSize(dtype)) {
      std::copy_n(raw.begin(), size, array.bytes() + i * size);
    } else {
      array.data<double>()[i] = static_cast<double>(std::bit_cast<long double>(raw));
    }
  }
  return array;
}

Array ToRowMajor(const Array& column_major) {
  const Shape& shape = column_major.shape();
  Shape strides(shape.size(), 1);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  }
  Array array = Array::Uninitialized(shape, column_major.dtype());
  const size_t size = ByteSize(array.dtype());
  Shape index(shape.size(), 0);
  for (int64_t to = 0, from = 0; to < array.size(); ++to) {
    std::memcpy(array.bytes() + to * size, column_major.bytes() + from * size, size);
    for (int axis = array.rank() - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
  return array;
}

}  // namespace

Array DecodeElements(const StoredLayout& layout, Array bytes) {
  const DType dtype = HeldAs(layout);
  const size_t available = bytes.byte_size() / layout.element_size;
  if (std::cmp_greater(ElementCount(layout.shape), available)) {
    throw Error(fmt::format("It is truncated: shape {} has {} elements, but only {} are there.",
                            ShapeToString(layout.shape), ElementCount(layout.shape), available));
  }
  const Array array = Convert(layout, dtype, std::move(bytes));
  return layout.column_major && array.size() > 0 ? ToRowMajor(array) : array;
}

}  // namespace kerf::formats
