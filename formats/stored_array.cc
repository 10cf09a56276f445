#include "formats/stored_array.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "kerf/ir/error.h"

namespace kerf::formats {
namespace {

struct Half {
  uint16_t bits;

  explicit operator float() const {
    const int exponent = (bits >> 10) & 0x1f;
    const auto fraction = static_cast<float>(bits & 0x3ff);
    float magnitude = std::ldexp(fraction + 1024, exponent - 25);
    if (exponent == 0) magnitude = std::ldexp(fraction, -24);
    if (exponent == 0x1f) magnitude = fraction == 0 ? INFINITY : NAN;
    return (bits >> 15) != 0 ? -magnitude : magnitude;
  }
};

template <typename Stored, typename Held = Stored>
Array Convert(const StoredLayout& layout, Array bytes) {
  const bool swapped = layout.byte_order != std::endian::native && sizeof(Stored) > 1;
  if (std::is_same_v<Stored, Held> && !swapped) {
    return Array::Borrow(layout.shape, DTypeOf<Held>(), bytes.bytes(),
                         std::make_shared<Array>(bytes));
  }
  Array array = Array::Uninitialized(layout.shape, DTypeOf<Held>());
  const std::byte* next = bytes.bytes();
  for (Held& element : array.values<Held>()) {
    std::array<std::byte, sizeof(Stored)> raw;
    std::memcpy(raw.data(), std::exchange(next, next + raw.size()), raw.size());
    if (swapped) std::ranges::reverse(raw);
    const auto stored = std::bit_cast<Stored>(raw);
    if constexpr (std::is_same_v<Stored, uint64_t>) {
      if (!std::in_range<Held>(stored)) throw Error(fmt::format("{} overflows int64.", stored));
    }
    element = static_cast<Held>(stored);  // NOLINT(bugprone-signed-char-misuse): it is a number.
  }
  return array;
}

struct Converter {
  char kind;
  size_t element_size;
  Array (*convert)(const StoredLayout&, Array);
};
constexpr Converter kConverters[] = {
    {'b', 1, Convert<uint8_t, bool>},
    {'i', 1, Convert<int8_t, int32_t>},
    {'i', 2, Convert<int16_t, int32_t>},
    {'i', 4, Convert<int32_t>},
    {'i', 8, Convert<int64_t>},
    {'u', 1, Convert<uint8_t>},
    {'u', 2, Convert<uint16_t, int32_t>},
    {'u', 4, Convert<uint32_t, int64_t>},
    {'u', 8, Convert<uint64_t, int64_t>},
    {'f', 2, Convert<Half, float>},
    {'f', 4, Convert<float>},
    {'f', 8, Convert<double>},
    {'f', sizeof(long double), Convert<long double, double>},
};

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
  for (const auto& [kind, element_size, convert] : kConverters) {
    if (kind != layout.kind || element_size != layout.element_size) continue;
    const size_t available = bytes.byte_size() / element_size;
    if (std::cmp_greater(ElementCount(layout.shape), available)) {
      throw Error(fmt::format("It is truncated: shape {} has {} elements, but only {} are there.",
                              ShapeToString(layout.shape), ElementCount(layout.shape), available));
    }
    const Array array = convert(layout, std::move(bytes));
    return layout.column_major && array.size() > 0 ? ToRowMajor(array) : array;
  }
  throw Error(
      fmt::format("Its elements have the unknown type {}{}.", layout.kind, layout.element_size));
}

}  // namespace kerf::formats
