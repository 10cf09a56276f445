#include "ir/widening.h"

#include <algorithm>
#include <ranges>

namespace kerf::ir {
namespace {

using Instructions = std::vector<const Instruction*>;

// Two to take a bit field out, two conversions, a zero point, and three scales or shifts.
constexpr size_t kLongestChain = 8;

bool IsLink(Op op) {
  return op == Op::kConvert || op == Op::kAdd || op == Op::kSub || op == Op::kMul ||
         op == Op::kAnd || op == Op::kShiftRight;
}

// Whether it takes next to no memory, or is a multiple of an index.
bool IsSpread(Value x) {
  const Instruction* op = x.producer();
  if (op == nullptr) return false;
  if (op->op == Op::kMul)
    return op->operands[0].ProducedBy(Op::kIota) && ConstantValue(op->operands[1]);
  if (op->op == Op::kGather) return op->operands[0].type().size() < x.type().size();
  return op->op == Op::kBroadcast || op->op == Op::kIota ||
         (op->op == Op::kConstant && x.rank() == 0);
}

void AddSpread(Value x, Instructions& ops) {
  if (!IsSpread(x) || std::ranges::count(ops, x.producer()) > 0) return;
  for (const Value operand : x.producer()->operands) AddSpread(operand, ops);
  ops.push_back(x.producer());
}

bool ReadsCodes(const Instruction& op, Value widened) {
  const Value codes = op.operands[0];
  if (op.op == Op::kShiftRight) return codes.ProducedBy(Op::kBroadcast) != nullptr;
  return op.op == Op::kConvert && (IsByte(codes.dtype()) || IsNarrowFloat(codes.dtype())) &&
         ByteSize(widened.dtype()) >= sizeof(float);
}

}  // namespace

Instructions WideningOps(Value x) {
  Instructions chain;
  for (Value link = x; chain.empty() || !ReadsCodes(*chain.back(), x);
       link = chain.back()->operands[0]) {
    if (link.rank() == 0 || !link.producer() || !IsLink(link.producer()->op) ||
        chain.size() == kLongestChain)
      return {};
    chain.push_back(link.producer());
  }
  Instructions ops;
  for (const Instruction* link : std::views::reverse(chain)) {
    for (const Value operand : link->operands) {
      if (operand.rank() == 0 || operand != link->operands[0] || link->op != Op::kConvert)
        AddSpread(operand, ops);
    }
    ops.push_back(link);
  }
  return ops;
}

}  // namespace kerf::ir
