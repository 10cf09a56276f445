#include "kerf/ir/shape.h"

#include <algorithm>

#include "kerf/ir/error.h"

namespace kerf {

int64_t ElementCount(const Shape& shape) {
  // Leaves room to multiply by an element size, and to add up the buffers of a program.
  constexpr int64_t kMostElements = int64_t{1} << 48;
  if (std::ranges::count(shape, kNone) > 0) return kNone;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) throw Error("The shape " + ShapeToString(shape) + " has a negative size.");
    if (__builtin_mul_overflow(count, size, &count) || count > kMostElements) {
      throw Error("The shape " + ShapeToString(shape) + " has too many elements to address.");
    }
  }
  return count;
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
