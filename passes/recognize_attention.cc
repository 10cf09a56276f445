#include "passes/recognize_attention.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/attention.h"
#include "ir/builder.h"
#include "ir/rewriter.h"
#include "passes/dead_code.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;
using Values = std::vector<Value>;

// A score that is set to no more than this hides its key.
constexpr double kHidingScore = -1e9;

// What an axis runs over. An attention may lack the first two.
enum Role : int64_t { kSample, kHead, kQuery, kKey, kDepth };

struct Labelled {
  Value value;
  Dims roles;  // Of its axes.
};

int64_t AxisOf(const Dims& roles, int64_t role) {
  return std::ranges::find(roles, role) - roles.begin();
}

// With its axes in that order, and one of size 1 for each role that it lacks.
Value Arranged(Value x, const Dims& roles, const Dims& order) {
  Dims permutation;
  ir::Sizes sizes;
  for (const int64_t role : order) {
    if (ir::Contains(roles, role)) permutation.push_back(AxisOf(roles, role));
    sizes.push_back(ir::Contains(roles, role) ? x.size(permutation.back()) : 1);
  }
  return Reshape(Transpose(x, permutation), sizes);
}

// The roles of a transposition's operand.
Dims Before(const Instruction& transpose, const Dims& roles) {
  Dims before(roles.size());
  for (size_t axis = 0; axis < roles.size(); ++axis) before[transpose.axes()[axis]] = roles[axis];
  return before;
}

bool AreSameMask(Value x, Value y) {
  const Instruction *a = x.ProducedBy(Op::kBroadcast), *b = y.ProducedBy(Op::kBroadcast);
  return x == y ||
         (a && b && a->axes() == b->axes() && AreSameMask(a->operands[0], b->operands[0]));
}

// Walks from the product with the values back to that of the queries and the keys.
class Spelling {
 public:
  Spelling(const Instruction& mixing, const ir::Uses& uses, size_t weights) : uses_(uses) {
    is_found_ = TakeValues(mixing, weights) && TakeSoftmax() && TakeQueriesAndKeys();
  }

  explicit operator bool() const { return is_found_; }

  Value Append(const ir::Rewriter& mapped) const {
    const auto with_steps = [&](const Labelled& x, Role steps) {
      return Arranged(mapped[x.value], x.roles, {kSample, steps, kHead, kDepth});
    };
    const auto over_scores = [&](const Labelled& x) {
      return Arranged(mapped[x.value], x.value.rank() == 0 ? Dims() : x.roles,
                      {kSample, kHead, kQuery, kKey});
    };
    ir::AttentionInputs in = {with_steps(query_, kQuery), with_steps(key_, kKey),
                              with_steps(value_, kKey)};
    in.position = Scalar(in.query.function(), 0, DType::kInt32);
    for (const Labelled& mask : masks_) in.modifiers.push_back(over_scores(mask));
    for (const auto& [bias, scale] : biases_)
      in.modifiers.push_back(scale == 1 ? over_scores(bias) : over_scores(bias) * scale);
    const Value mixed = Attention(in, how_);
    Dims kept = {kSample, kQuery, kHead, kDepth};
    ir::Sizes sizes;
    for (int64_t axis = 0; axis < 4; ++axis) {
      if (ir::Contains(result_roles_, kept[axis])) sizes.push_back(mixed.size(axis));
    }
    std::erase_if(kept, [&](int64_t role) { return !ir::Contains(result_roles_, role); });
    return Arranged(Reshape(mixed, sizes), kept, result_roles_);
  }

 private:
  // Null if anything else needs the scores.
  const Instruction* Producer() {
    while (uses_.only(scores_.value) != nullptr && scores_.value.producer() != nullptr) {
      const Instruction& op = *scores_.value.producer();
      const bool is_same = (op.op == Op::kReshape || op.op == Op::kConvert) &&
                           op.operands[0].type() == op.result().type();
      if (op.op != Op::kTranspose && !is_same) return &op;
      scores_ = {op.operands[0], is_same ? scores_.roles : Before(op, scores_.roles)};
    }
    return nullptr;
  }
  const Instruction* MadeBy(Op op) {
    const Instruction* made = Producer();
    return made != nullptr && made->op == op ? made : nullptr;
  }

  bool TakeValues(const Instruction& dot, size_t weights) {
    const auto& axes = dot.as<ir::DotAxes>();
    const Dims batch[] = {axes.lhs_batch, axes.rhs_batch},
               summed[] = {axes.lhs_contract, axes.rhs_contract};
    const size_t count = batch[0].size();
    const DType dtype = dot.result().dtype();
    if (count > 2 || summed[0].size() != 1 || !IsFloat(dtype) || IsNarrowFloat(dtype)) return false;
    // A single batch axis is taken for the samples, whose number may be free.
    for (size_t i = 0; i < count; ++i) result_roles_.push_back(i == 0 ? kSample : kHead);
    for (const size_t side : {0, 1}) {
      const Value x = dot.operands[side];
      if (x.rank() != static_cast<int>(count) + 2 || x.dtype() != dtype || x.type().size() <= 0)
        return false;
      result_roles_.push_back(side == weights ? kQuery : kDepth);
      Dims roles(x.rank(), result_roles_.back());
      for (size_t i = 0; i < count; ++i) roles[batch[side][i]] = result_roles_[i];
      roles[summed[side][0]] = kKey;
      (side == weights ? scores_ : value_) = {x, roles};
    }
    return HasFixedWidth(value_);
  }

  // select(isnan(softmax), 0, softmax), which is how PyTorch gives zeros to a query that sees no
  // key.
  const Instruction* SoftmaxWithoutNan(const Instruction& select) const {
    const Value weights = select.operands[2];
    const Instruction* test = select.operands[0].ProducedBy(Op::kNotEqual);
    const bool matches = test != nullptr && test->operands == Values{weights, weights} &&
                         ConstantValue(select.operands[1]) == 0 &&
                         uses_.only(test->result()) != nullptr && uses_.of(weights).size() == 2 &&
                         !uses_.escapes(weights);
    return matches ? weights.ProducedBy(Op::kSoftmax) : nullptr;
  }

  bool TakeSoftmax() {
    Labelled zeroing;
    const Instruction* last = MadeBy(Op::kSelect);
    const Instruction* softmax = last != nullptr ? SoftmaxWithoutNan(*last) : nullptr;
    if (last != nullptr && softmax == nullptr) {
      if (ConstantValue(last->operands[2]) != 0) return false;
      zeroing = {last->operands[0], scores_.roles};
      scores_.value = last->operands[1];
    }
    if (softmax == nullptr) softmax = MadeBy(Op::kSoftmax);
    if (softmax == nullptr || softmax->axes() != Dims{AxisOf(scores_.roles, kKey)}) return false;
    scores_.value = softmax->operands[0];
    const Instruction* select = MadeBy(Op::kSelect);
    if (select == nullptr) return !zeroing.value;
    const double fill = ConstantValue(select->operands[2]).value_or(0);
    masks_.push_back({select->operands[0], scores_.roles});
    scores_.value = select->operands[1];
    how_.averages = !zeroing.value;
    return fill <= kHidingScore && std::isfinite(fill) &&
           (!zeroing.value ||
            (zeroing.roles == scores_.roles && AreSameMask(zeroing.value, select->operands[0])));
  }

  // Whether some scalings and transpositions lead from it to a product.
  static bool ComesFromDot(Value x) {
    const Instruction* op = x.producer();
    if (op == nullptr || op->op == Op::kDot) return op != nullptr;
    const bool passes =
        op->op == Op::kTranspose || op->op == Op::kMul || op->op == Op::kDiv || op->op == Op::kAdd;
    return passes &&
           ComesFromDot(op->operands[op->op == Op::kMul && ConstantValue(op->operands[0]) ? 1 : 0]);
  }

  bool TakeQueriesAndKeys() {
    for (const Instruction* op; (op = Producer()) != nullptr;) {
      if (op->op == Op::kDot) return TakeOperands(*op);
      if (op->op != Op::kAdd && op->op != Op::kMul && op->op != Op::kDiv) return false;
      const size_t inner = op->op == Op::kDiv || ComesFromDot(op->operands[0]) ? 0 : 1;
      const Value other = op->operands[1 - inner];
      if (op->op == Op::kAdd) {
        biases_.emplace_back(Labelled{other, scores_.roles}, how_.scale);
      } else {
        const double factor = ConstantValue(other).value_or(NAN);
        how_.scale *= op->op == Op::kMul ? factor : 1 / factor;
      }
      scores_.value = op->operands[inner];
      if (!std::isnormal(how_.scale) || scores_.value.rank() == 0) return false;
    }
    return false;
  }

  bool TakeOperands(const Instruction& dot) {
    const auto& axes = dot.as<ir::DotAxes>();
    const Dims batch[] = {axes.lhs_batch, axes.rhs_batch},
               summed[] = {axes.lhs_contract, axes.rhs_contract};
    const size_t count = batch[0].size();
    if (summed[0].size() != 1 || count + 2 != scores_.roles.size()) return false;
    for (const size_t side : {0, 1}) {
      const Value x = dot.operands[side];
      const int64_t steps = scores_.roles[count + side];
      if (x.rank() != dot.result().rank() || x.dtype() != value_.value.dtype() ||
          x.type().size() <= 0 || (steps != kQuery && steps != kKey))
        return false;
      Dims roles(x.rank(), steps);
      for (size_t i = 0; i < count; ++i) roles[batch[side][i]] = scores_.roles[i];
      roles[summed[side][0]] = kDepth;
      (steps == kQuery ? query_ : key_) = Labelled{WithoutFactor(x), roles};
    }
    return HasFixedWidth(query_) && HasFixedWidth(key_);
  }

  // A constant factor of the queries or the keys joins the scale.
  Value WithoutFactor(Value x) {
    const Instruction* product = uses_.only(x) != nullptr ? x.ProducedBy(Op::kMul) : nullptr;
    const double factor = product != nullptr ? ConstantValue(product->operands[1]).value_or(0) : 0;
    if (!std::isnormal(static_cast<float>(how_.scale * factor)) || product->operands[0].rank() == 0)
      return x;
    how_.scale *= factor;
    return product->operands[0];
  }

  static bool HasFixedWidth(const Labelled& x) {
    return std::ranges::all_of(Dims{kHead, kDepth}, [&](int64_t role) {
      return !ir::Contains(x.roles, role) || x.value.size(AxisOf(x.roles, role)).constant();
    });
  }

  const ir::Uses& uses_;
  Labelled scores_;  // As far back as the walk has come.
  Labelled query_, key_, value_;
  std::vector<Labelled> masks_;
  std::vector<std::pair<Labelled, double>> biases_;  // Each with its factor.
  ir::Attending how_ = {.scale = 1};
  Dims result_roles_;
  bool is_found_;
};

std::unique_ptr<ir::Function> JoinSpellings(const ir::Function& function) {
  const ir::Uses uses(function);
  ir::Rewriter rewriter(function);
  for (const Instruction& op : function.instructions()) {
    rewriter.function().set_scope(op.scope);
    Value attention;
    for (size_t weights = 0; op.op == Op::kDot && !attention && weights < 2; ++weights) {
      if (const Spelling spelling(op, uses, weights); spelling)
        attention = spelling.Append(rewriter);
    }
    attention ? rewriter.Replace(op.result(), attention) : rewriter.Keep(op);
  }
  return rewriter.Finish();
}

// Keys or values that are copied for neighbouring heads: reshape(broadcast(x)), perhaps transposed.
struct Repeated {
  const Instruction* copying;
  Dims roles;

  int64_t axis() const { return AxisOf(roles, kHead); }
  ir::Dim heads() const { return copying->result().size(axis()); }

  Value Shared(const ir::Rewriter& mapped) const {
    ir::Sizes sizes = copying->result().sizes();
    sizes[axis() + 1] = 1;
    const Value once = Broadcast(mapped[copying->operands[0]], sizes, copying->axes());
    sizes.erase(sizes.begin() + axis() + 1);
    return Arranged(Reshape(once, sizes), roles, {kSample, kKey, kHead, kDepth});
  }
};

std::optional<Repeated> FindCopies(Value x, const ir::Uses& uses) {
  const auto made_by = [&](Op op, Value y) {
    const bool has_gradient = std::ranges::count(uses.of(y), Op::kGradient, &Instruction::op) > 0;
    return has_gradient ? nullptr : y.ProducedBy(op);
  };
  Dims roles = {kSample, kKey, kHead, kDepth};
  while (const Instruction* transpose = made_by(Op::kTranspose, x)) {
    roles = Before(*transpose, roles);
    x = transpose->operands[0];
  }
  const Instruction* merging = made_by(Op::kReshape, x);
  const Repeated found = {merging ? made_by(Op::kBroadcast, merging->operands[0]) : nullptr, roles};
  if (found.copying == nullptr || found.copying->result().rank() != 5) return std::nullopt;
  const int64_t copies = found.axis() + 1;
  const Dims& kept = found.copying->axes();
  if (ir::Contains(kept, copies) && found.copying->operands[0].size(AxisOf(kept, copies)) != 1)
    return std::nullopt;
  ir::Sizes merged = found.copying->result().sizes();
  merged[found.axis()] = found.heads() * merged[copies];
  merged.erase(merged.begin() + copies);
  return merged == x.sizes() ? std::optional(found) : std::nullopt;
}

std::unique_ptr<ir::Function> ShareHeads(const ir::Function& function) {
  const ir::Uses uses(function);
  ir::Rewriter rewriter(function);
  for (const Instruction& op : function.instructions()) {
    rewriter.function().set_scope(op.scope);
    const auto keys = op.op == Op::kAttention ? FindCopies(op.operands[1], uses) : std::nullopt;
    const auto values = keys ? FindCopies(op.operands[2], uses) : std::nullopt;
    Values operands = rewriter[op.operands];
    if (keys && values && keys->heads() == values->heads()) {
      operands[1] = keys->Shared(rewriter);
      operands[2] = values->Shared(rewriter);
    }
    rewriter.Replace(op, Clone(op, rewriter.function(), operands));
  }
  return rewriter.Finish();
}

}  // namespace

std::unique_ptr<ir::Function> RecognizeAttention(const ir::Function& function) {
  const auto is_attentive = [](const Instruction& op) {
    return op.op == Op::kSoftmax || op.op == Op::kAttention;
  };
  if (std::ranges::none_of(function.instructions(), is_attentive)) return ir::Copy(function);
  return ShareHeads(*JoinSpellings(*RemoveDeadCode(function)));
}

}  // namespace kerf::passes
