#include "passes/simplify.h"

#include <algorithm>
#include <iterator>
#include <tuple>
#include <vector>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/reduction.h"
#include "ir/rewriter.h"
#include "ir/symbols.h"
#include "passes/algebra.h"
#include "passes/common_subexpressions.h"
#include "passes/constants.h"
#include "passes/dead_code.h"
#include "passes/pattern.h"
#include "passes/site.h"
#include "passes/window_rules.h"

namespace kerf::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): the rules are formulas in its words.
using patterns::Match;
using patterns::MatchOp;
using patterns::Pattern;
using Values = std::vector<Value>;

// Rules feed each other, but a round applies them along whole chains: real models take three.
constexpr int kMostRounds = 8;

bool Is(Value value, double number) { return ConstantValue(value) == number; }

Value Arithmetic(const Site& site) {
  if (!IsElementwise(site.op())) return {};
  const bool keeps_type = site.in[0].dtype() == site.instruction.result().dtype();
  const Value simpler =
      site.op() == Op::kConvert && keeps_type ? site.in[0] : SimplerArithmetic(site.op(), site.in);
  return simpler ? BroadcastTo(simpler, site.sizes()) : simpler;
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
    const Sizes shape = tensor == operands.end() ? Sizes() : site.sizes();
    return BroadcastTo(site.With(operands, {}, shape), site.sizes());
  }
  const Instruction* first =
      tensor == operands.end() ? nullptr : tensor->ProducedBy(Op::kBroadcast);
  if (first == nullptr) return {};
  const Sizes small = first->operands[0].sizes();
  for (Value& operand : operands) {
    if (operand.rank() == 0) continue;
    const Instruction* broadcast = operand.ProducedBy(Op::kBroadcast);
    if (!broadcast || broadcast->axes() != first->axes()) return {};
    operand = broadcast->operands[0];
    if (operand.sizes() != small) return {};
  }
  return Broadcast(site.With(operands, {}, small), site.sizes(), first->axes());
}

// A broadcast's operand is no broadcast, and has no axis of size 1. This sees through the reshape
// of `keepdims`.
Value CanonicalBroadcast(const Site& site) {
  if (site.op() != Op::kBroadcast) return {};
  const Value x = site.in[0];
  if (x.sizes() == site.sizes()) return x;
  if (const Instruction* inner = x.ProducedBy(Op::kBroadcast)) {
    return Broadcast(inner->operands[0], site.sizes(), Pick(site.axes(), inner->axes()));
  }
  Dims kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] != 1) kept.push_back(axis);
  }
  if (std::ssize(kept) == x.rank()) return {};
  const Value source = x.ProducedBy(Op::kReshape) ? x.producer()->operands[0] : x;
  return Broadcast(Reshape(source, Pick(x.sizes(), kept)), site.sizes(), Pick(site.axes(), kept));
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
    return BroadcastTo(broadcast->operands[0], site.sizes());
  }
  const Instruction* same = x.ProducedBy(op);
  if (op == Op::kReshape && same) return Reshape(same->operands[0], site.sizes());
  if (op == Op::kTranspose && same) {
    return Transpose(same->operands[0], Pick(same->axes(), site.axes()));
  }
  if (op == Op::kTranspose) return std::ranges::is_sorted(site.axes()) ? x : Value();
  return op != Op::kReverse && x.sizes() == site.sizes() ? x : Value();
}

// slice(concatenate(a, b)) => slice(a), if it takes nothing of b.
Value SliceOfOnePart(const Site& site) {
  const Instruction* joined =
      site.op() == Op::kSlice ? site.in[0].ProducedBy(Op::kConcatenate) : nullptr;
  if (joined == nullptr) return {};
  const int64_t axis = joined->axes()[0];
  Strided from = site.instruction.as<Strided>();
  if (from.strides[axis] != 1) return {};
  for (const Value part : joined->operands) {
    if (from.start[axis].least() < 0) break;
    if ((part.size(axis) - from.start[axis] - site.sizes()[axis]).least() >= 0)
      return part.sizes() == site.sizes() ? part : SliceOfSizes(part, from, site.sizes());
    from.start[axis] = from.start[axis] - part.size(axis);
  }
  return {};
}

// f(keepdims(x)) => keepdims(f(x)), so that a statistic's arithmetic joins the loop that makes it.
Value ComputeBeforeKeepingAxes(const Site& site) {
  if (!IsPointwise(site.op()) || std::ranges::count_if(site.in, &Value::rank) != 1) return {};
  Values operands = site.in;
  Value& x = *std::ranges::find_if(operands, &Value::rank);
  if (!x.ProducedBy(Op::kReshape)) return {};
  x = x.producer()->operands[0];
  Value statistic = x;
  while (statistic.producer() != nullptr && IsPointwise(statistic.producer()->op))
    statistic = statistic.producer()->operands[0];
  if (statistic.producer() == nullptr || !IsReduction(statistic.producer()->op) || x.rank() == 0)
    return {};
  return Reshape(site.With(operands, {}, x.sizes()), site.sizes());
}

// The halves of x, swapped and perhaps negated, as in a rotary embedding. A concatenation is a
// copy, but this joins the loop that reads it:
//
//   concatenate(-x[h:], x[:h]) => select(i < h, -pad(x[h:]), pad(x[:h]))
Value SwappedHalves(const Site& site) {
  if (site.op() != Op::kConcatenate || site.in.size() != 2) return {};
  const auto unwrapped = [](Value x, Op op) {
    return x.ProducedBy(op) ? x.producer()->operands[0] : x;
  };
  const Value first = unwrapped(site.in[0], Op::kReshape),
              second = unwrapped(site.in[1], Op::kReshape);
  const Instruction *a = unwrapped(first, Op::kNeg).ProducedBy(Op::kSlice),
                    *b = unwrapped(second, Op::kNeg).ProducedBy(Op::kSlice);
  if (!a || !b || a->operands[0] != b->operands[0] || first.type() != second.type()) return {};
  const Value x = a->operands[0];
  const int64_t last = x.rank() - 1, half = first.shape()[last];
  const Sizes part = site.in[0].sizes();
  if (half == kNone || x.type() != first.type().WithSize(last, 2 * half) ||
      ProductOf({part.begin() + site.axes()[0], part.end()}) != half) {
    return {};
  }
  const auto placed = [&](Value signed_part, const Instruction& slice, bool comes_first) {
    const Dims none(x.rank()), gap = Join(Dims(last), {half});
    const Value padded =
        Pad(slice.result(), comes_first ? none : gap, comes_first ? gap : none, ScalarLike(x, 0));
    return signed_part == slice.result() ? padded : -padded;
  };
  const Value place = Iota(x.function(), Type::Of(DType::kInt32, x.sizes()), {last});
  const Value is_first = Less(place, ScalarLike(place, static_cast<double>(half)));
  const Value front = placed(first, *a, true), back = placed(second, *b, false);
  return Reshape(Select(is_first, front, back), site.sizes());
}

// check(x, true) => x
Value SettledCheck(const Site& site) {
  if (site.op() != Op::kCheck) return {};
  const Instruction* known = site.in[1].ProducedBy(Op::kConstant);
  const bool holds =
      Is(site.in[1], 1) ||
      (known && std::ranges::all_of(known->as<Literal>().value.values<bool>(), std::identity()));
  return holds ? site.in[0] : Value();
}

// if(true, a, b) => a
Values SettledBranch(const Site& site, Function& function) {
  if (site.op() != Op::kIf || !ConstantValue(site.in[0])) return {};
  return Inline(*site.instruction.regions[Is(site.in[0], 0) ? 1 : 0], function, site.in);
}

// The gradients of neighbouring slices: pad(a, 0) + pad(b, 0) => pad(concatenate(a, b), 0).
Value AdjacentPads(const Site& site) {
  using patterns::first, patterns::second, patterns::x, patterns::y;
  static const Pattern sum = Pad(x, 0).As(first) + Pad(y, 0).As(second);
  const Match m = MatchOp(sum, site.op(), site.in);
  if (!m) return {};
  const Instruction *earlier = m[first].producer(), *later = m[second].producer();
  if (BoundsOf(later->as<Padding>().low) < BoundsOf(earlier->as<Padding>().low))
    std::swap(earlier, later);
  const Sizes& low = earlier->as<Padding>().low;
  const int64_t axis = std::ranges::mismatch(low, later->as<Padding>().low).in1 - low.begin();
  if (axis == std::ssize(low)) return {};
  Sizes next_low = low, high = earlier->as<Padding>().high;
  next_low[axis] = next_low[axis] + earlier->operands[0].size(axis);
  high[axis] = high[axis] - later->operands[0].size(axis);
  if (later->as<Padding>().low != next_low || later->as<Padding>().high != high) return {};

  Values parts;
  for (const Value part : {earlier->operands[0], later->operands[0]}) {
    const Instruction* joined = part.ProducedBy(Op::kConcatenate);
    parts = Join(parts, joined && joined->axes()[0] == axis ? joined->operands : Values{part});
  }
  return Pad(Concatenate(parts, axis), low, high, earlier->operands[1]);
}

// Removing empty tensors here spares every kernel the case.
Values WithoutEmptyTensors(const Site& site, Function& function) {
  const Values& results = site.instruction.results;
  if (site.op() == Op::kConstant || site.op() == Op::kHostCall) return {};
  if (std::ranges::all_of(results, ir::IsEmpty) ||
      (site.op() == Op::kScan && LengthOf(site.instruction) == 0)) {
    Values known(site.in.begin(), site.in.begin() + CarryCount(site.instruction));
    for (size_t i = known.size(); i < results.size(); ++i) {
      for (const Dim& size : results[i].sizes()) NumberFor(site.instruction, size);
      known.push_back(Constant(function, Array::Zeros(results[i].shape(), results[i].dtype())));
    }
    return known;
  }
  if (!site.instruction.regions.empty()) return {};
  if (std::ranges::none_of(site.in, ir::IsEmpty)) return {};
  if (IsComposite(site.op())) return Expand(site.instruction, site.in);
  if (site.op() == Op::kPad) return {BroadcastTo(site.in[1], site.sizes())};
  if (Has(site.op(), kUpdatesFirstOperand)) return {site.in[0]};
  if (site.op() == Op::kConcatenate) {
    Values parts = site.in;
    std::erase_if(parts, ir::IsEmpty);
    return {Concatenate(parts, site.axes()[0])};
  }
  // All that is left reduces, or sums products, over nothing.
  const Op reduction = IsReduction(site.op()) ? site.op() : Op::kReduceSum;
  const Array identity = ReductionIdentity(reduction, results[0].dtype());
  return {BroadcastTo(Constant(function, identity), site.sizes())};
}

std::unique_ptr<Function> ApplyRules(const Function& function, bool& changed) {
  const Uses uses(function);
  return Rewrite(function, [&](const Instruction& instruction, const Values& in, Function& target) {
    const Site site = {instruction, in, uses};
    Values results = WithoutEmptyTensors(site, target);
    if (results.empty()) results = PoolFirst(site);
    if (results.empty()) results = SettledBranch(site, target);
    for (const auto rule : {Arithmetic, ComputeBeforeBroadcasting, CanonicalBroadcast, Movement,
                            ComputeBeforeKeepingAxes, SliceOfOnePart, SwappedHalves, SettledCheck,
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
