// The size of an axis, for formulas that are to hold at any size.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/shape.h"

namespace kerf {

namespace ir {
class Dim;
}

// A number, or in a trace that leaves some axes free, an expression in their sizes. Arithmetic
// keeps those free, and so does its use in a shape or as a Tensor.
class KERF_API Size {
 public:
  template <typename T>
    requires(std::is_integral_v<T> || std::is_enum_v<T>)
  Size(T number) : number_(static_cast<std::int64_t>(number)) {}

  // Asking for it fixes the axes that it depends on: the program is then for this size alone. It is
  // kNone while a model is being put together.
  std::int64_t number() const;
  bool is_free() const;
  // Whether they are sure to be equal at every size. It fixes nothing.
  bool Is(const Size& other) const;

  // These compare the numbers. The program is then for the sizes that compare in the same way.
  friend KERF_API bool operator==(const Size& x, const Size& y);
  friend KERF_API bool operator<=(const Size& x, const Size& y);
  friend bool operator>=(const Size& x, const Size& y) { return y <= x; }
  friend bool operator<(const Size& x, const Size& y) { return !(y <= x); }
  friend bool operator>(const Size& x, const Size& y) { return !(x <= y); }

  friend KERF_API Size operator+(const Size& x, const Size& y);
  friend KERF_API Size operator-(const Size& x, const Size& y);
  friend KERF_API Size operator*(const Size& x, const Size& y);
  // It rounds down, and the divisor is positive.
  friend KERF_API Size FloorDivide(const Size& x, std::int64_t divisor);

  // Internal.
  explicit Size(const ir::Dim& dim);
  ir::Dim dim() const;

 private:
  std::int64_t number_ = 0;
  std::shared_ptr<const ir::Dim> expression_;  // Null for a number.
};

// In the shape of an input to Export or to a Predictor: any size from 0 to `bound`.
constexpr std::int64_t UpTo(std::int64_t bound) { return -bound - 1; }

// A shape, written in sizes or in numbers: `{x.size(0), 10}`.
struct KERF_API Sizes : std::vector<Size> {
  Sizes() = default;
  Sizes(std::initializer_list<Size> sizes) : vector(sizes) {}
  Sizes(const Shape& shape) : vector(shape.begin(), shape.end()) {}
  template <std::input_iterator Iterator>
  Sizes(Iterator first, Iterator last) : vector(first, last) {}

  Size product() const;
  // It fixes them all.
  Shape numbers() const;
};

}  // namespace kerf
