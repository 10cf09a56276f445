// What a rule of `simplify` is given.
#pragma once

#include <utility>
#include <vector>

#include "ir/rewriter.h"

namespace kerf::passes {

// An instruction of the source, with its operands in the function being built. A rule returns a
// simpler value of the same type, or null.
struct Site {
  const ir::Instruction& instruction;
  const std::vector<ir::Value>& in;
  const ir::Uses& uses;

  ir::Op op() const { return instruction.op; }
  const ir::Dims& axes() const { return instruction.axes(); }
  ir::Sizes sizes() const { return instruction.result().sizes(); }
  ir::Value With(std::vector<ir::Value> operands, const ir::Attributes& attributes,
                 const ir::Sizes& sizes) const {
    const ir::Type type = ir::Type::Of(instruction.result().dtype(), sizes);
    return in[0].function().Append(op(), std::move(operands), attributes, {type}).result();
  }
};

}  // namespace kerf::passes
