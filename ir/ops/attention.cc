// softmax(query · keyᵀ × scale) · value. Beside that, `attention` gives each query's largest score
// and the sum of its exponentials, from which a kernel for the gradient gets the weights back.
#include "ir/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "ir/ops/definition.h"
#include "ir/ops/hashing.h"

namespace kerf::ir {
namespace {

using Values = std::vector<Value>;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

Sizes ScoreSizes(const AttentionInputs& in) {
  return {in.query.size(0), in.query.size(2), in.query.size(1), in.key.size(1)};
}

Types InferAttention(const Instruction& op, const Types& /*declared*/) {
  const AttentionInputs in = AttentionInputs::Of(op.op, op.operands);
  const auto& how = op.as<Attending>();
  RequireFloat(in.query.type());
  for (const Value x : {in.query, in.key, in.value}) {
    RequireSameDType(x.type(), in.query.type());
    Require(x.rank() == 4 && x.shape()[2] > 0 && x.shape()[3] != kNone,
            "takes [batch, steps, heads, depth], with known heads and depths");
  }
  const Sizes q = in.query.sizes(), k = in.key.sizes(), v = in.value.sizes();
  Unify({q[0], q[3]}, {k[0], k[3]});
  Unify({k[0], k[1], k[2]}, {v[0], v[1], v[2]});
  Require(in.query.shape()[2] % in.key.shape()[2] == 0, "the keys' heads must divide the query's");
  Require(in.position.type() == Type{DType::kInt32}, "the position must be an i32 scalar");
  Require(
      how.window >= 0 && how.dropout >= 0 && how.dropout < 1 && (!how.averages || how.dropout == 0),
      "the window cannot be negative, and dropout must be below 1, and 0 where it averages");

  const Sizes scores = ScoreSizes(in);
  int seeds = 0;
  for (const Value x : in.modifiers) {
    Require(x.rank() == 4, "a mask, a bias or the seeds need four axes");
    for (int64_t axis = 0; axis < 4; ++axis) {
      if (x.size(axis) != 1) Unify({x.size(axis)}, {scores[axis]});
    }
    if (x.dtype() == DType::kInt32) {
      Require(x.size(3) == 1, "a seed serves all the keys");
      ++seeds;
    } else if (x.dtype() != DType::kBool) {
      RequireSameDType(x.type(), in.query.type());
    }
  }
  Require(seeds == (how.dropout > 0 ? 1 : 0), "takes seeds if it has dropout, and none otherwise");

  const DType dtype = in.query.dtype();
  const Type each = Type::Of(dtype, {q[0], q[1], q[2]});
  Types results = {Type::Of(dtype, {q[0], q[1], q[2], v[3]}), each, each};
  if (op.op == Op::kAttention) return results;
  RequireTypes(TypesOf({op.operands.end() - kAttentionRecords, op.operands.end()}),
               Join(results, {results[0]}), "record");
  return {Type::Of(dtype, q), Type::Of(dtype, k), Type::Of(dtype, v)};
}

// The samples are independent.
IndexMap MapAttention(const Instruction& op, size_t /*result*/) {
  Accesses samples;
  for (const Value x : op.operands) {
    const bool is_shared = x.rank() == 0 || (x.size(0) == 1 && op.result().size(0) != 1);
    samples.push_back(is_shared ? std::nullopt : std::optional(Access{0}));
  }
  return {{samples}};
}

int64_t CountAttention(const Instruction& op) {
  const AttentionInputs in = AttentionInputs::Of(op.op, op.operands);
  const int64_t of_scores = in.query.shape()[3], of_values = in.value.shape()[3];
  return ElementCount(BoundsOf(ScoreSizes(in))) * (of_scores + of_values) *
         (op.op == Op::kAttention ? 1 : 2);
}

// Products between [batch, steps, heads, depth] and the scores, in which no shared head is copied.
class Heads {
 public:
  explicit Heads(const AttentionInputs& in)
      : scores_(ScoreSizes(in)), groups_(in.key.shape()[2]), each_(in.query.shape()[2] / groups_) {}

  Value Pair(Value of_queries, Value of_keys) const {
    const Value pairs = Dot(Grouped(of_queries, 2), of_keys, {{4}, {3}, {0, 2}, {0, 2}});
    return Reshape(Transpose(pairs, {0, 1, 3, 2, 4}), scores_);
  }

  Value SumOverKeys(Value weights, Value of_keys) const {
    const Value sums = Dot(Grouped(weights, 1), of_keys, {{4}, {1}, {0, 1}, {0, 2}});
    return Reshape(Transpose(sums, {0, 3, 1, 2, 4}),
                   {scores_[0], scores_[2], scores_[1], of_keys.size(3)});
  }

  Value SumOverQueries(Value weights, Value of_queries) const {
    const Value sums =
        Dot(Grouped(weights, 1), Grouped(of_queries, 2), {{2, 3}, {3, 1}, {0, 1}, {0, 2}});
    return Transpose(sums, {0, 2, 1, 3});
  }

 private:
  Value Grouped(Value x, int64_t axis) const {
    Sizes sizes = x.sizes();
    sizes[axis] = each_;
    sizes.insert(sizes.begin() + axis, groups_);
    return Reshape(x, sizes);
  }

  const Sizes scores_;
  const int64_t groups_, each_;
};

struct Weights {
  Weights(const AttentionInputs& in, const Attending& how) : sizes(ScoreSizes(in)) {
    Function& function = in.query.function();
    const Type counter = Type::Of(DType::kInt32, sizes);
    Value scores = Heads(in).Pair(in.query, in.key) * how.scale;
    Values masks;
    for (const Value x : in.modifiers) {
      if (IsFloat(x.dtype())) scores = scores + x;
      if (x.dtype() == DType::kBool) masks.push_back(x);
      if (x.dtype() != DType::kInt32) continue;
      const Value draw = UnsignedShift(Mix(Xor(Mix(Iota(function, counter, {3})), x)), 8);
      const Value is_dropped = Less(draw, ScalarLike(draw, std::floor(how.dropout * 0x1p24)));
      kept = Select(is_dropped, ScalarLike(scores, 0), ScalarLike(scores, 1 / (1 - how.dropout)));
    }
    const Type wide = Type::Of(DType::kInt64, sizes);
    const Value lag =
        Iota(function, wide, {2}) + Convert(in.position, wide.dtype) - Iota(function, wide, {3});
    if (how.causal) masks.push_back(Less(ScalarLike(lag, -1), lag));
    if (how.window > 0)
      masks.push_back(
          Less(Apply(Op::kAbs, {lag}), ScalarLike(lag, static_cast<double>(how.window))));
    for (const Value mask : masks) scores = Select(mask, scores, ScalarLike(scores, kHidden));

    largest = Reduce(Op::kReduceMax, scores, {3});
    is_blind = Equal(largest, ScalarLike(largest, kHidden));
    const Value powers = Exp(scores - Spread(Select(is_blind, ScalarLike(scores, 0), largest)));
    total = Sum(powers, {3});
    shares = powers / Spread(Select(is_blind, ScalarLike(total, 1), total));
    applied = kept ? shares * kept : shares;
    if (!how.averages) return;
    applied = Select(Spread(is_blind), 1 / SizeLike(shares, sizes[3]), applied);
  }

  Value Spread(Value of_queries) const { return Unreduce(of_queries, sizes, {3}); }

  Sizes sizes;
  Value largest, total, is_blind;  // For each query.
  Value shares;                    // The softmax, or zeros.
  Value kept;                      // Dropout's factor, if there is any.
  Value applied;
};

Values ExpandAttention(const Instruction& op, const Values& operands) {
  const AttentionInputs in = AttentionInputs::Of(op.op, operands);
  const Weights weights(in, op.as<Attending>());
  return {Heads(in).SumOverKeys(weights.applied, in.value), Transpose(weights.largest, {0, 2, 1}),
          Transpose(weights.total, {0, 2, 1})};
}

// It reads no record but the gradient, and so can be differentiated in its turn.
Values ExpandAttentionGrad(const Instruction& op, const Values& operands) {
  const AttentionInputs in = AttentionInputs::Of(op.op, operands);
  const Weights weights(in, op.as<Attending>());
  const Heads heads(in);
  const Value dy = operands.back();
  Value d_shares = heads.Pair(dy, in.value);
  if (weights.kept) d_shares = d_shares * weights.kept;
  const Value d_scores = weights.shares *
                         (d_shares - weights.Spread(Sum(d_shares * weights.shares, {3}))) *
                         op.as<Attending>().scale;
  return {heads.SumOverKeys(d_scores, in.key), heads.SumOverQueries(d_scores, in.query),
          heads.SumOverQueries(weights.applied, dy)};
}

}  // namespace

AttentionInputs AttentionInputs::Of(Op op, const Values& operands) {
  const auto end = op == Op::kAttention ? operands.end() : operands.end() - kAttentionRecords;
  return {operands[0], operands[1], operands[2], operands[3], {operands.begin() + 4, end}};
}

Value Attention(const AttentionInputs& in, const Attending& how) {
  const Values operands = Join({in.query, in.key, in.value, in.position}, in.modifiers);
  return in.query.function().Append(Op::kAttention, operands, how).result();
}

Value AttentionWeights(const AttentionInputs& in, const Attending& how) {
  return Weights(in, how).applied;
}

Values AttentionGradients(const Instruction& attention, Value dy) {
  const Values operands = Join(Join(attention.operands, attention.results), {dy});
  return dy.function().Append(Op::kAttentionGrad, operands, attention.attributes).results;
}

Definitions AttentionOps() {
  const auto define = [](Op op, std::string_view name, int operands, auto expand) {
    return OpDefinition{.op = op,
                        .name = name,
                        .operands = {operands, Count::kAny},
                        .traits = kArithmetic | kComposite | kAttends,
                        .attributes = Attending(),
                        .infer = InferAttention,
                        .expand = expand,
                        .index_map = MapAttention,
                        .multiplications = CountAttention};
  };
  return {define(Op::kAttention, "attention", 4, ExpandAttention),
          define(Op::kAttentionGrad, "attention_grad", 4 + kAttentionRecords, ExpandAttentionGrad)};
}

}  // namespace kerf::ir
