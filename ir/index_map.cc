#include "ir/index_map.h"

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

// The axis of `from` that holds the same bits of the row-major position.
std::optional<Splits> ThroughReshape(const Shape& from, const Shape& to, Split split,
                                     int64_t count) {
  const int64_t distance = split.run * RowMajorStrides(to)[split.axis];
  const Dims strides = RowMajorStrides(from);
  for (int64_t axis = 0; distance > 0 && axis < std::ssize(from); ++axis) {
    if (strides[axis] > 0 && distance % strides[axis] == 0 &&
        strides[axis] * from[axis] % (distance * count) == 0) {
      return Splits{Split{axis, distance / strides[axis]}};
    }
  }
  return std::nullopt;
}

}  // namespace

IndexMap IndexMapOf(const Instruction& op, size_t result) {
  const auto rule = Definition(op.op).index_map;
  IndexMap map = rule != nullptr ? rule(op, result) : IndexMap();
  map.axes.resize(op.results[result].rank());
  return map;
}

std::optional<Splits> OperandSplits(const Instruction& op, size_t result, Split split,
                                    int64_t count) {
  const IndexMap map = IndexMapOf(op, result);
  const Shape& shape = op.results[result].shape();
  if (map.keeps_positions) return ThroughReshape(op.operands[0].shape(), shape, split, count);
  const std::optional<Accesses>& accesses = map.axes[split.axis];
  if (!accesses) return std::nullopt;
  Splits splits;
  for (const std::optional<Access>& access : *accesses) {
    const Shape& operand = op.operands[splits.size()].shape();
    if (access && (!access->is_same_index() || operand[access->axis] != shape[split.axis])) {
      return std::nullopt;
    }
    splits.push_back(access ? std::optional(Split{access->axis, split.run}) : std::nullopt);
  }
  return splits;
}

}  // namespace kerf::ir
