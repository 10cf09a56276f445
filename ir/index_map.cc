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

// The same where some sizes are symbols, for an axis that the reshape keeps as it is.
std::optional<Splits> ThroughReshape(const Sizes& from, const Sizes& to, Split split) {
  const Dim before = ProductOf({to.begin(), to.begin() + split.axis});
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (from[axis] == to[split.axis] && ProductOf({from.begin(), from.begin() + axis}) == before)
      return Splits{Split{axis, split.run}};
  }
  return std::nullopt;
}

// Each axis of the result must lie within a run of the operand's axes that have no gaps between.
std::optional<Sizes> ReshapedStrides(const Sizes& from, const Sizes& strides, const Sizes& to) {
  struct Run {
    Dim size, stride;
  };
  std::vector<Run> runs;  // The last first.
  for (int64_t axis = std::ssize(from) - 1; axis >= 0; --axis) {
    if (from[axis] == 1) continue;
    if (!runs.empty() && strides[axis] == runs.back().size * runs.back().stride) {
      runs.back().size = runs.back().size * from[axis];
    } else {
      runs.push_back({from[axis], strides[axis]});
    }
  }
  Sizes reshaped(to.size());
  auto run = runs.begin();
  Dim taken = 1;
  for (int64_t axis = std::ssize(to) - 1; axis >= 0; --axis) {
    if (to[axis] == 1) continue;
    if (run == runs.end()) return std::nullopt;
    reshaped[axis] = run->stride * taken;
    taken = taken * to[axis];
    if (taken != run->size) continue;
    ++run;
    taken = 1;
  }
  return run == runs.end() ? std::optional(reshaped) : std::nullopt;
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
  if (shape[split.axis] == kNone) return std::nullopt;
  if (map.keeps_positions) {
    const Value from = op.operands[0];
    return from.type().is_symbolic() || op.result().type().is_symbolic()
               ? ThroughReshape(from.sizes(), op.result().sizes(), split)
               : ThroughReshape(from.shape(), shape, split, count);
  }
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

std::optional<Addressing> AddressingOf(Value view, Value base) {
  if (view == base) {
    Addressing dense = {0, StridesOf(base.sizes())};
    for (int64_t axis = 0; axis < base.rank(); ++axis) {
      if (base.size(axis) == 1) dense.strides[axis] = 0;
    }
    return dense;
  }
  const Instruction* op = view.producer();
  if (op == nullptr || (!Has(op->op, kView) && op->op != Op::kReshape)) return std::nullopt;
  const std::optional<Addressing> source = AddressingOf(op->operands[0], base);
  if (!source) return std::nullopt;
  if (op->op == Op::kReshape) {
    const auto strides = ReshapedStrides(op->operands[0].sizes(), source->strides, view.sizes());
    return strides ? std::optional(Addressing{source->offset, *strides}) : std::nullopt;
  }
  Addressing moved = {source->offset};
  for (const std::optional<Accesses>& accesses : IndexMapOf(*op).axes) {
    const std::optional<Access> access = accesses ? accesses->front() : std::nullopt;
    const Dim stride = access ? source->strides[access->axis] : 0;
    if (access) moved.offset = moved.offset + access->offset * stride;
    const bool changes = access && view.size(std::ssize(moved.strides)) != 1;
    moved.strides.push_back(changes ? stride * access->stride : 0);
  }
  return moved;
}

}  // namespace kerf::ir
