// Which part of its operands an op needs for a part of its result.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::passes {

// Along one axis of a value, what row r of some later value depends on: `span` places from
// r × step + offset on. Some of those may lie outside, in a convolution's padding.
struct Window {
  int64_t axis;
  int64_t step = 1;
  int64_t offset = 0;
  int64_t span = 1;

  // What so many neighbouring rows depend on.
  int64_t Size(int64_t rows) const { return span + (rows - 1) * step; }
  bool operator==(const Window&) const = default;
};

// One for each operand; none if it is needed whole.
using OperandWindows = std::vector<std::optional<Window>>;

// Nothing if the op cannot make that part of its first result by itself.
std::optional<OperandWindows> WindowsOf(const ir::Instruction& op, const Window& result);

}  // namespace kerf::passes
