// Which part of its operands an op needs for a part of its result.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::passes {

// Along one axis of a value, what row r of some later value depends on: `span` places from
// r × stride + offset on. Some of those may lie outside, in a convolution's padding.
struct Footprint {
  int64_t axis;
  int64_t stride = 1;
  int64_t offset = 0;
  int64_t span = 1;

  // What so many neighbouring rows depend on.
  int64_t Size(int64_t rows) const { return span + (rows - 1) * stride; }
  auto operator<=>(const Footprint&) const = default;
};

// One for each operand; none if it is needed whole.
using OperandFootprints = std::vector<std::optional<Footprint>>;

// Nothing if the op cannot make that part of its first result by itself.
std::optional<OperandFootprints> FootprintsOf(const ir::Instruction& op, const Footprint& result);

// Whether the op slides a window along that axis of its result.
bool SlidesAlong(const ir::Instruction& op, int64_t axis);
bool PadsAlong(const ir::Instruction& op, int64_t axis);

}  // namespace kerf::passes
