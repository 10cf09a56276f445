#include "passes/narrow_products.h"

#include "ir/cost.h"
#include "ir/remarks.h"
#include "ir/rewriter.h"
#include "passes/dead_code.h"
#include "passes/integer_products.h"
#include "passes/invariance.h"
#include "passes/narrow_weights.h"
#include "passes/requantize.h"
#include "passes/simplify.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

bool WinogradWins(const Instruction& conv, const ir::Machine& machine) {
  const ir::CostModel& costs = machine.costs;
  const double speedup = machine.narrow.byte_dot   ? costs.byte_dot_speedup
                         : machine.narrow.pair_dot ? costs.pair_dot_speedup
                                                   : 1;
  const std::optional<ir::WinogradChoice> cheapest =
      CheapestWinograd(conv, /*fixed=*/true, machine);
  return cheapest && cheapest->share * speedup < 1;
}

}  // namespace

std::unique_ptr<ir::Function> NarrowProducts(const ir::Function& function,
                                             const ProductOptions& options,
                                             const ir::Machine& machine) {
  const std::vector<bool> invariant = InvariantValues(function);
  bool has_integers = false, has_changed = false;
  const auto narrow = [&](const Instruction& op, const Values& in) {
    if (op.op == Op::kGather)
      return invariant[op.operands[0].id()] && !invariant[op.result().id()] ? WithNarrowRows(op, in)
                                                                            : Value();
    const DType dtype = op.result().dtype();
    if ((op.op != Op::kDot && op.op != Op::kConv) ||
        (dtype != DType::kFloat32 && dtype != DType::kInt32))
      return Value();
    const std::optional<Quantized> right = Quantized::Of(in[1]),
                                   left = right ? Quantized::Of(in[0]) : std::nullopt;
    if (left && options.winograd && options.widens_weights && WinogradWins(op, machine)) {
      ir::Remarks::Add(op,
                       "It stays in float32, where Winograd's convolution is faster than this "
                       "machine's integers.");
      return Value();
    }
    if (const Value y = left ? AsIntegerProduct(op, *left, *right, machine) : Value())
      return has_integers = true, y;
    return dtype == DType::kFloat32 && invariant[op.operands[1].id()]
               ? WithNarrowWeights(op, in[0], in[1])
               : Value();
  };
  std::unique_ptr<ir::Function> narrowed =
      ir::Rewrite(function, [&](const Instruction& op, const Values& in, auto&) {
        const Value y = narrow(op, in);
        has_changed = has_changed || y;
        return y ? Values{y} : Values();
      });
  if (has_integers) narrowed = Requantize(*Simplify(*narrowed));
  return has_changed ? Simplify(*narrowed) : RemoveDeadCode(*narrowed);
}

}  // namespace kerf::passes
