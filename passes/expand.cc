#include "passes/expand.h"

#include <vector>

#include "ir/builder.h"
#include "ir/rewriter.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Join;
using ir::Value;

Dims Range(int64_t first, size_t count) {
  Dims axes = ir::AxesBesides(static_cast<int64_t>(count));
  for (int64_t& axis : axes) axis += first;
  return axes;
}

// A sum of products over [batch..., lhs's others..., contracted..., rhs's others...].
Value ExpandDot(const ir::Attributes& at, Value lhs, Value rhs) {
  const Dims lhs_free = ir::AxesBesides(lhs.rank(), Join(at.lhs_batch, at.lhs_contract));
  const Dims rhs_free = ir::AxesBesides(rhs.rank(), Join(at.rhs_batch, at.rhs_contract));
  const Value left = ir::Transpose(lhs, Join(Join(at.lhs_batch, lhs_free), at.lhs_contract));
  const Value right = ir::Transpose(rhs, Join(Join(at.rhs_batch, at.rhs_contract), rhs_free));
  const Shape shape = Join(left.shape(), ir::Pick(rhs.shape(), rhs_free));
  const Dims lhs_only = Range(std::ssize(at.lhs_batch), lhs_free.size());
  const Value spread = ir::Unreduce(left, shape, Range(left.rank(), rhs_free.size()));
  return ir::Sum(spread * ir::Unreduce(right, shape, lhs_only),
                 Range(left.rank() - std::ssize(at.lhs_contract), at.lhs_contract.size()));
}

}  // namespace

std::unique_ptr<ir::Function> ExpandComposites(const ir::Function& function) {
  using Values = std::vector<Value>;
  return ir::Rewrite(function, [](const ir::Instruction& instruction, const Values& in, auto&) {
    if (instruction.op == ir::Op::kDot)
      return Values{ExpandDot(instruction.attributes, in[0], in[1])};
    return IsComposite(instruction.op) ? ir::Expand(instruction, in[0]) : Values();
  });
}

}  // namespace kerf::passes
