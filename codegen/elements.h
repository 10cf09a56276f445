// From a fusion's tensors to the expressions of a loop nest. Each value is asked for its element at
// an affine index; an op that moves data computes nothing, and asks its operand at another index.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "codegen/nest_builder.h"
#include "ir/function.h"

namespace kerf::codegen {

// Wherever an index may lie outside its value, a guard that is false there goes with it.
class Elements : public NestBuilder {
 public:
  // Gives the element of an op for which IsAnchor holds.
  using AnchorRule = std::function<int(const ir::Instruction& op, const Index& index, int guard)>;

  Elements(const ir::Function& body, std::vector<Loop> loops)
      : NestBuilder(std::move(loops)), body_(body) {}

  void set_anchor_rule(AnchorRule rule) { anchor_rule_ = std::move(rule); }

  // Zero where the guard is false, if the value is a parameter or only moves one.
  int At(ir::Value value, const Index& index, int guard = kAlways);

  // Turns an index into what a gather makes, or a scatter takes, into one into the table.
  Index InTable(const ir::Instruction& op, Index index, int guard = kAlways);
  // Turns one into the part of a dynamic_slice or an update_slice into one into the whole.
  Index InWhole(const ir::Instruction& op, const ir::Sizes& part, Index index);

  int ParameterBuffer(ir::Value parameter) const;
  int ResultBuffer(size_t result) const;
  int ScratchBuffer() const { return ResultBuffer(body_.results().size()); }

  void Write(size_t result, const Index& index, int element, int guard = kAlways,
             std::optional<ir::Op> reduction = {});

  // The elements of all the body's results at one index. `exists` is false where it lies outside
  // them.
  void WriteAll(const Index& index, int guard = kAlways, int exists = kAlways);

  // With its loops collapsed.
  LoopNest Finish() &&;

 private:
  int Pad(const ir::Instruction& pad, Index index, int guard);
  Index Source(const ir::Instruction& op, const Index& index, int guard);
  std::optional<int> RoundedToByte(const ir::Instruction& op, const Index& index, int guard);
  int Compute(const ir::Instruction& op, const Index& index, int guard);

  const ir::Function& body_;
  AnchorRule anchor_rule_;
  std::map<std::tuple<int, Index, int>, int> known_;  // By value id, index and guard.
};

}  // namespace kerf::codegen
