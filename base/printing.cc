#include "kerf/base/printing.h"

#include <fmt/format.h>

#include <ostream>

namespace kerf {
namespace {

constexpr int64_t kMostShownWhole = 1000, kShownAtEachEnd = 3;

std::string Spell(const Array& one) {
  if (one.dtype() == DType::kString) return fmt::format("{:?}", one.StringAt(0));
  if (one.dtype() == DType::kBool) return one.At(0) != 0 ? "true" : "false";
  if (one.dtype() == DType::kUInt64) return fmt::to_string(one.Clone().data<uint64_t>()[0]);
  if (IsInteger(one.dtype())) return fmt::to_string(one.ToVector<int64_t>()[0]);
  return fmt::format("{:.6g}", one.At(0));
}

void Append(const Array& part, int depth, bool abridges, std::string& text) {
  if (part.rank() == 0) {
    text += Spell(part);
    return;
  }
  const int64_t rows = part.shape()[0];
  const Shape row_shape(part.shape().begin() + 1, part.shape().end());
  const std::string separator =
      row_shape.empty() ? ", "
                        : ',' + std::string(row_shape.size(), '\n') + std::string(depth + 1, ' ');
  text += '[';
  for (int64_t row = 0; row < rows; ++row) {
    if (row > 0) text += separator;
    if (abridges && row == kShownAtEachEnd && rows > 2 * kShownAtEachEnd) {
      text += "..." + separator;
      row = rows - kShownAtEachEnd;
    }
    Append(part.Rows(row, row + 1).Reshape(row_shape), depth + 1, abridges, text);
  }
  text += ']';
}

}  // namespace

std::string ToString(const Array& array) {
  if (array.size() == 0) return "[]";
  std::string text;
  Append(array, 0, array.size() > kMostShownWhole, text);
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Array& array) {
  return stream << ToString(array);
}

}  // namespace kerf
