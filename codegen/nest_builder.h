// From a fusion's tensors to the expressions of a loop nest. Each value is asked for its element at
// an affine index; an op that moves data computes nothing, and asks its operand at another index.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "codegen/loop_nest.h"
#include "ir/function.h"

namespace kerf::codegen {

using Index = std::vector<Affine>;  // One for each axis.

// sum + term * factor
Affine MultiplyAdd(Affine sum, const Affine& term, int64_t factor);

Index Pick(const Index& index, const ir::Dims& axes);

// Functions that return an int return the number of an expression.
class NestBuilder {
 public:
  // A guard is an expression that is false wherever an index may lie outside its value.
  static constexpr int kAlways = -1;

  NestBuilder(const ir::Function& body, std::vector<Loop> loops);
  NestBuilder(const ir::Function& body, const Shape& domain, const ir::Dims& reduced);

  const Index& counters() const { return counters_; }
  Affine Fixed(int64_t constant) const;
  Affine Position(const Index& index, const Shape& shape) const;

  int Element(ir::Value value, const Index& index, int guard = kAlways);
  int Constant(const Array& value);
  int Load(ir::Value parameter, const Affine& position, int guard = kAlways);
  int Inside(const Affine& index, int64_t extent);

  // Makes the sum of lhs × rhs over the reduced loops the element of `value` at `index`. What is
  // asked for afterwards is computed once that sum is complete.
  void SumOfProducts(ir::Value value, const Index& index, int lhs, int rhs);

  // Turns an index into what a gather makes, or a scatter takes, into one into the table.
  Index LookUp(const ir::Instruction& op, const Shape& table, Index index, int guard = kAlways);

  void Write(size_t result, const Affine& position, int element,
             std::optional<ir::Op> reduction = {});
  void Write(size_t result, const Index& index, int element, std::optional<ir::Op> reduction = {});

  LoopNest Finish() && { return std::move(nest_); }

 private:
  int Add(Expression expression);
  int Apply(ir::Op op, DType dtype, std::vector<int> operands);
  int Both(int a, int b);
  int Pad(const ir::Instruction& pad, Index index, int guard);
  Index Source(const ir::Instruction& op, Index index, int guard);
  int Compute(const ir::Instruction& op, const Index& index, int guard);

  const ir::Function& body_;
  LoopNest nest_;
  Index counters_;
  std::map<std::tuple<int, Index, int>, int> elements_;  // By value id, index and guard.
};

}  // namespace kerf::codegen
