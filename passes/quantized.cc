#include "passes/quantized.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "ir/widening.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Sizes;
using ir::Value;

// No front end spells one in more ops.
constexpr int kFurthest = 16;

Table Transposed(Table table, const Dims& permutation) {
  if (table.values.rank() == 0) return table;
  return {ir::Transpose(table.values, permutation), table.groups,
          ir::InversePermutation(permutation)[table.axis]};
}

// Where an axis along which it does not vary joins the one before, as in blocks of [G, 32].
std::optional<Table> InGroups(const Table& table, const Sizes& from, const Sizes& to) {
  const int64_t axis = std::ranges::mismatch(from, to).in2 - to.begin();
  if (to.size() + 1 != from.size() || axis == std::ssize(to) || table.values.size(axis + 1) != 1 ||
      table.values.size(axis) != from[axis] || !from[axis + 1].constant() ||
      !std::equal(to.begin() + axis + 1, to.end(), from.begin() + axis + 2))
    return std::nullopt;
  const Value places =
      ir::Iota(table.values.function(), ir::Type::Of(DType::kInt32, {to[axis]}), {0});
  return Table{ir::Reshape(table.values, ir::Pick(table.values.sizes(),
                                                  ir::AxesBesides(std::ssize(from), {axis + 1}))),
               places / static_cast<double>(from[axis + 1].most()), axis};
}

// The axes along which it varies must stay together, between the same others.
std::optional<Table> Reshaped(const Table& table, const Sizes& from, const Sizes& to) {
  if (from == to) return table;
  if (table.groups) return std::nullopt;
  if (table.values.type().size() == 1) return Table{ir::Reshape(table.values, Sizes())};
  Sizes span = table.values.sizes(), reshaped = to;
  size_t first = 0, end = span.size();
  ir::Dim before = 1, after = 1;
  for (; span[first] == 1; ++first) before = before * from[first];
  for (; span[end - 1] == 1; --end) after = after * from[end - 1];
  for (; first < end; ++first) span[first] = from[first];
  const auto take = [](const ir::Dim& wanted, auto size, const auto& last) {
    ir::Dim taken = 1;
    for (; size != last && taken != wanted; ++size) taken = taken * std::exchange(*size, 1);
    return taken == wanted;
  };
  if (!take(before, reshaped.begin(), reshaped.end()) ||
      !take(after, reshaped.rbegin(), reshaped.rend()))
    return InGroups(table, from, to);
  return Table{ir::Reshape(ir::BroadcastTo(table.values, span), reshaped)};
}

Table TableOf(Value x, int depth = 0) {
  const Instruction* op = x.rank() > 0 && depth < kFurthest ? x.producer() : nullptr;
  if (op == nullptr) return {x};
  if (op->op == Op::kConvert) {
    Table table = TableOf(op->operands[0], depth + 1);
    return table.values = ir::Convert(table.values, x.dtype()), table;
  }
  if (op->op == Op::kTranspose) return Transposed(TableOf(op->operands[0], depth + 1), op->axes());
  if (op->op == Op::kGather && op->operands.size() == 2 && op->operands[1].rank() == 1 &&
      op->as<ir::Indexing>().batch == 0)
    return {op->operands[0], op->operands[1], op->as<ir::Indexing>().axis};
  if (op->op != Op::kBroadcast) return {x};
  const Value small = op->operands[0];
  Sizes sizes(small.rank() > 0 ? x.rank() : 0, 1);
  for (int64_t axis = 0; axis < small.rank(); ++axis) sizes[op->axes()[axis]] = small.size(axis);
  return {ir::Reshape(small, sizes)};
}

std::optional<Quantized> Read(Value x, int depth);

std::optional<Quantized> Converted(Value from, DType to, int depth) {
  const bool holds_any =
      IsFloat(to) || (IsSignedInteger(to) && !ir::IsByte(to) && IsInteger(from.dtype()));
  if (!holds_any) return std::nullopt;
  if (ir::IsByte(from.dtype())) return Quantized{from};
  // A rounding to 16 bits on the way would only lose digits.
  const bool loses_range = IsInteger(to) && ByteSize(to) < ByteSize(from.dtype());
  if (auto inner = Read(from, depth + 1); inner && ir::IsByte(inner->codes.dtype()) && !loses_range)
    return inner;
  return IsNarrowFloat(from.dtype()) && to == DType::kFloat32 ? std::optional(Quantized{from})
                                                              : std::nullopt;
}

bool IsTable(Value x) {
  while (x.ProducedBy(Op::kTranspose)) x = x.producer()->operands[0];
  return x.rank() == 0 || x.ProducedBy(Op::kBroadcast) || x.ProducedBy(Op::kGather);
}

bool IsPositive(const Table& scale) { return ConstantValue(scale.values).value_or(0) > 0; }

std::optional<Quantized> Read(Value x, int depth) {
  const Instruction* op = x.producer();
  if (op == nullptr || x.rank() == 0 || depth == kFurthest || op->operands.empty())
    return std::nullopt;
  if (op->op == Op::kConvert) return Converted(op->operands[0], x.dtype(), depth);
  if (op->op != Op::kSub && op->op != Op::kMul && op->op != Op::kDiv && op->op != Op::kTranspose &&
      op->op != Op::kReshape && op->op != Op::kMaxPool)
    return std::nullopt;
  const bool swaps = op->op == Op::kMul && IsTable(op->operands[0]);
  std::optional<Quantized> q = Read(op->operands[swaps ? 1 : 0], depth + 1);
  if (!q) return q;
  if (op->op == Op::kTranspose) return q->Transposed(op->axes());
  if (op->op == Op::kReshape) return q->Reshaped(x.sizes());
  if (!ir::IsByte(q->codes.dtype())) return std::nullopt;
  if (op->op == Op::kMaxPool) {
    if (x != op->result() || !std::ranges::all_of(q->scales, IsPositive) ||
        (q->zero && q->zero->values.rank() > 0))
      return std::nullopt;
    return q->codes = Clone(*op, x.function(), {q->codes})[0], q;
  }
  Table table = TableOf(op->operands[swaps ? 0 : 1]);
  if (op->op == Op::kSub) {
    const bool may_wrap =
        IsInteger(x.dtype()) && !Interval::Of(table.values).IsWithin({INT8_MIN, UINT8_MAX});
    if (q->zero || !q->scales.empty() || may_wrap) return std::nullopt;
    return q->zero = table, q;
  }
  if (!IsFloat(x.dtype())) return std::nullopt;
  table.values = ir::Convert(table.values, DType::kFloat32);
  if (op->op == Op::kDiv) table.values = 1 / table.values;
  return q->scales.push_back(table), q;
}

Interval Bound(Value x, int depth) {
  const Interval any = Interval::Of(x.dtype());
  const Instruction* op = x.producer();
  if (op == nullptr || depth == kFurthest || !IsInteger(x.dtype()) || IsEmpty(x)) return any;
  if (op->op == Op::kConstant) {
    const auto [least, most] = std::ranges::minmax(op->as<ir::Literal>().value.ToVector<double>());
    return {least, most};
  }
  const auto operand = [&](size_t i) { return Bound(op->operands[i], depth + 1); };
  if (Has(op->op, ir::kView) || op->op == Op::kReshape) return operand(0);
  Interval bound = any;
  if (op->op == Op::kConvert && IsInteger(op->operands[0].dtype())) bound = operand(0);
  if (op->op == Op::kConcatenate && op->operands.size() <= 4) {
    bound = operand(0);
    for (size_t i = 1; i < op->operands.size(); ++i) {
      const Interval part = Bound(op->operands[i], std::max(depth + 1, kFurthest / 2));
      bound = {std::min(bound.least, part.least), std::max(bound.most, part.most)};
    }
  }
  if (const std::optional<double> y =
          op->operands.size() == 2 ? ConstantValue(op->operands[1]) : std::nullopt;
      y && IsElementwise(op->op)) {
    const auto [least, most] = operand(0);
    if (op->op == Op::kAdd) bound = {least + *y, most + *y};
    if (op->op == Op::kSub) bound = {least - *y, most - *y};
    if (op->op == Op::kMin) bound = {std::min(least, *y), std::min(most, *y)};
    if (op->op == Op::kMax) bound = {std::max(least, *y), std::max(most, *y)};
    if (op->op == Op::kAnd && *y >= 0) bound = {0, *y};
    if (op->op == Op::kShiftRight && *y >= 0 && *y < 8)
      bound = {std::floor(least / std::exp2(*y)), std::floor(most / std::exp2(*y))};
    if (op->op == Op::kXor && *y >= 0 && least >= 0 && std::max(most, *y) <= UINT8_MAX)
      bound = {0, std::bit_ceil(static_cast<unsigned>(std::max(most, *y)) + 1) - 1.0};
  }
  return bound.IsWithin(any) ? bound : any;  // Otherwise it may wrap.
}

}  // namespace

bool Table::VariesAlong(const Dims& axes) const {
  return values.rank() > 0 && std::ranges::any_of(axes, [&](int64_t each) {
           return values.size(each) != 1 || (groups && each == axis);
         });
}

Value Table::SpreadOver(const Sizes& sizes) const {
  if (values.rank() == 0) return values;
  return ir::BroadcastTo(groups ? ir::Gather(values, groups, axis) : values, sizes);
}

std::optional<Quantized> Quantized::Of(Value x) { return Read(x, 0); }

std::vector<Table*> Quantized::tables() {
  std::vector<Table*> all;
  if (zero) all.push_back(&*zero);
  for (Table& scale : scales) all.push_back(&scale);
  return all;
}

Quantized Quantized::Transposed(const Dims& permutation) const {
  Quantized moved = *this;
  moved.codes = ir::Transpose(codes, permutation);
  for (Table* table : moved.tables()) *table = passes::Transposed(*table, permutation);
  return moved;
}

std::optional<Quantized> Quantized::Reshaped(const Sizes& sizes) const {
  Quantized moved = *this;
  moved.codes = ir::Reshape(codes, sizes);
  for (Table* table : moved.tables()) {
    const std::optional<Table> reshaped = passes::Reshaped(*table, codes.sizes(), sizes);
    if (!reshaped) return std::nullopt;
    *table = *reshaped;
  }
  return moved;
}

Value Quantized::AsFloat32() const {
  Value x = ir::Convert(codes, DType::kFloat32);
  if (zero)
    x = x -
        Table{ir::Convert(zero->values, x.dtype()), zero->groups, zero->axis}.SpreadOver(x.sizes());
  for (const Table& scale : scales) x = x * scale.SpreadOver(x.sizes());
  return x;
}

Interval Interval::Of(DType dtype) {
  const double end = std::ldexp(1, InfoOf(dtype).digits);
  return IsFloat(dtype) ? Interval{-INFINITY, INFINITY}
                        : Interval{IsSignedInteger(dtype) ? -end : 0, end - 1};
}

Interval Interval::Of(Value x) { return Bound(x, 0); }

}  // namespace kerf::passes
