#include "passes/legalize.h"

#include "base/element.h"
#include "ir/builder.h"
#include "ir/rewriter.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Value;
using Values = std::vector<Value>;

// The type that the op takes or gives in place of that of `x`.
DType WorkingType(const Instruction& op, Value x) {
  const bool is_product = Has(op.op, ir::kProduct);
  const DType dtype = ComputedAs(is_product ? op.result().dtype() : x.dtype());
  const bool needs_32_bits = is_product || Has(op.op, ir::kRoutine);
  return needs_32_bits && InfoOf(dtype).bits < 32 ? DType::kInt32 : dtype;
}

Values Widen(const Instruction& op, Values operands, ir::Function& target) {
  if (IsControlFlow(op.op) || op.op == ir::Op::kCustomGradient)
    return Clone(op, target, operands, {.regions = MapRegions(op, Legalize)});
  if (!Has(op.op, ir::kArithmetic)) return {};
  // Its kernel is for float32 alone.
  if (Has(op.op, ir::kAttends) && op.result().dtype() == DType::kFloat64)
    return Expand(op, operands);
  const Values given = operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    operands[i] = ir::Convert(operands[i], WorkingType(op, op.operands[i]));
  }
  if (operands == given) return {};

  std::vector<ir::Type> types;
  for (const Value y : op.results) types.push_back(ir::Type::Of(WorkingType(op, y), y.sizes()));
  Values results = Clone(op, target, operands, {.types = types});
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = ir::Convert(results[i], op.results[i].dtype());
  }
  return results;
}

}  // namespace

std::unique_ptr<ir::Function> Legalize(const ir::Function& function) {
  return ir::Rewrite(function, Widen);
}

}  // namespace kerf::passes
