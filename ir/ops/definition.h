// What defines an op: its name, its shape rule and its reference meaning, together in one place.
#pragma once

#include <fmt/format.h>

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/function.h"
#include "kerf/ir/error.h"

namespace kerf::ir {

using Types = std::vector<Type>;
using Arrays = std::vector<Array>;

struct OpDefinition {
  static constexpr int kVariadic = -1;

  Op op;
  std::string_view name;
  int arity;
  std::string_view attributes;  // Their names, separated by spaces.

  // Throws Error on a misfit. The instruction has no results yet.
  Types (*infer)(const Instruction& instruction, const Types& declared);

  // The meaning: either on arrays, or for a composite in terms of simpler ops.
  Arrays (*evaluate)(const Instruction& instruction, const Arrays& operands) = nullptr;
  std::vector<Value> (*expand)(const Instruction& instruction, Value operand) = nullptr;
};

const OpDefinition& Definition(Op op);

// Applies the checks that all ops share, then the op's own rule.
Types InferResultTypes(const Instruction& instruction, const Types& declared);

// One table for each file in this folder.
std::span<const OpDefinition> ElementwiseOps();
std::span<const OpDefinition> MovementOps();
std::span<const OpDefinition> ReductionOps();
std::span<const OpDefinition> WindowOps();
std::span<const OpDefinition> WinogradOps();
std::span<const OpDefinition> CompositeOps();
std::span<const OpDefinition> StructureOps();

// The vocabulary of shape rules.

template <typename... Args>
void Require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) throw Error(fmt::format(message, std::forward<Args>(args)...));
}
const Type& OnlyDeclared(const Types& declared);
void RequireAxes(const Dims& axes, int64_t rank);  // In range, and distinct.
void RequireAscendingAxes(const Dims& axes, int64_t rank);
void RequireSameDType(const Type& a, const Type& b);
void RequireFloat(const Type& type);
// Requires that two shapes agree where both are known, and returns all that is known.
Shape Unify(const Shape& a, const Shape& b);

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

// Floats are computed as doubles. Integers are computed as int64_t, and wrap when narrowed.
// Calls `compute(zero)` with whichever applies, and rounds the vector it returns to `result`.
template <typename Compute>
Array InWideArithmetic(DType operands, const Type& result, Compute compute) {
  const Array wide = IsFloat(operands) ? Array(result.shape, compute(double{}))
                                       : Array(result.shape, compute(int64_t{}));
  return wide.AsType(result.dtype);
}

// An elementwise op of two operands on single numbers, which reductions are defined by.
double Combine(Op op, double x, double y);
int64_t Combine(Op op, int64_t x, int64_t y);

}  // namespace kerf::ir
