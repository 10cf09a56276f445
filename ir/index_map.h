// Which elements of its operands each element of an op's result depends on. Every pass that splits,
// tiles or moves axes asks this, and so does code generation for ops that only move data.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// Index i reads `span` elements along `axis` of an operand, from i × stride + offset on. Some may
// lie outside the operand, in padding.
struct Access {
  int64_t axis;
  Dim stride = 1, offset = 0, span = 1;

  bool is_same_index() const { return stride == 1 && offset == 0 && span == 1; }
};

// One for each operand. None where the operand is the same for every index.
using Accesses = std::vector<std::optional<Access>>;

// An axis of an operand that no access names is read whole.
struct IndexMap {
  // For each axis of the result. None where an element depends on the whole axis, or on its index.
  std::vector<std::optional<Accesses>> axes;
  // The axes along which the result is a sum. Any part of one gives a partial sum.
  std::vector<Accesses> summed;
  // A reshape keeps each element's row-major position instead, which relates no axis to one other.
  bool keeps_positions = false;
};

IndexMap IndexMapOf(const Instruction& op, size_t result = 0);

// Deals an axis out among `count` parts: index i goes to the part i / run % count. If the axis is
// run × count long, the parts are contiguous slices.
struct Split {
  int64_t axis;
  int64_t run = 1;
  auto operator<=>(const Split&) const = default;
};

// One for each operand. None where each part needs all of it.
using Splits = std::vector<std::optional<Split>>;

// How to split the operands so that the same op on each part of them gives that part of a result.
// Nothing if it cannot be done, as along an axis whose size is no constant.
std::optional<Splits> OperandSplits(const Instruction& op, size_t result, Split split,
                                    int64_t count);

// Where the elements of a view lie in the row-major value that it is made from.
struct Addressing {
  Dim offset;
  Sizes strides;  // Zero for an axis along which it does not change.
};

// Nothing unless views and reshapes lead from `base` to `view`, and strides can describe them.
std::optional<Addressing> AddressingOf(Value view, Value base);

}  // namespace kerf::ir
