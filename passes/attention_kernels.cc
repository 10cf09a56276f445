#include "passes/attention_kernels.h"

#include <algorithm>

#include "ir/attention.h"
#include "ir/index_map.h"
#include "ir/rewriter.h"
#include "kerf/base/error.h"
#include "passes/kernels.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Value;
using Values = std::vector<Value>;

// The earliest value that the kernel can read in place of `x`.
Value BaseOf(Value x, bool needs_dense_rows) {
  Value base = x;
  for (Value earlier = x; earlier.producer() != nullptr && !earlier.producer()->operands.empty();) {
    earlier = earlier.producer()->operands[0];
    const std::optional<ir::Addressing> place = AddressingOf(x, earlier);
    if (!place) break;
    if (!needs_dense_rows || place->strides.back() == 1) base = earlier;
  }
  return base;
}

// Appends to `body` the views that lead from one to the other.
Value CloneViews(Value x, Value base, ir::Function& body) {
  if (x == base) return body.AddInput(x.type());
  return Clone(*x.producer(), body, {CloneViews(x.producer()->operands[0], base, body)})[0];
}

}  // namespace

std::unique_ptr<ir::Function> ChooseAttentionKernels(const ir::Function& function,
                                                     ir::Target& target, bool serial) {
  return ir::Rewrite(function, [&](const Instruction& op, const Values& in, ir::Function& outer) {
    if (!Has(op.op, ir::kAttends)) return Values();
    const Values modifiers = ir::AttentionInputs::Of(op.op, in).modifiers;
    const auto body = std::make_shared<ir::Function>();
    Values operands, views;
    for (const Value x : in) {
      const bool has_rows = x.rank() == 4 && std::ranges::count(modifiers, x) == 0;
      operands.push_back(BaseOf(x, has_rows));
      views.push_back(CloneViews(x, operands.back(), *body));
    }
    for (const Value y : Clone(op, *body, views)) body->AddResult(y);
    const auto offer = RequestKernel(target, {*body, std::vector<bool>(in.size()), serial});
    if (!offer) throw Error("the target declined the attention in \"" + op.scope + '"');
    return AppendKernel(outer, *offer, operands, body);
  });
}

}  // namespace kerf::passes
