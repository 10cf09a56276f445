#include "passes/constants.h"

#include <algorithm>
#include <vector>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/rewriter.h"
#include "ir/symbols.h"

namespace kerf::passes {
namespace {

using ir::Op;
using ir::Value;

// The interpreter is slow and constants are part of the code, so larger results are left to the
// `prepare` program.
constexpr int64_t kLargestFolded = 4096;

// A broadcast or an iota costs nothing inside a loop, where a table would have to be read.
bool WorthFolding(const ir::Instruction& instruction) {
  return (!instruction.operands.empty() || instruction.op == Op::kSize) &&
         !HasSymbols(instruction) && instruction.op != Op::kBroadcast &&
         instruction.op != Op::kGradient && !IsControlFlow(instruction.op) &&
         !Has(instruction.op, ir::kMayFail) &&
         std::ranges::all_of(instruction.results, [](Value result) {
           return result.type().size() <= kLargestFolded && result.type().layout.row_major() &&
                  result.dtype() != DType::kString;
         });
}

}  // namespace

std::unique_ptr<ir::Function> FoldConstants(const ir::Function& function) {
  return ir::Rewrite(function, [](const ir::Instruction& instruction,
                                  const std::vector<Value>& operands, ir::Function& target) {
    std::vector<Value> folded;
    std::vector<Array> arrays;
    for (const Value operand : operands) {
      if (!operand.ProducedBy(Op::kConstant)) return folded;
      arrays.push_back(operand.producer()->as<ir::Literal>().value);
    }
    if (!WorthFolding(instruction)) return folded;
    for (const Array& result : ir::Evaluate(instruction, arrays)) {
      folded.push_back(ir::Constant(target, result));
    }
    return folded;
  });
}

}  // namespace kerf::passes
