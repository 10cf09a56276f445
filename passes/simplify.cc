#include "passes/simplify.h"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <vector>

#include "ir/builder.h"
#include "ir/reduction.h"
#include "ir/rewriter.h"
#include "passes/common_subexpressions.h"
#include "passes/constants.h"
#include "passes/dead_code.h"

namespace kerf::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): the rules are formulas in its words.
using Values = std::vector<Value>;

// Rules feed each other, but a round applies them along whole chains: real models take three.
constexpr int kMostRounds = 8;

// An instruction of the source, with its operands in the function being built. A rule returns a
// simpler value of the same type, or null.
struct Site {
  const Instruction& instruction;
  const Values& in;
  const Uses& uses;

  Op op() const { return instruction.op; }
  const Attributes& at() const { return instruction.attributes; }
  const Shape& shape() const { return instruction.result().shape(); }
  Value With(Values operands, const Attributes& attributes, const Shape& shape) const {
    const Type type = {instruction.result().dtype(), shape};
    return in[0].function().Append(op(), std::move(operands), attributes, {type}).result();
  }
};

bool Is(Value value, double number) { return ConstantValue(value) == number; }
bool AllEqual(const Dims& dims, int64_t value) {
  return std::ranges::count(dims, value) == std::ssize(dims);
}

// select(x == y, x, max(x, y)), which differs from max(x, y) only in its gradient; or min.
bool BreaksTie(const Instruction& select) {
  const Instruction* tie = select.operands[0].ProducedBy(Op::kEqual);
  const Instruction* extreme = select.operands[2].ProducedBy(Op::kMax);
  if (extreme == nullptr) extreme = select.operands[2].ProducedBy(Op::kMin);
  return tie != nullptr && extreme != nullptr && tie->operands == extreme->operands &&
         select.operands[1] == tie->operands[0];
}

Value Arithmetic(const Site& site) {
  if (!IsElementwise(site.op())) return {};
  const Value x = site.in.front();
  const Value y = site.in.back();
  const auto is = [&](Op op) { return site.op() == op; };
  const Value simpler = [&]() -> Value {
    if ((is(Op::kAdd) || is(Op::kSub)) && Is(y, 0)) return x;
    if ((is(Op::kMul) || is(Op::kDiv) || is(Op::kPow)) && Is(y, 1)) return x;
    if ((is(Op::kAdd) && Is(x, 0)) || (is(Op::kMul) && Is(x, 1))) return y;
    if (is(Op::kPow) && Is(y, 2)) return x * x;
    if (is(Op::kPow) && Is(y, 3)) return x * x * x;
    if (is(Op::kMax) && Is(y, 0) && IsFloat(x.dtype())) return Apply(Op::kRelu, {x});
    if (is(Op::kNeg) && x.ProducedBy(Op::kNeg)) return x.producer()->operands[0];
    if (is(Op::kRelu) && x.ProducedBy(Op::kRelu)) return x;
    if (is(Op::kSelect) && ConstantValue(x)) return Is(x, 0) ? y : site.in[1];
    if (is(Op::kSelect) && BreaksTie(site.instruction)) return y;
    if (is(Op::kConvert) && x.dtype() == site.instruction.result().dtype()) return x;
    return {};
  }();
  return simpler ? BroadcastTo(simpler, site.shape()) : simpler;
}

// f(broadcast(x), broadcast(y)) => broadcast(f(x, y)), and a broadcast scalar is just a scalar.
Value ComputeBeforeBroadcasting(const Site& site) {
  if (!IsPointwise(site.op())) return {};
  Values operands = site.in;
  for (Value& operand : operands) {
    const Instruction* broadcast = operand.ProducedBy(Op::kBroadcast);
    if (broadcast && broadcast->operands[0].rank() == 0) operand = broadcast->operands[0];
  }
  const auto tensor = std::ranges::find_if(operands, [](Value x) { return x.rank() > 0; });
  if (operands != site.in) {
    const Shape shape = tensor == operands.end() ? Shape() : site.shape();
    return BroadcastTo(site.With(operands, {}, shape), site.shape());
  }
  const Instruction* first =
      tensor == operands.end() ? nullptr : tensor->ProducedBy(Op::kBroadcast);
  if (first == nullptr) return {};
  const Shape& small = first->operands[0].shape();
  for (Value& operand : operands) {
    if (operand.rank() == 0) continue;
    const Instruction* broadcast = operand.ProducedBy(Op::kBroadcast);
    if (!broadcast || broadcast->attributes.axes != first->attributes.axes) return {};
    operand = broadcast->operands[0];
    if (operand.shape() != small) return {};
  }
  return Broadcast(site.With(operands, {}, small), site.shape(), first->attributes.axes);
}

// A broadcast's operand is no broadcast, and has no axis of size 1. This sees through the reshape
// of `keepdims`.
Value CanonicalBroadcast(const Site& site) {
  if (site.op() != Op::kBroadcast) return {};
  const Value x = site.in[0];
  if (x.shape() == site.shape()) return x;
  if (const Instruction* inner = x.ProducedBy(Op::kBroadcast)) {
    return Broadcast(inner->operands[0], site.shape(),
                     Pick(site.at().axes, inner->attributes.axes));
  }
  Dims kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != 1) kept.push_back(axis);
  }
  if (std::ssize(kept) == x.rank()) return {};
  const Value source = x.ProducedBy(Op::kReshape) ? x.producer()->operands[0] : x;
  return Broadcast(Reshape(source, Pick(x.shape(), kept)), site.shape(),
                   Pick(site.at().axes, kept));
}

Value Movement(const Site& site) {
  const Op op = site.op();
  if (op == Op::kCopy) return site.in[0];
  const bool selects =
      op == Op::kReshape || op == Op::kSlice || op == Op::kTranspose || op == Op::kReverse;
  if (!selects && op != Op::kPad && op != Op::kConcatenate) return {};
  const Value x = site.in[0];
  const Instruction* broadcast = x.ProducedBy(Op::kBroadcast);
  if (selects && broadcast && broadcast->operands[0].rank() == 0) {
    return BroadcastTo(broadcast->operands[0], site.shape());
  }
  const Instruction* same = x.ProducedBy(op);
  if (op == Op::kReshape && same) return Reshape(same->operands[0], site.shape());
  if (op == Op::kTranspose && same) {
    return Transpose(same->operands[0], Pick(same->attributes.axes, site.at().axes));
  }
  if (op == Op::kTranspose) return std::ranges::is_sorted(site.at().axes) ? x : Value();
  return op != Op::kReverse && x.shape() == site.shape() ? x : Value();
}

// check(x, true) => x
Value SettledCheck(const Site& site) {
  if (site.op() != Op::kCheck) return {};
  const Instruction* known = site.in[1].ProducedBy(Op::kConstant);
  const bool holds =
      Is(site.in[1], 1) ||
      (known && std::ranges::all_of(known->attributes.value->values<bool>(), std::identity()));
  return holds ? site.in[0] : Value();
}

// The gradients of neighbouring slices: pad(a, 0) + pad(b, 0) => pad(concatenate(a, b), 0).
Value AdjacentPads(const Site& site) {
  if (site.op() != Op::kAdd) return {};
  const Instruction* first = site.in[0].ProducedBy(Op::kPad);
  const Instruction* second = site.in[1].ProducedBy(Op::kPad);
  if (!first || !second || !Is(first->operands[1], 0) || !Is(second->operands[1], 0)) return {};
  if (second->attributes.low < first->attributes.low) std::swap(first, second);
  const Dims& low = first->attributes.low;
  const int64_t axis = std::ranges::mismatch(low, second->attributes.low).in1 - low.begin();
  if (axis == std::ssize(low)) return {};
  Dims next_low = low, high = first->attributes.high;
  next_low[axis] += first->operands[0].shape()[axis];
  high[axis] -= second->operands[0].shape()[axis];
  if (second->attributes.low != next_low || second->attributes.high != high) return {};
  Values parts;
  for (const Value part : {first->operands[0], second->operands[0]}) {
    const Instruction* joined = part.ProducedBy(Op::kConcatenate);
    const bool is_joined = joined && joined->attributes.axes[0] == axis;
    std::ranges::copy(is_joined ? joined->operands : Values{part}, std::back_inserter(parts));
  }
  return Pad(Concatenate(parts, axis), low, high, first->operands[1]);
}

// Adds padding of the whole image to a window's, if it is spatial and leaves the window something
// real to see everywhere.
bool AddPadding(Attributes& at, const Dims& window, const Dims& low, const Dims& high) {
  if (!AllEqual({low.front(), low.back(), high.front(), high.back()}, 0)) return false;
  for (size_t axis = 0; axis < at.low.size(); ++axis) {
    at.low[axis] += low[axis + 1];
    at.high[axis] += high[axis + 1];
    const int64_t reach = (window[axis] - 1) * (at.dilations.empty() ? 1 : at.dilations[axis]);
    if (std::max(at.low[axis], at.high[axis]) > reach) return false;
  }
  return true;
}

// conv(pad(x, 0)) => conv(x) with more padding. After a ReLU a zero never beats the elements beside
// it, so the same holds for a maximum, as long as nobody asks which tap won.
Value PaddingIntoWindow(const Site& site) {
  const Op op = site.op();
  if (op != Op::kConv && op != Op::kConvKernelGrad && op != Op::kMaxPool) return {};
  const Instruction* pad = site.in[0].ProducedBy(Op::kPad);
  if (!pad || !Is(pad->operands[1], 0)) return {};
  Values operands = site.in;
  operands[0] = pad->operands[0];
  if (op == Op::kMaxPool &&
      (!operands[0].ProducedBy(Op::kRelu) || site.uses.any(site.instruction.results[1]))) {
    return {};
  }
  Attributes at = site.at();
  const Dims window = op == Op::kMaxPool ? at.window
                      : op == Op::kConv  ? site.in[1].shape()
                                         : site.shape();
  if (!AddPadding(at, window, pad->attributes.low, pad->attributes.high)) return {};
  return site.With(operands, at, site.shape());
}

// The transpose of the rule above: slice(conv_input_grad(dy)) => conv_input_grad(dy).
Value SliceIntoWindow(const Site& site) {
  if (site.op() != Op::kSlice || !AllEqual(site.at().strides, 1)) return {};
  const Instruction* conv = site.in[0].ProducedBy(Op::kConvInputGrad);
  if (!conv || !site.uses.only(site.instruction.operands[0])) return {};
  Dims high = conv->result().shape();
  std::ranges::transform(high, site.at().limit, high.begin(), std::minus());
  Attributes at = conv->attributes;
  if (!AddPadding(at, conv->operands[1].shape(), site.at().start, high)) return {};
  return ConvInputGrad(conv->operands[0], conv->operands[1],
                       {at.strides, at.dilations, at.low, at.high}, site.shape());
}

// A ReLU's gradient passes where the maximum that was taken of it is positive, so it is applied to
// the pooled gradient, which is the smaller by a window:
//
//   select(0 < y, max_pool_grad(dy, taps), 0) => max_pool_grad(select(0 < max_pool(y), dy, 0),
//   taps)
//
// A sum over the image, as for a bias, has the same terms on either side of max_pool_grad too.
Value BeforeUnpooling(const Site& site) {
  if (site.op() == Op::kReduceSum) {
    const Instruction* unpool = site.in[0].ProducedBy(Op::kMaxPoolGrad);
    const Dims spatial = AxesBesides(site.in[0].rank(), {0, site.in[0].rank() - 1});
    if (!unpool || !std::ranges::includes(site.at().axes, spatial)) return {};
    return Sum(unpool->operands[0], site.at().axes);
  }
  if (site.op() != Op::kSelect || !Is(site.in[2], 0)) return {};
  const Instruction* test = site.in[0].ProducedBy(Op::kLess);
  const Instruction* unpool = site.in[1].ProducedBy(Op::kMaxPoolGrad);
  if (!test || !unpool || !Is(test->operands[0], 0) ||
      !site.uses.only(site.instruction.operands[1]))
    return {};
  const Value dy = unpool->operands[0];
  const Value taps = unpool->operands[1];
  const Instruction* pool = taps.ProducedBy(Op::kMaxPool);
  const auto window = [](const Attributes& at) { return std::tie(at.window, at.strides, at.low); };
  if (!pool || pool->operands[0] != test->operands[1] ||
      window(pool->attributes) != window(unpool->attributes))
    return {};
  const Value passed =
      Select(Less(ScalarLike(pool->result(), 0), pool->result()), dy, ScalarLike(dy, 0));
  return Clone(*unpool, dy.function(), {passed, taps})[0];
}

// What keeps the order of a window's elements is applied to its maximum alone, as long as nobody
// asks which tap won:
//
//   max_pool(relu(x)) => relu(max_pool(x)), and max_pool(x + bias) => max_pool(x) + bias
Values PoolFirst(const Site& site) {
  if (site.op() != Op::kMaxPool || site.uses.any(site.instruction.results[1]) ||
      !site.uses.only(site.instruction.operands[0]) || site.in[0].producer() == nullptr) {
    return {};
  }
  const Instruction& before = *site.in[0].producer();
  const Instruction* bias =
      before.op == Op::kAdd ? before.operands[1].ProducedBy(Op::kBroadcast) : nullptr;
  const bool adds_bias =
      bias && bias->attributes.axes == Dims{site.in[0].rank() - 1} && before.operands[0].rank() > 0;
  if (before.op != Op::kRelu && !adds_bias) return {};
  Function& function = site.in[0].function();
  Values pooled = Clone(site.instruction, function, {before.operands[0]});
  function.set_scope(before.scope);
  pooled[0] = adds_bias ? pooled[0] + bias->operands[0] : Apply(Op::kRelu, {pooled[0]});
  return pooled;
}

// Removing empty tensors here spares every kernel the case.
Values WithoutEmptyTensors(const Site& site, Function& function) {
  const Values& results = site.instruction.results;
  if (site.op() == Op::kConstant || site.op() == Op::kHostCall) return {};
  if (std::ranges::all_of(results, ir::IsEmpty) ||
      (site.op() == Op::kScan && site.at().length == 0)) {
    Values known(site.in.begin(), site.in.begin() + site.at().carries);
    for (size_t i = known.size(); i < results.size(); ++i) {
      known.push_back(Constant(function, Array::Zeros(results[i].shape(), results[i].dtype())));
    }
    return known;
  }
  if (site.instruction.body) return {};
  if (std::ranges::none_of(site.in, ir::IsEmpty)) return {};
  if (IsComposite(site.op())) return Expand(site.instruction, site.in[0]);
  if (site.op() == Op::kPad) return {BroadcastTo(site.in[1], site.shape())};
  if (site.op() == Op::kConcatenate) {
    Values parts = site.in;
    std::erase_if(parts, ir::IsEmpty);
    return {Concatenate(parts, site.at().axes[0])};
  }
  // All that is left reduces, or sums products, over nothing.
  const Op reduction = IsReduction(site.op()) ? site.op() : Op::kReduceSum;
  const Array identity = ReductionIdentity(reduction, results[0].dtype());
  return {BroadcastTo(Constant(function, identity), site.shape())};
}

std::unique_ptr<Function> ApplyRules(const Function& function, bool& changed) {
  const Uses uses(function);
  return Rewrite(function, [&](const Instruction& instruction, const Values& in, Function& target) {
    const Site site = {instruction, in, uses};
    Values results = WithoutEmptyTensors(site, target);
    if (results.empty()) results = PoolFirst(site);
    for (const auto rule :
         {Arithmetic, ComputeBeforeBroadcasting, CanonicalBroadcast, Movement, SettledCheck,
          AdjacentPads, PaddingIntoWindow, SliceIntoWindow, BeforeUnpooling}) {
      if (!results.empty()) break;
      if (const Value simpler = rule(site)) {
        results = instruction.results.size() == 1 ? Values{simpler} : simpler.producer()->results;
      }
    }
    changed |= !results.empty();
    return results;
  });
}

}  // namespace

std::unique_ptr<Function> Simplify(const Function& function) {
  std::unique_ptr<Function> current = RemoveDeadCode(function);
  bool changed = true;
  for (int round = 0; changed && round < kMostRounds; ++round) {
    changed = false;
    current = ApplyRules(*FoldConstants(*current), changed);
    current = RemoveDeadCode(*MergeCommonSubexpressions(*current));
  }
  return current;
}

}  // namespace kerf::passes
