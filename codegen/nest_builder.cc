#include "codegen/nest_builder.h"

#include <algorithm>
#include <ranges>
#include <string>

#include "ir/buffer.h"

namespace kerf::codegen {

using ir::Dims;
using ir::Op;

Affine operator+(Affine x, const Affine& y) {
  for (size_t i = 0; i < x.loops.size(); ++i) x.loops[i] += y.loops[i];
  for (const auto& [lookup, coefficient] : y.lookups) {
    if ((x.lookups[lookup] += coefficient) == 0) x.lookups.erase(lookup);
  }
  x.constant += y.constant;
  return x;
}

Affine operator+(Affine x, int64_t y) {
  x.constant += y;
  return x;
}

Affine operator*(Affine x, int64_t factor) {
  if (factor == 0) x.lookups.clear();
  for (int64_t& coefficient : x.loops) coefficient *= factor;
  for (auto& [lookup, coefficient] : x.lookups) coefficient *= factor;
  x.constant *= factor;
  return x;
}

std::vector<Run> Runs(int64_t extent, int64_t tile) {
  std::vector<Run> runs;
  if (extent >= tile) runs.push_back({0, extent / tile, tile});
  if (extent % tile != 0) runs.push_back({extent - extent % tile, 1, extent % tile});
  return runs;
}

int64_t InOddLines(int64_t elements, DType dtype) {
  const int64_t line = ir::kBufferAlignment / static_cast<int64_t>(ByteSize(dtype));
  return (ir::CeilDivide(elements, line) | 1) * line;
}

std::vector<Loop> LoopsOver(const Shape& domain, const Dims& reduced) {
  std::vector<Loop> loops;
  for (int64_t axis = 0; axis < std::ssize(domain); ++axis) {
    loops.push_back({domain[axis], ir::Contains(reduced, axis)});
  }
  return loops;
}

NestBuilder::NestBuilder(std::vector<Loop> loops) : nest_{std::move(loops)} {
  counters_.assign(nest_.loops.size(), Fixed(0));
  for (size_t i = 0; i < counters_.size(); ++i) counters_[i].loops[i] = nest_.loops[i].extent > 1;
  if (nest_.loops.empty()) nest_.loops.push_back({1});
}

Affine NestBuilder::Fixed(int64_t constant) const {
  return {.loops = Dims(nest_.loops.size()), .constant = constant};
}

NestBuilder::Range NestBuilder::RangeOf(const Affine& index) const {
  Range sum = {index.constant, index.constant};
  const auto add = [&](int64_t coefficient, Range term) {
    sum.least += coefficient * (coefficient > 0 ? term.least : term.most);
    sum.most += coefficient * (coefficient > 0 ? term.most : term.least);
  };
  for (size_t i = 0; i < index.loops.size(); ++i)
    add(index.loops[i], {0, nest_.loops[i].extent - 1});
  for (const auto& [lookup, coefficient] : index.lookups) add(coefficient, ranges_.at(lookup));
  return sum;
}

// The remainder is index - divisor × quotient, so the quotient cancels in a position that puts the
// two together again.
std::pair<Affine, Affine> NestBuilder::Divide(const Affine& index, int64_t divisor) {
  Affine quotient = Fixed(0);
  for (size_t i = 0; i < index.loops.size(); ++i) {
    if (index.loops[i] % divisor == 0) quotient.loops[i] = index.loops[i] / divisor;
  }
  for (const auto& [lookup, coefficient] : index.lookups) {
    if (coefficient % divisor == 0) quotient.lookups[lookup] = coefficient / divisor;
  }
  const int64_t least = RangeOf(index - quotient * divisor).least;
  quotient.constant = least >= 0 ? least / divisor : -ir::CeilDivide(-least, divisor);
  const Affine rest = index - quotient * divisor;
  if (const int64_t most = RangeOf(rest).most; most >= divisor) {
    const int lookup = Add(
        {.kind = Expression::kQuotient, .dtype = DType::kInt64, .affine = rest, .extent = divisor});
    ranges_[lookup] = {0, most / divisor};
    quotient.lookups[lookup] = 1;
  }
  return {quotient, index - quotient * divisor};
}

Affine NestBuilder::Clamp(const Affine& index, int64_t extent) {
  const auto [least, most] = RangeOf(index);
  return least >= 0 && most < extent ? index : LookUp(Number(index, DType::kInt64), extent);
}

Affine NestBuilder::LookUp(int integer, int64_t extent) {
  const int lookup = Add({.kind = Expression::kClamp,
                          .dtype = DType::kInt64,
                          .operands = {integer},
                          .extent = extent});
  ranges_[lookup] = {0, extent - 1};
  Affine index = Fixed(0);
  index.lookups[lookup] = 1;
  return index;
}

Affine NestBuilder::Position(const Index& index, const Shape& shape) const {
  Affine position = Fixed(0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    position = std::move(position) * shape[axis] + index[axis];
  }
  return position;
}

Affine NestBuilder::Position(Index index, const ir::Type& type) {
  if (type.layout.row_major()) return Position(index, type.shape);
  Shape shape = type.shape;
  Index within;
  Shape tile;
  for (const auto& [axis, size] : std::views::reverse(type.layout.blocks)) {
    auto [quotient, remainder] = Divide(index[axis], size);
    index[axis] = std::move(quotient);
    shape[axis] = ir::CeilDivide(shape[axis], size);
    within.insert(within.begin(), std::move(remainder));
    tile.insert(tile.begin(), size);
  }
  return Position(Join(Pick(index, type.layout.order), within),
                  ir::Join(ir::Pick(shape, type.layout.order), tile));
}

Index NestBuilder::Unflatten(Affine position, const Shape& shape) {
  Index index(shape.size(), Fixed(0));
  int64_t left = ElementCount(shape);
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if ((left /= shape[axis]) == 1) {
      index[axis] = position;
      break;
    }
    std::tie(position, index[axis]) = Divide(position, shape[axis]);
  }
  return index;
}

int NestBuilder::Inside(const Affine& index, int64_t extent, int guard) {
  if (const auto [least, most] = RangeOf(index); least >= 0 && most < extent) return guard;
  const int inside =
      Add({.kind = Expression::kInside, .dtype = DType::kBool, .affine = index, .extent = extent});
  return guard == kAlways ? inside : Apply(Op::kAnd, DType::kBool, {guard, inside});
}

int NestBuilder::Select(int guard, int if_true, int if_false) {
  if (guard == kAlways) return if_true;
  return Apply(Op::kSelect, nest_.expressions[if_true].dtype, {guard, if_true, if_false});
}

int NestBuilder::Constant(const Array& value) {
  return Add({.kind = Expression::kConstant, .dtype = value.dtype(), .value = value});
}

int NestBuilder::Number(const Affine& index, DType dtype) {
  const int number = Add({.kind = Expression::kIndex, .dtype = DType::kInt64, .affine = index});
  return dtype == DType::kInt64 ? number : Apply(Op::kConvert, dtype, {number});
}

int NestBuilder::Load(int buffer, DType dtype, const Affine& position, int guard) {
  return Add({.kind = Expression::kLoad,
              .dtype = dtype,
              .operands = guard == kAlways ? std::vector<int>() : std::vector{guard},
              .affine = position,
              .buffer = buffer});
}

int NestBuilder::Apply(Op op, DType dtype, std::vector<int> operands) {
  return Add(
      {.kind = Expression::kApply, .dtype = dtype, .op = op, .operands = std::move(operands)});
}

int NestBuilder::MultiplyAdd(int x, int y, int sum) {
  return Add({.kind = Expression::kMultiplyAdd,
              .dtype = nest_.expressions[sum].dtype,
              .operands = {x, y, sum}});
}

int NestBuilder::Partial(Op reduction, DType dtype) {
  nest_.expressions.push_back({.kind = Expression::kPartial, .dtype = dtype, .op = reduction});
  return static_cast<int>(nest_.expressions.size()) - 1;
}

int NestBuilder::Total(int partial, int next) {
  return Add({.kind = Expression::kTotal,
              .dtype = nest_.expressions[partial].dtype,
              .operands = {partial, next}});
}

int NestBuilder::Add(Expression e) {
  std::string bytes;
  if (e.kind == Expression::kConstant) {
    bytes.assign(reinterpret_cast<const char*>(e.value.bytes()), e.value.byte_size());
  }
  const auto [entry, is_new] =
      numbers_.emplace(Key(e.kind, e.dtype, e.op, e.operands, e.affine, e.extent, e.buffer, bytes),
                       nest_.expressions.size());
  if (is_new) nest_.expressions.push_back(std::move(e));
  return entry->second;
}

}  // namespace kerf::codegen
