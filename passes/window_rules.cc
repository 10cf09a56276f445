#include "passes/window_rules.h"

#include <algorithm>

#include "ir/builder.h"
#include "passes/pattern.h"

namespace kerf::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): the rules are formulas in its words.
using patterns::Match;
using patterns::MatchOp;
using patterns::MatchValue;
using patterns::Pattern;
using Values = std::vector<Value>;

bool AllEqual(const Extents& dims, const Dim& value) {
  return std::ranges::count(dims, value) == std::ssize(dims);
}

// Adds padding of the whole image to a window's, if it is spatial and leaves the window something
// real to see everywhere.
bool AddPadding(Window& at, const Dims& window, const Sizes& low, const Sizes& high) {
  if (!AllEqual({low.front(), low.back(), high.front(), high.back()}, 0)) return false;
  for (size_t axis = 0; axis < at.low.size(); ++axis) {
    at.low[axis] = at.low[axis] + low[axis + 1];
    at.high[axis] = at.high[axis] + high[axis + 1];
    const int64_t reach = (window[axis] - 1) * at.dilation(axis);
    if (std::max(at.low[axis].most(), at.high[axis].most()) > reach) return false;
  }
  return true;
}

bool MayBeOnlyPadding(Value x, const Sizes& low, const Sizes& high) {
  return std::ranges::any_of(AxesBesides(x.rank()), [&](int64_t axis) {
    return x.size(axis).least() < 1 && low[axis] + high[axis] != 0;
  });
}

}  // namespace

Value PaddingIntoWindow(const Site& site) {
  const Op op = site.op();
  if (op != Op::kConv && op != Op::kConvKernelGrad && op != Op::kMaxPool) return {};
  const Match m = MatchValue(Pad(patterns::x, 0), site.in[0]);
  if (!m) return {};
  const auto& [low, high] = site.in[0].producer()->as<Padding>();
  Values operands = site.in;
  operands[0] = m[patterns::x];
  if (op == Op::kMaxPool &&
      (!operands[0].ProducedBy(Op::kRelu) || site.uses.any(site.instruction.results[1]) ||
       MayBeOnlyPadding(operands[0], low, high))) {
    return {};
  }
  Window at = site.instruction.as<Window>();
  const Dims window = op == Op::kMaxPool ? at.size
                      : op == Op::kConv  ? site.in[1].shape()
                                         : site.instruction.result().shape();
  if (!AddPadding(at, window, low, high)) return {};
  return site.With(operands, at, site.sizes());
}

Value SliceIntoWindow(const Site& site) {
  if (site.op() != Op::kSlice) return {};
  const auto& [start, strides] = site.instruction.as<Strided>();
  const Instruction* conv = site.in[0].ProducedBy(Op::kConvInputGrad);
  if (!conv || !AllEqual(strides, 1) || !site.uses.only(site.instruction.operands[0])) return {};
  Sizes high = conv->result().sizes();
  for (size_t axis = 0; axis < high.size(); ++axis)
    high[axis] = high[axis] - start[axis] - site.sizes()[axis];
  Window window = conv->as<Window>();
  if (!AddPadding(window, conv->operands[1].shape(), start, high)) return {};
  return ConvInputGrad(conv->operands[0], conv->operands[1], window, site.sizes());
}

Value BeforeUnpooling(const Site& site) {
  if (site.op() == Op::kReduceSum) {
    const Instruction* unpool = site.in[0].ProducedBy(Op::kMaxPoolGrad);
    const Dims spatial = AxesBesides(site.in[0].rank(), {0, site.in[0].rank() - 1});
    if (!unpool || !std::ranges::includes(site.axes(), spatial)) return {};
    return Sum(unpool->operands[0], site.axes());
  }
  using patterns::x, patterns::y, patterns::z;
  static const Pattern gradient =
      Select(Less(0, x), {Op::kMaxPoolGrad, {y, Pattern(Op::kMaxPool, {x}).As(z)}}, 0);
  const Match m = MatchOp(gradient, site.op(), site.in);
  if (!m || !site.uses.only(site.instruction.operands[1])) return {};
  const Value dy = m[y], taps = m[z], pooled = taps.producer()->result();
  const Instruction& unpool = *site.in[1].producer();
  if (unpool.as<Window>() != taps.producer()->as<Window>()) return {};
  const Value passed = Select(Less(ScalarLike(pooled, 0), pooled), dy, ScalarLike(dy, 0));
  return Clone(unpool, dy.function(), {passed, taps})[0];
}

Values PoolFirst(const Site& site) {
  if (site.op() != Op::kMaxPool || site.uses.any(site.instruction.results[1]) ||
      !site.uses.only(site.instruction.operands[0]) || site.in[0].producer() == nullptr) {
    return {};
  }
  const Instruction& before = *site.in[0].producer();
  const Instruction* bias =
      before.op == Op::kAdd ? before.operands[1].ProducedBy(Op::kBroadcast) : nullptr;
  const bool adds_bias = bias && IsFloat(site.in[0].dtype()) &&
                         bias->axes() == Dims{site.in[0].rank() - 1} &&
                         before.operands[0].rank() > 0;
  if (before.op != Op::kRelu && !adds_bias) return {};
  Function& function = site.in[0].function();
  Values pooled = Clone(site.instruction, function, {before.operands[0]});
  function.set_scope(before.scope);
  pooled[0] = adds_bias ? pooled[0] + bias->operands[0] : Apply(Op::kRelu, {pooled[0]});
  return pooled;
}

}  // namespace kerf::passes
