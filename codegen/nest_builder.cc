#include "codegen/nest_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "kerf/ir/error.h"

namespace kerf::codegen {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;

namespace {

std::vector<Loop> LoopsOver(const Shape& domain, const Dims& reduced) {
  std::vector<Loop> loops;
  for (int64_t axis = 0; axis < std::ssize(domain); ++axis) {
    loops.push_back({domain[axis], ir::Contains(reduced, axis)});
  }
  return loops;
}

}  // namespace

Affine MultiplyAdd(Affine sum, const Affine& term, int64_t factor) {
  for (size_t i = 0; i < sum.loops.size(); ++i) sum.loops[i] += term.loops[i] * factor;
  for (const auto& [lookup, coefficient] : term.lookups)
    sum.lookups[lookup] += coefficient * factor;
  sum.constant += term.constant * factor;
  return sum;
}

Index Pick(const Index& index, const Dims& axes) {
  Index picked;
  for (const int64_t axis : axes) picked.push_back(index[axis]);
  return picked;
}

NestBuilder::NestBuilder(const ir::Function& body, std::vector<Loop> loops)
    : body_(body), nest_{std::move(loops)} {
  counters_.assign(nest_.loops.size(), Fixed(0));
  for (size_t i = 0; i < counters_.size(); ++i) counters_[i].loops[i] = 1;
  if (nest_.loops.empty()) nest_.loops.push_back({1});
}

NestBuilder::NestBuilder(const ir::Function& body, const Shape& domain, const Dims& reduced)
    : NestBuilder(body, LoopsOver(domain, reduced)) {}

Affine NestBuilder::Fixed(int64_t constant) const {
  return {.loops = Dims(nest_.loops.size()), .constant = constant};
}

Affine NestBuilder::Position(const Index& index, const Shape& shape) const {
  const Dims strides = ir::RowMajorStrides(shape);
  Affine position = Fixed(0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    position = MultiplyAdd(std::move(position), index[axis], strides[axis]);
  }
  return position;
}

int NestBuilder::Element(Value value, const Index& index, int guard) {
  const auto key = std::tuple(value.id(), index, guard);
  if (const auto known = elements_.find(key); known != elements_.end()) return known->second;
  const int element = value.producer() ? Compute(*value.producer(), index, guard)
                                       : Load(value, Position(index, value.shape()), guard);
  return elements_[key] = element;
}

int NestBuilder::Constant(const Array& value) {
  return Add({.kind = Expression::kConstant, .dtype = value.dtype(), .value = value});
}

int NestBuilder::Load(Value parameter, const Affine& position, int guard) {
  const auto& parameters = body_.parameters();
  const auto found = std::ranges::find(parameters, parameter, &ir::Parameter::value);
  return Add({.kind = Expression::kLoad,
              .dtype = parameter.dtype(),
              .operands = guard == kAlways ? std::vector<int>() : std::vector{guard},
              .affine = position,
              .extent = parameter.type().size(),
              .buffer = static_cast<int>(found - parameters.begin())});
}

int NestBuilder::Inside(const Affine& index, int64_t extent) {
  return Add(
      {.kind = Expression::kInside, .dtype = DType::kBool, .affine = index, .extent = extent});
}

void NestBuilder::SumOfProducts(Value value, const Index& index, int lhs, int rhs) {
  const int sum =
      Add({.kind = Expression::kSumOfProducts, .dtype = value.dtype(), .operands = {lhs, rhs}});
  elements_ = {{{value.id(), index, kAlways}, sum}};
}

Index NestBuilder::LookUp(const Instruction& op, const Shape& table, Index index, int guard) {
  const int64_t axis = op.attributes.axes[0];
  const auto first = index.begin() + axis;
  const auto last = first + op.operands[1].rank();
  const int row = Add({.kind = Expression::kClamp,
                       .dtype = DType::kInt64,
                       .operands = {Element(op.operands[1], {first, last}, guard)},
                       .extent = table[axis]});
  index.insert(index.erase(first, last), Fixed(0))->lookups[row] = 1;
  return index;
}

void NestBuilder::Write(size_t result, const Affine& position, int element,
                        std::optional<Op> reduction) {
  nest_.stores.push_back(
      {static_cast<int>(body_.parameters().size() + result), position, element, reduction});
}

void NestBuilder::Write(size_t result, const Index& index, int element,
                        std::optional<Op> reduction) {
  Write(result, Position(index, body_.results()[result].shape()), element, reduction);
}

int NestBuilder::Add(Expression expression) {
  nest_.expressions.push_back(std::move(expression));
  return static_cast<int>(nest_.expressions.size()) - 1;
}

int NestBuilder::Apply(Op op, DType dtype, std::vector<int> operands) {
  return Add(
      {.kind = Expression::kApply, .dtype = dtype, .op = op, .operands = std::move(operands)});
}

int NestBuilder::Both(int a, int b) {
  return a == kAlways ? b : Apply(Op::kAnd, DType::kBool, {a, b});
}

int NestBuilder::Pad(const Instruction& pad, Index index, int guard) {
  const ir::Attributes& at = pad.attributes;
  int inside = kAlways;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (at.low[axis] == 0 && at.high[axis] == 0) continue;
    index[axis].constant -= at.low[axis];
    inside = Both(inside, Inside(index[axis], pad.operands[0].shape()[axis]));
  }
  if (inside == kAlways) return Element(pad.operands[0], index, guard);
  return Apply(
      Op::kSelect, pad.result().dtype(),
      {inside, Element(pad.operands[0], index, Both(guard, inside)), Element(pad.operands[1], {})});
}

// Where in its first operand an op that only moves data finds the element.
Index NestBuilder::Source(const Instruction& op, Index index, int guard) {
  const ir::Attributes& at = op.attributes;
  const Shape& shape = op.operands[0].shape();
  switch (op.op) {
    case Op::kBroadcast:
      index = Pick(index, at.axes);
      for (size_t axis = 0; axis < index.size(); ++axis) {
        if (shape[axis] == 1) index[axis] = Fixed(0);
      }
      return index;
    case Op::kTranspose:
      return Pick(index, ir::InversePermutation(at.axes));
    case Op::kReverse:
      for (const int64_t axis : at.axes) {
        index[axis] = MultiplyAdd(Fixed(shape[axis] - 1), index[axis], -1);
      }
      return index;
    case Op::kSlice:
      for (size_t axis = 0; axis < index.size(); ++axis) {
        index[axis] = MultiplyAdd(Fixed(at.start[axis]), index[axis], at.strides[axis]);
      }
      return index;
    case Op::kGather:
      return LookUp(op, shape, std::move(index), guard);
    default:
      throw Error(fmt::format("{} cannot be computed inside a loop", Name(op.op)));
  }
}

int NestBuilder::Compute(const Instruction& op, const Index& index, int guard) {
  const Value result = op.result();
  if (op.op == Op::kConstant) return Constant(*op.attributes.value);
  if (op.op == Op::kPad) return Pad(op, index, guard);
  if (op.op == Op::kIota) {
    const Dims& axes = op.attributes.axes;
    const int count = Add({.kind = Expression::kIndex,
                           .dtype = DType::kInt64,
                           .affine = Position(Pick(index, axes), ir::Pick(result.shape(), axes))});
    return Apply(Op::kConvert, result.dtype(), {count});
  }
  if (!IsElementwise(op.op)) return Element(op.operands[0], Source(op, index, guard), guard);
  std::vector<int> operands;
  for (const Value operand : op.operands) {
    operands.push_back(operand.rank() == 0 ? Element(operand, {}) : Element(operand, index, guard));
  }
  return Apply(op.op, result.dtype(), std::move(operands));
}

}  // namespace kerf::codegen
