// Making a part of an op's result from parts of its operands.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::passes {

// The axis along which a value is cut. None stands for the whole.
using Axis = std::optional<int64_t>;
using Axes = std::vector<Axis>;

// For each operand, the axis that runs place for place with `axis` of a result. Nothing if a place
// there depends on others, or on where it is.
std::optional<Axes> OperandAxes(const ir::Instruction& op, size_t result, int64_t axis);

// Appends the op on such parts, to give parts of these types.
std::vector<ir::Value> AppendOnParts(ir::Function& function, ir::Op op,
                                     std::vector<ir::Value> operands, ir::Attributes attributes,
                                     const std::vector<ir::Type>& types);

// Whether it is made again for each part, whoever else reads it.
inline bool IsFree(ir::Value x) {
  return x.ProducedBy(ir::Op::kBroadcast) || (x.ProducedBy(ir::Op::kConstant) && x.rank() == 0);
}

}  // namespace kerf::passes
