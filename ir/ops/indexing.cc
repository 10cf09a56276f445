// Ops that read or write at indices which are computed at run time. An index is clamped into its
// axis, so that none of them can reach outside a tensor.
#include <algorithm>

#include "ir/ops/definition.h"

namespace kerf::ir {
namespace {

void RequireIndex(Value index) {
  Require(index.dtype() == DType::kInt32 || index.dtype() == DType::kInt64,
          "indices must be int32 or int64");
}

int64_t Clamped(const Array& indices, int64_t position, int64_t most) {
  return static_cast<int64_t>(
      std::clamp<double>(indices.At(position), 0, static_cast<double>(most)));
}

// Gather and scatter. A table is [batch..., before..., indexed..., after...], and each of its
// indices is [batch..., picks...]. What they pick is [batch..., before..., picks..., after...].

size_t FirstIndex(const Instruction& op) { return op.op == Op::kGather ? 1 : 2; }

// An empty axis takes no index.
bool MayIndex(const Dim& size, const Dim& count) {
  if (size.is_unknown() || count == 0 || size.least() > 0) return true;
  if (count.is_unknown() || count.least() > 0) return MayBeAtMost(1, size);
  return MayBeAtMost(count, size * count.most());
}

Sizes PickedSizes(const Instruction& op) {
  const auto [axis, batch] = op.as<Indexing>();
  const auto indices = std::span(op.operands).subspan(FirstIndex(op));
  const Sizes table = op.operands[0].sizes();
  Sizes picks = indices[0].sizes();
  Require(batch >= 0 && batch <= std::min(axis, std::ssize(picks)) &&
              axis + std::ssize(indices) <= std::ssize(table),
          "cannot index {} axes from axis {} on, with {} batch axes", indices.size(), axis, batch);
  for (int64_t indexed = axis; const Value index : indices) {
    RequireIndex(index);
    picks = Unify(picks, index.sizes());
    Require(MayIndex(table[indexed++], ProductOf(index.sizes())), "cannot index an empty axis");
  }
  Sizes picked =
      Unify({table.begin(), table.begin() + batch}, {picks.begin(), picks.begin() + batch});
  picked.insert(picked.end(), table.begin() + batch, table.begin() + axis);
  picked.insert(picked.end(), picks.begin() + batch, picks.end());
  picked.insert(picked.end(), table.begin() + axis + std::ssize(indices), table.end());
  return picked;
}

// Turns an index into what is picked into one into the table.
void LookUp(const Instruction& op, const Arrays& operands, Dims& index) {
  const auto [axis, batch] = op.as<Indexing>();
  const auto indices = std::span(operands).subspan(FirstIndex(op));
  const auto first = index.begin() + axis, last = first + (indices[0].rank() - batch);
  const int64_t pick = PositionOf(
      Join(Dims(index.begin(), index.begin() + batch), Dims(first, last)), indices[0].shape());
  Dims rows;
  for (const Array& each : indices) {
    rows.push_back(Clamped(each, pick, operands[0].shape()[axis + std::ssize(rows)] - 1));
  }
  index.insert(index.erase(first, last), rows.begin(), rows.end());
}

IndexMap MapPicking(const Instruction& op, size_t /*result*/) {
  const auto [axis, batch] = op.as<Indexing>();
  const bool gathers = op.op == Op::kGather;
  const int64_t indexed = std::ssize(op.operands) - static_cast<int64_t>(FirstIndex(op));
  const int64_t picks = op.operands.back().rank() - batch;
  IndexMap map;
  const auto add = [&](std::optional<Access> table, Access picked,
                       const std::optional<Access>& index) {
    Accesses accesses(op.operands.size(), index);
    accesses[0] = std::move(table);
    if (!gathers) accesses[1] = std::move(picked);
    map.axes.emplace_back(std::move(accesses));
  };
  for (int64_t i = 0; i < axis; ++i)
    add(Access{i}, {i}, i < batch ? std::optional(Access{i}) : std::nullopt);
  for (int64_t i = 0; gathers && i < picks; ++i) add({}, {axis + i}, Access{batch + i});
  if (!gathers) map.axes.resize(axis + indexed);
  for (int64_t i = axis + indexed; i < op.operands[0].rank(); ++i)
    add(Access{i}, {i - indexed + picks}, {});
  return map;
}

Types InferGather(const Instruction& gather, const Types& /*declared*/) {
  return {Type::Of(gather.operands[0].dtype(), PickedSizes(gather))};
}

Arrays EvaluateGather(const Instruction& gather, const Arrays& operands) {
  return Rearrange(gather, operands, [&](Dims& index) {
    LookUp(gather, operands, index);
    return 0;
  });
}

Types InferScatter(const Instruction& scatter, const Types& /*declared*/) {
  const Value table = scatter.operands[0], updates = scatter.operands[1];
  RequireSameDType(table.type(), updates.type());
  Require(table.dtype() != DType::kBool ||
              (scatter.op != Op::kScatterAdd && scatter.op != Op::kScatterMul),
          "is not defined on bool");
  Unify(updates.sizes(), PickedSizes(scatter));
  return {Type::Of(table.dtype(), table.sizes())};
}

// Updates apply in row-major order, so the last of those that overwrite an element stays.
Arrays EvaluateScatter(const Instruction& scatter, const Arrays& operands) {
  const Type& type = scatter.result().type();
  const std::optional<Op> combiner = Definition(scatter.op).combiner;
  return {InWideArithmetic(type.dtype, type, [&]<typename T>(T) {
    std::vector<T> table = Widened<T>(operands[0]);
    const std::vector<T> updates = Widened<T>(operands[1]);
    ForEachIndex(operands[1].shape(), [&](Dims index, int64_t position) {
      LookUp(scatter, operands, index);
      T& element = table[PositionOf(index, type.shape)];
      element = combiner ? Combine(*combiner, element, updates[position]) : updates[position];
    });
    return table;
  })};
}

OpDefinition ScatterBy(Op op, std::string_view name, std::optional<Op> combiner) {
  return {.op = op,
          .name = name,
          .operands = {3, Count::kAny},
          .traits = kScatter | kUpdatesFirstOperand | kRunsInLoop | kOwnsLoops |
                    (combiner ? kArithmetic : 0U),
          .attributes = Indexing(),
          .infer = InferScatter,
          .evaluate = EvaluateScatter,
          .index_map = MapPicking,
          .combiner = combiner};
}

// Slices at a run-time offset. The last operands are a scalar start for each of the axes.

void RequirePartAtOffset(const Instruction& op, size_t first_start, const Sizes& part) {
  const Sizes whole = op.operands[0].sizes();
  RequireAscendingAxes(op.axes(), std::ssize(whole));
  Require(op.operands.size() == first_start + op.axes().size() && part.size() == whole.size(),
          "needs a start for each of its axes, and a part of the operand's rank");
  for (const Value start : std::span(op.operands).subspan(first_start)) {
    RequireIndex(start);
    Require(start.rank() == 0, "a start is a scalar");
  }
  const Dims others = AxesBesides(std::ssize(whole), op.axes());
  Unify(Pick(whole, others), Pick(part, others));
  for (const int64_t axis : op.axes()) {
    Require(MayBeAtMost(part[axis], whole[axis]), "the part does not fit in axis {}", axis);
  }
}

// For each axis. A part that would stick out is moved back until it fits.
Dims Starts(const Instruction& op, const Arrays& operands, const Shape& part) {
  Dims starts(part.size());
  auto start = operands.end() - std::ssize(op.axes());
  for (const int64_t axis : op.axes())
    starts[axis] = Clamped(*start++, 0, operands[0].shape()[axis] - part[axis]);
  return starts;
}

Types InferDynamicSlice(const Instruction& slice, const Types& declared) {
  const Sizes part = OnlyDeclared(declared).sizes();
  RequirePartAtOffset(slice, 1, part);
  return {Type::Of(slice.operands[0].dtype(), part)};
}

Arrays EvaluateDynamicSlice(const Instruction& slice, const Arrays& operands) {
  const Dims starts = Starts(slice, operands, slice.result().shape());
  return Rearrange(slice, operands, [&](Dims& index) {
    std::ranges::transform(index, starts, index.begin(), std::plus());
    return 0;
  });
}

Types InferUpdateSlice(const Instruction& update, const Types& /*declared*/) {
  const Value whole = update.operands[0], part = update.operands[1];
  RequireSameDType(whole.type(), part.type());
  RequirePartAtOffset(update, 2, part.sizes());
  return {Type::Of(whole.dtype(), whole.sizes())};
}

Arrays EvaluateUpdateSlice(const Instruction& update, const Arrays& operands) {
  const Shape& part = operands[1].shape();
  const Dims starts = Starts(update, operands, part);
  return Rearrange(update, operands, [&](Dims& index) {
    Dims within = index;
    for (size_t axis = 0; axis < part.size(); ++axis) {
      within[axis] -= starts[axis];
      if (within[axis] < 0 || within[axis] >= part[axis]) return 0;
    }
    index = within;
    return 1;
  });
}

}  // namespace

Definitions IndexingOps() {
  return {
      {.op = Op::kGather,
       .name = "gather",
       .operands = {2, Count::kAny},
       .traits = kRunsInLoop,
       .attributes = Indexing(),
       .infer = InferGather,
       .evaluate = EvaluateGather,
       .index_map = MapPicking},
      ScatterBy(Op::kScatterSet, "scatter_set", std::nullopt),
      ScatterBy(Op::kScatterAdd, "scatter_add", Op::kAdd),
      ScatterBy(Op::kScatterMul, "scatter_mul", Op::kMul),
      ScatterBy(Op::kScatterMax, "scatter_max", Op::kMax),
      ScatterBy(Op::kScatterMin, "scatter_min", Op::kMin),
      {.op = Op::kDynamicSlice,
       .name = "dynamic_slice",
       .operands = {1, Count::kAny},
       .traits = kRunsInLoop,
       .attributes = Along(),
       .infer = InferDynamicSlice,
       .evaluate = EvaluateDynamicSlice,
       .index_map = MapBesideAxes},
      {.op = Op::kUpdateSlice,
       .name = "update_slice",
       .operands = {2, Count::kAny},
       .traits = kUpdatesFirstOperand | kRunsInLoop | kOwnsLoops,
       .attributes = Along(),
       .infer = InferUpdateSlice,
       .evaluate = EvaluateUpdateSlice,
       .index_map = MapBesideAxes},
  };
}

}  // namespace kerf::ir
