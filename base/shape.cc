#include "kerf/base/shape.h"

#include <algorithm>

#include "base/limits.h"

namespace kerf {

int64_t ElementCount(const Shape& shape) {
  if (std::ssize(shape) > limits::kAxes) {
    throw Error("A shape has " + std::to_string(shape.size()) + " axes, and the limit is " +
                std::to_string(limits::kAxes) + ".");
  }
  // An empty or unknown axis excuses no other: strides are still worked out from them.
  int64_t product = 1;
  for (const int64_t size : shape) {
    if (size < kNone) throw Error("The shape " + ShapeToString(shape) + " has a negative size.");
    if (size > 0 &&
        (__builtin_mul_overflow(product, size, &product) || product > limits::kElements)) {
      throw Error("The shape " + ShapeToString(shape) + " has too many elements to address.");
    }
  }
  if (std::ranges::count(shape, kNone) > 0) return kNone;
  return std::ranges::count(shape, 0) > 0 ? 0 : product;
}

std::string ShapeToString(const Shape& shape) {
  std::string text = "(";
  for (const int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += size == kNone ? "None" : std::to_string(size);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace kerf
