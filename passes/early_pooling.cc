#include "passes/early_pooling.h"

#include <vector>

#include "ir/builder.h"
#include "ir/rewriter.h"
#include "ir/widening.h"
#include "passes/dead_code.h"

namespace kerf::passes {

using ir::Instruction;
using ir::Op;
using ir::Value;

std::unique_ptr<ir::Function> PoolEarly(const ir::Function& function) {
  const ir::Uses uses(function);
  const auto rule = [&](const Instruction& pool, const std::vector<Value>& in,
                        ir::Function& target) -> std::vector<Value> {
    if (pool.op != Op::kAvgPool || pool.result().type().size() >= in[0].type().size() ||
        !uses.only(pool.operands[0]))
      return {};
    const Instruction* sum = pool.operands[0].ProducedBy(Op::kAdd);
    const Instruction* bias = sum && uses.only(sum->operands[0])
                                  ? in[0].producer()->operands[1].ProducedBy(Op::kBroadcast)
                                  : nullptr;
    if (sum && (!bias || bias->axes() != ir::Dims{in[0].rank() - 1})) return {};
    const Instruction* conv = (sum ? in[0].producer()->operands[0] : in[0]).ProducedBy(Op::kConv);
    if (conv == nullptr) return {};
    const Value x = conv->operands[0], kernel = conv->operands[1];
    const ir::Dims ones(x.rank() - 2, 1);
    const ir::Sizes none(ones.size());
    const auto& at = conv->as<ir::Window>();
    if (x.dtype() != in[0].dtype() || ir::IsWidened(kernel) || at.strides != ones ||
        at.low != none || at.high != none ||
        ir::Pick(kernel.shape(), ir::AxesBesides(std::ssize(ones))) != ones)
      return {};
    const Value pooled = ir::AvgPool(x, pool.as<ir::Window>().size, pool.as<ir::Window>());
    target.set_scope(conv->scope);
    const Value y = ir::Conv(pooled, kernel, at);
    return {bias ? y + bias->operands[0] : y};
  };
  return RemoveDeadCode(*ir::Rewrite(function, rule));
}

}  // namespace kerf::passes
