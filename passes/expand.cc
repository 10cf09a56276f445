#include "passes/expand.h"

#include <algorithm>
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

// Batch normalization's statistics in one pass over x, less the mean of an eighth of it. That lies
// within three deviations of the whole mean, so little of the mean square cancels. Null if x is
// small, or if a row of it stays in the cache from one pass to the next.
std::vector<Value> NormalizeInOnePass(const ir::Normalization& at, Value x) {
  constexpr int64_t kParts = 8, kFewestElements = 1 << 17;
  const auto length = [&](int64_t axis) { return x.shape()[axis]; };
  if (at.axes.empty() || at.axes.back() == x.rank() - 1 || x.type().size() < kFewestElements)
    return {};
  const int64_t axis = std::ranges::max(at.axes, {}, length);
  if (length(axis) < kParts / 2) return {};
  const Value shift = Mean(SliceAxis(x, axis, 0, ir::CeilDivide(length(axis), kParts)), at.axes);
  const Value shifted = x - Unreduce(shift, x.sizes(), at.axes);
  const Value rest = Mean(shifted, at.axes), mean = shift + rest;
  const Value variance = Apply(ir::Op::kRelu, {Mean(shifted * shifted, at.axes) - rest * rest});
  return {(x - Unreduce(mean, x.sizes(), at.axes)) *
              Unreduce(Rsqrt(variance + at.epsilon), x.sizes(), at.axes),
          mean, variance};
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
    if (instruction.op == ir::Op::kNormalize) {
      if (Values results = NormalizeInOnePass(instruction.as<ir::Normalization>(), in[0]);
          !results.empty())
        return results;
    }
    return IsComposite(instruction.op) ? ir::Expand(instruction, in) : Values();
  });
}

}  // namespace kerf::passes
