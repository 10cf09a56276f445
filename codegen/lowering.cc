// From a fusion's tensors to loops. Each value is asked for its element at an affine index; an op
// that moves data computes nothing, and asks its operand at another index.
#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "codegen/loop_nest.h"
#include "kerf/ir/error.h"

namespace kerf::codegen {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;
using Index = std::vector<Affine>;  // One for each axis.

constexpr int kAlways = -1;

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

class NestBuilder {
 public:
  NestBuilder(const ir::Function& body, const Shape& domain, const Dims& reduced) : body_(body) {
    for (int64_t axis = 0; axis < std::ssize(domain); ++axis) {
      nest_.loops.push_back({domain[axis], ir::Contains(reduced, axis)});
    }
    if (domain.empty()) nest_.loops.push_back({1});
    for (size_t axis = 0; axis < domain.size(); ++axis) {
      counters_.push_back(Fixed(0));
      counters_.back().loops[axis] = 1;
    }
  }

  const Index& counters() const { return counters_; }

  // `guard` is an expression that is false wherever the index may lie outside the value.
  int Element(Value value, const Index& index, int guard = kAlways) {
    const auto key = std::tuple(value.id(), index, guard);
    if (const auto known = elements_.find(key); known != elements_.end()) return known->second;
    const int element =
        value.producer() ? Compute(*value.producer(), index, guard) : Load(value, index, guard);
    return elements_[key] = element;
  }

  int Constant(Array value) {
    return Add({.kind = Expression::kConstant, .dtype = value.dtype(), .value = value});
  }

  // Turns an index into what a gather makes, or a scatter takes, into one into the table.
  Index LookUp(const Instruction& op, const Shape& table, Index index, int guard) {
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

  void Write(size_t result, const Index& index, int element, std::optional<Op> reduction = {}) {
    nest_.stores.push_back({static_cast<int>(body_.parameters().size() + result),
                            Position(index, body_.results()[result].shape()), element, reduction});
  }

  void AppendTo(LoopKernel& kernel, bool scatters = false) && {
    nest_.scatters = scatters;
    CollapseLoops(nest_);
    const size_t scratch = body_.parameters().size() + body_.results().size();
    AppendWithSplitReduction(std::move(nest_), static_cast<int>(scratch), kernel);
  }

 private:
  int Add(Expression expression) {
    nest_.expressions.push_back(std::move(expression));
    return static_cast<int>(nest_.expressions.size()) - 1;
  }

  int Apply(Op op, DType dtype, std::vector<int> operands) {
    return Add(
        {.kind = Expression::kApply, .dtype = dtype, .op = op, .operands = std::move(operands)});
  }

  int Both(int a, int b) { return a == kAlways ? b : Apply(Op::kAnd, DType::kBool, {a, b}); }

  Affine Fixed(int64_t constant) const {
    return {.loops = Dims(nest_.loops.size()), .constant = constant};
  }

  Affine Position(const Index& index, const Shape& shape) const {
    const Dims strides = ir::RowMajorStrides(shape);
    Affine position = Fixed(0);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      position = MultiplyAdd(std::move(position), index[axis], strides[axis]);
    }
    return position;
  }

  int Load(Value parameter, const Index& index, int guard) {
    const auto& parameters = body_.parameters();
    const auto found = std::ranges::find(parameters, parameter, &ir::Parameter::value);
    return Add({.kind = Expression::kLoad,
                .dtype = parameter.dtype(),
                .operands = guard == kAlways ? std::vector<int>() : std::vector{guard},
                .affine = Position(index, parameter.shape()),
                .extent = parameter.type().size(),
                .buffer = static_cast<int>(found - parameters.begin())});
  }

  int Pad(const Instruction& pad, Index index, int guard) {
    const ir::Attributes& at = pad.attributes;
    int inside = kAlways;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      if (at.low[axis] == 0 && at.high[axis] == 0) continue;
      index[axis].constant -= at.low[axis];
      inside = Both(inside, Add({.kind = Expression::kInside,
                                 .dtype = DType::kBool,
                                 .affine = index[axis],
                                 .extent = pad.operands[0].shape()[axis]}));
    }
    if (inside == kAlways) return Element(pad.operands[0], index, guard);
    return Apply(Op::kSelect, pad.result().dtype(),
                 {inside, Element(pad.operands[0], index, Both(guard, inside)),
                  Element(pad.operands[1], {})});
  }

  // Where in its first operand an op that only moves data finds the element.
  Index Source(const Instruction& op, Index index, int guard) {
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

  int Compute(const Instruction& op, const Index& index, int guard) {
    const Value result = op.result();
    if (op.op == Op::kConstant) return Constant(*op.attributes.value);
    if (op.op == Op::kPad) return Pad(op, index, guard);
    if (op.op == Op::kIota) {
      const Dims& axes = op.attributes.axes;
      const int count =
          Add({.kind = Expression::kIndex,
               .dtype = DType::kInt64,
               .affine = Position(Pick(index, axes), ir::Pick(result.shape(), axes))});
      return Apply(Op::kConvert, result.dtype(), {count});
    }
    if (!IsElementwise(op.op)) return Element(op.operands[0], Source(op, index, guard), guard);
    std::vector<int> operands;
    for (const Value operand : op.operands) {
      operands.push_back(operand.rank() == 0 ? Element(operand, {})
                                             : Element(operand, index, guard));
    }
    return Apply(op.op, result.dtype(), std::move(operands));
  }

  const ir::Function& body_;
  LoopNest nest_;
  Index counters_;
  std::map<std::tuple<int, Index, int>, int> elements_;
};

// A nest for each part, so that no element has to ask which part it is in.
void LowerConcatenate(const ir::Function& body, const Instruction& concatenate,
                      LoopKernel& kernel) {
  const int64_t axis = concatenate.attributes.axes[0];
  int64_t start = 0;
  for (const Value part : concatenate.operands) {
    NestBuilder nest(body, part.shape(), {});
    Index index = nest.counters();
    index[axis].constant = std::exchange(start, start + part.shape()[axis]);
    nest.Write(0, index, nest.Element(part, nest.counters()));
    std::move(nest).AppendTo(kernel);
  }
}

void LowerScatterAdd(const ir::Function& body, const Instruction& scatter, LoopKernel& kernel) {
  const Value table = scatter.result();
  NestBuilder clear(body, table.shape(), {});
  clear.Write(0, clear.counters(), clear.Constant(Array::Zeros({}, table.dtype())));
  std::move(clear).AppendTo(kernel);

  NestBuilder add(body, scatter.operands[0].shape(), {});
  const Index place = add.LookUp(scatter, table.shape(), add.counters(), kAlways);
  add.Write(0, place, add.Element(scatter.operands[0], add.counters()));
  std::move(add).AppendTo(kernel, /*scatters=*/true);
}

void LowerSharedLoop(const ir::Function& body, LoopKernel& kernel) {
  Shape domain = body.results()[0].shape();
  Dims reduced;
  for (const Instruction& instruction : body.instructions()) {
    if (!IsReduction(instruction.op)) continue;
    domain = instruction.operands[0].shape();
    reduced = instruction.attributes.axes;
  }
  NestBuilder nest(body, domain, reduced);
  const Index& all = nest.counters();
  for (size_t i = 0; i < body.results().size(); ++i) {
    const Instruction& root = *body.results()[i].producer();
    if (IsReduction(root.op)) {
      nest.Write(i, Pick(all, ir::AxesBesides(std::ssize(domain), reduced)),
                 nest.Element(root.operands[0], all), root.op);
    } else {
      nest.Write(i, all, nest.Element(root.result(), all));
    }
  }
  std::move(nest).AppendTo(kernel);
}

}  // namespace

LoopKernel LowerToLoops(const ir::Function& body) {
  LoopKernel kernel;
  const Instruction& last = body.instructions().back();
  if (last.op == Op::kConcatenate) {
    LowerConcatenate(body, last, kernel);
  } else if (last.op == Op::kScatterAdd) {
    LowerScatterAdd(body, last, kernel);
  } else {
    LowerSharedLoop(body, kernel);
  }
  return kernel;
}

}  // namespace kerf::codegen
