#include "passes/appends.h"

#include <map>
#include <ranges>
#include <vector>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "passes/dead_code.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// Two concatenations copy no more than the padding and the updates would.
constexpr int kShortestChain = 3;

// The concatenation that extends this one's result, if nothing needs that afterwards.
const Instruction* NextLink(const Instruction& link, const ir::Uses& uses) {
  const Value x = link.result();
  if (uses.escapes(x) || uses.of(x).empty()) return nullptr;
  const Instruction* last = uses.of(x).back();
  return last->op == Op::kConcatenate && last->axes() == link.axes() && last->operands[0] == x &&
                 std::ranges::count(last->operands, x) == 1 &&
                 last->result().size(link.axes()[0]).constant()
             ? last
             : nullptr;
}

}  // namespace

std::unique_ptr<ir::Function> AppendInPlace(const ir::Function& function) {
  const ir::Uses uses(function);
  struct Rest {
    int links;
    int64_t size;
  };
  std::map<int, Rest> rests;  // Of the chain from each concatenation on, by position.
  for (const Instruction& op : std::views::reverse(function.instructions())) {
    if (op.op != Op::kConcatenate) continue;
    const Instruction* next = NextLink(op, uses);
    rests[op.position] = next ? Rest{rests[next->position].links + 1, rests[next->position].size}
                              : Rest{1, op.result().shape()[op.axes()[0]]};
  }
  std::map<int, Value> buffers;  // What each link is to write into, by position.
  const auto rule = [&](const Instruction& op, const std::vector<Value>& in,
                        ir::Function& target) -> std::vector<Value> {
    if (op.op != Op::kConcatenate) return {};
    const int64_t axis = op.axes()[0];
    Value all = buffers[op.position];
    if (!all) {
      if (rests[op.position].links < kShortestChain) return {};
      ir::Dims low(in[0].rank()), high = low;
      high[axis] = rests[op.position].size - in[0].shape()[axis];
      all = ir::Pad(in[0], low, high, ir::ScalarLike(in[0], 0));
    }
    int64_t end = in[0].shape()[axis];
    for (const Value part : in | std::views::drop(1)) {
      all = ir::UpdateSlice(all, part,
                            {ir::Scalar(target, static_cast<double>(end), DType::kInt32)}, {axis});
      end += part.shape()[axis];
    }
    const Instruction* next = NextLink(op, uses);
    if (next == nullptr) return {all};
    buffers[next->position] = all;
    return {ir::SliceAxis(all, axis, 0, end)};
  };
  return RemoveDeadCode(*ir::Rewrite(function, rule));
}

}  // namespace kerf::passes
