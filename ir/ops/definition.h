// The record that defines an op, and the vocabulary that records are written in.
#pragma once

#include <fmt/format.h>

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/function.h"
#include "ir/index_map.h"
#include "kerf/base/error.h"

namespace kerf::ir {

using Types = std::vector<Type>;
using Arrays = std::vector<Array>;

// How many operands, or regions, an op takes.
struct Count {
  static constexpr int kAny = 1 << 30;
  int least = 0, most = least;
};

struct OpDefinition {
  Op op;
  std::string_view name;
  Count operands;
  uint32_t traits = 0;
  Attributes attributes;  // Empty ones, of the type that it takes.
  Count regions;

  // The shape rule, which throws Error on a misfit. The instruction has no results yet.
  Types (*infer)(const Instruction& instruction, const Types& declared);

  // The meaning: either on arrays, or for a composite in terms of simpler ops.
  Arrays (*evaluate)(const Instruction& instruction, const Arrays& operands) = nullptr;
  std::vector<Value> (*expand)(const Instruction& instruction,
                               const std::vector<Value>& operands) = nullptr;

  // Without one, each element may depend on everything.
  IndexMap (*index_map)(const Instruction& instruction, size_t result) = nullptr;

  // The cost of a contraction. That of an elementwise op is among its traits.
  int64_t (*multiplications)(const Instruction& instruction) = nullptr;

  // The elementwise op with which a reduction, a scatter or a running sum combines two elements.
  std::optional<Op> combiner;
};

const OpDefinition& Definition(Op op);

// Applies the checks that all ops share, then the op's own rule.
Types InferResultTypes(const Instruction& instruction, const Types& declared);

// One list for each file in this folder.
using Definitions = std::vector<OpDefinition>;
Definitions ElementwiseOps();
Definitions MovementOps();
Definitions IndexingOps();
Definitions SequenceOps();
Definitions StringOps();
Definitions FourierOps();
Definitions ReductionOps();
Definitions WindowOps();
Definitions WinogradOps();
Definitions CompositeOps();
Definitions AttentionOps();
Definitions SizeOps();
Definitions StructureOps();
Definitions ControlFlowOps();

// The vocabulary of shape rules.

template <typename... Args>
void Require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) throw Error(fmt::format(message, std::forward<Args>(args)...));
}
const Type& OnlyDeclared(const Types& declared);
void RequireWithin(std::string_view name, const Dims& numbers, int64_t most);  // In magnitude.
// Of padding, and of the start of a slice.
bool MayBeOffset(const Dim& number);
void RequireAxes(const Dims& axes, int64_t rank);  // In range, and distinct.
void RequireAscendingAxes(const Dims& axes, int64_t rank);
void RequireSameDType(const Type& a, const Type& b);
void RequireFloat(const Type& type);
// The type that a product states for its result. It and the operands are all floats or all
// integers, and it is no narrower than they are.
DType ProductType(const Instruction& product, const Types& declared);
void RequireTypes(const Types& got, const Types& want, std::string_view what);
// Requires that two shapes agree where both are known, and returns all that is known.
Sizes Unify(const Sizes& a, const Sizes& b);
Types ParameterTypes(const Function& region);

// The vocabulary of index maps.

// Each axis of the result runs with the same axis of every operand that is no scalar, but for the
// `coupled` ones.
IndexMap SameIndex(const Instruction& instruction, const Dims& coupled = {});
inline IndexMap MapPointwise(const Instruction& op, size_t /*result*/) { return SameIndex(op); }
inline IndexMap MapBesideAxes(const Instruction& op, size_t /*result*/) {
  return SameIndex(op, op.axes());
}
inline IndexMap MapBesideLastAxis(const Instruction& op, size_t /*result*/) {
  return SameIndex(op, {op.result().rank() - 1});
}
// For a result that lacks the instruction's axes.
IndexMap MapReduced(const Instruction& instruction, size_t result);

// The vocabulary of meanings.

// Calls `visit(index, position)` for each element, in row-major order.
template <typename Visitor>
void ForEachIndex(const Shape& shape, Visitor visit) {
  Dims index(shape.size(), 0);
  const int64_t count = ElementCount(shape);
  for (int64_t position = 0; position < count; ++position) {
    visit(std::as_const(index), position);
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

int64_t PositionOf(const Dims& index, const Shape& shape);

// Fills the result element by element. `locate` is given an index into the result, turns it into
// an index into one of the operands, and returns that operand's number.
template <typename Locate>
Arrays Rearrange(const Instruction& instruction, const Arrays& operands, Locate locate) {
  Array result = Array::Uninitialized(instruction.result().shape(), instruction.result().dtype());
  const size_t width = ByteSize(result.dtype());
  Dims located;
  ForEachIndex(result.shape(), [&](const Dims& index, int64_t position) {
    located = index;
    const Array& source = operands[locate(located)];
    std::copy_n(source.bytes() + PositionOf(located, source.shape()) * width, width,
                result.bytes() + position * width);
  });
  return {result};
}

// Floats are computed as doubles. Integers are computed as this, which holds the values of all
// their types, and wrap when narrowed.
using WideInteger = __int128;

// T is one of those two.
template <typename T>
std::vector<T> Widened(const Array& array);
template <typename T>
Array Narrowed(const std::vector<T>& values, const Type& type);

// Calls `compute(zero)` with whichever applies, and rounds the vector it returns to `result`.
template <typename Compute>
Array InWideArithmetic(DType operands, const Type& result, Compute compute) {
  return IsFloat(operands) ? Narrowed(compute(double{}), result)
                           : Narrowed(compute(WideInteger{}), result);
}

// An elementwise op of two operands on single numbers, which reductions are defined by.
double Combine(Op op, double x, double y);
WideInteger Combine(Op op, WideInteger x, WideInteger y);
inline double MultiplyAdd(double x, double y, double sum) { return sum + x * y; }
inline WideInteger MultiplyAdd(WideInteger x, WideInteger y, WideInteger sum) {
  return Combine(Op::kAdd, sum, Combine(Op::kMul, x, y));
}

}  // namespace kerf::ir
