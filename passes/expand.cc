#include "passes/expand.h"

#include <vector>

#include "ir/builder.h"
#include "ir/rewriter.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Join;
using ir::Value;

// A sum of products over [batch..., lhs's others..., contracted..., rhs's others...].
Value ExpandDot(const ir::DotAxes& at, Value lhs, Value rhs) {
  const Dims lhs_free = ir::AxesBesides(lhs.rank(), Join(at.lhs_batch, at.lhs_contract));
  const Dims rhs_free = ir::AxesBesides(rhs.rank(), Join(at.rhs_batch, at.rhs_contract));
  const Value left = ir::Transpose(lhs, Join(Join(at.lhs_batch, lhs_free), at.lhs_contract));
  const Value right = ir::Transpose(rhs, Join(Join(at.rhs_batch, at.rhs_contract), rhs_free));
  const ir::Sizes shape = Join(left.sizes(), ir::Pick(rhs.sizes(), rhs_free));
  const int64_t first_summed = left.rank() - std::ssize(at.lhs_contract);
  const Dims lhs_only = ir::AxesBetween(std::ssize(at.lhs_batch), first_summed);
  const Value spread = ir::Unreduce(left, shape, ir::AxesBetween(left.rank(), std::ssize(shape)));
  return ir::Sum(spread * ir::Unreduce(right, shape, lhs_only),
                 ir::AxesBetween(first_summed, left.rank()));
}

}  // namespace

std::unique_ptr<ir::Function> ExpandComposites(const ir::Function& function) {
  using Values = std::vector<Value>;
  return ir::Rewrite(function, [](const ir::Instruction& instruction, const Values& in, auto&) {
    if (instruction.op == ir::Op::kDot) {
      const DType dtype = instruction.result().dtype();
      return Values{
          ExpandDot(instruction.as<ir::DotAxes>(), Convert(in[0], dtype), Convert(in[1], dtype))};
    }
    return IsComposite(instruction.op) ? ir::Expand(instruction, in) : Values();
  });
}

}  // namespace kerf::passes
