// Finds ONNX's normalizations, with their scales and shifts, in the ops that layers spell them in.
#include <algorithm>
#include <array>

#include "onnx/writer/translator.h"

namespace kerf::onnx {
namespace {

using ir::ConstantValue, ir::Dims, ir::Instruction, ir::Op, ir::Value;

// core * scale + shift, where those two are known and vary along the same axes. Either may be
// absent.
struct Affine {
  Affine(const Translator& to, Value y) : core(y) {
    for (const Op op : {Op::kAdd, Op::kMul}) {
      EitherWay(op, core, [&](Value rest, Value operand) {
        const std::optional<Spread> spread = KnownSpread(to, operand);
        if (!spread || spread->axes.empty() || rest.rank() != y.rank() ||
            (shift && spread->axes != axes))
          return false;
        (op == Op::kAdd ? shift : scale) = spread->value;
        axes = spread->axes;
        core = rest;
        return true;
      });
    }
  }

  // One of them with the sizes of those axes, or else a tensor that is full of the number.
  Name Of(Translator& to, Value x, double number) const {
    const ir::Sizes sizes = ir::Pick(core.sizes(), axes);
    return x ? to.In(x, ir::AxesBesides(x.rank()), sizes)
             : to.graph.Add("Expand",
                            {to.graph.Number(number, core.dtype()), to.graph.SizeList(sizes)});
  }

  Value core, scale, shift;
  Dims axes;
};

Dims LongAxes(Value x, Dims axes) {
  std::erase_if(axes, [&](int64_t axis) { return x.size(axis) == 1; });
  return axes;
}

// The other operand of an op that has a constant, and that constant.
std::pair<Value, double> BesideNumber(Op op, Value y) {
  std::pair<Value, double> found;
  EitherWay(op, y, [&](Value x, Value number) {
    if (ConstantValue(number)) found = {x, *ConstantValue(number)};
    return !!found.first;
  });
  return found;
}

Value OperandOf(Op op, Value y) {
  return y && y.ProducedBy(op) ? y.producer()->operands[0] : Value();
}

Value Unshaped(Value y) {
  return OperandOf(Op::kReshape, y) ? Unshaped(OperandOf(Op::kReshape, y)) : y;
}

Helds Layer(Translator& to, const Instruction& normalize, Affine affine, bool gives_moments) {
  const Value x = normalize.operands[0];
  affine.axes = normalize.axes();
  const Dims kept = ir::AxesBesides(x.rank(), affine.axes), order = ir::Join(kept, affine.axes);
  Names inputs = {to.In(x, order), affine.Of(to, affine.scale, 1)};
  if (affine.shift) inputs.push_back(affine.Of(to, affine.shift, 0));
  GraphBuilder& graph = to.graph;
  Helds results = {{graph.Add("LayerNormalization", inputs,
                              {{"axis", std::ssize(kept)},
                               {"epsilon", normalize.as<ir::Normalization>().epsilon}}),
                    order}};
  if (!gives_moments) return results;
  const Name axes = graph.List(ir::AxesBetween(std::ssize(kept), x.rank()));
  const Name centred = graph.Add("Sub", {inputs[0], graph.Add("ReduceMean", {inputs[0], axes})});
  for (const Name& each : {inputs[0], graph.Add("Mul", {centred, centred})})
    results.push_back({graph.Add("ReduceMean", {each, axes}, {{"keepdims", int64_t{0}}})});
  return results;
}

// Its channels are split into groups, and all but the batch and the group are normalized over.
Helds Group(Translator& to, const Affine& affine) {
  const Value grouped = OperandOf(Op::kReshape, affine.core);
  const Value x = OperandOf(Op::kReshape, OperandOf(Op::kNormalize, grouped));
  if (!x || grouped != grouped.producer()->result() || x.type() != affine.core.type() ||
      affine.axes.size() != 1 || x.rank() < 3)
    return {};
  const int64_t channels = affine.axes[0];
  ir::Sizes split = x.sizes();
  split.insert(split.begin() + channels, grouped.size(channels));
  if (channels == 0 || grouped.rank() != x.rank() + 1 ||
      grouped.producer()->axes() != ir::AxesBesides(grouped.rank(), {0, channels}))
    return {};
  split[channels + 1] = grouped.size(channels + 1);
  if (split != grouped.sizes()) return {};
  to.graph.RequireOpset(21);
  const Dims order = ChannelsFirst(x.rank(), channels);
  return {{to.graph.Add(
               "GroupNormalization",
               {to.In(x, order), affine.Of(to, affine.scale, 1), affine.Of(to, affine.shift, 0)},
               {{"num_groups", grouped.shape()[channels]},
                {"epsilon", grouped.producer()->as<ir::Normalization>().epsilon}}),
           order}};
}

// Each but the mean and the variance may be absent.
Helds BatchNode(Translator& to, const Affine& affine, Value x,
                const std::array<Value, 4>& gamma_beta_mean_variance, double epsilon) {
  const Dims order = ChannelsFirst(x.rank(), affine.axes[0]);
  Names inputs = {to.In(x, order)};
  for (const Value vector : gamma_beta_mean_variance)
    inputs.push_back(affine.Of(to, vector, inputs.size() == 1 ? 1 : 0));
  return {{to.graph.Add("BatchNormalization", inputs, {{"epsilon", epsilon}}), order}};
}

// (x - mean) / sqrt(variance + epsilon) * gamma + beta
Helds CentredBatch(Translator& to, const Affine& affine) {
  if (affine.axes.size() != 1 || affine.axes[0] == 0) return {};
  const bool has_gamma = !OperandOf(Op::kSub, affine.core);
  const Affine inner = has_gamma ? Affine(to, affine.core) : affine;
  const Value x = OperandOf(Op::kSub, inner.core);
  if (!x || x.type() != affine.core.type() || inner.axes != affine.axes ||
      (has_gamma && inner.shift))
    return {};
  const std::optional<Spread> mean = KnownSpread(to, inner.core.producer()->operands[1]);
  const auto [variance, epsilon] =
      BesideNumber(Op::kAdd, OperandOf(Op::kRsqrt, Unshaped(inner.scale)));
  if (!mean || mean->axes != affine.axes || !variance) return {};
  return BatchNode(to, affine, x,
                   {has_gamma ? affine.scale : Value(), affine.shift, mean->value, variance},
                   epsilon);
}

// x * k + (beta - mean * k), for k = gamma / sqrt(variance + epsilon).
Helds FoldedBatch(Translator& to, const Affine& affine) {
  if (!affine.scale || !affine.shift || affine.axes.size() != 1 || affine.axes[0] == 0) return {};
  const auto is_alike = [&](Value x) { return x.type() == affine.scale.type(); };
  Value gamma, root = affine.scale, mean, beta;
  EitherWay(Op::kMul, root, [&](Value a, Value b) {
    return a.ProducedBy(Op::kRsqrt) && is_alike(b) && (root = a) && (gamma = b);
  });
  const auto [variance, epsilon] = BesideNumber(Op::kAdd, OperandOf(Op::kRsqrt, root));
  const auto takes_mean = [&](Value product, bool is_negated) {
    return EitherWay(Op::kMul, product, [&](Value m, Value k) {
      return k == affine.scale && (mean = is_negated ? OperandOf(Op::kNeg, m) : m);
    });
  };
  const Value minuend = OperandOf(Op::kSub, affine.shift);
  const bool has_mean =
      takes_mean(affine.shift, true) ||
      (minuend && takes_mean(affine.shift.producer()->operands[1], false) && (beta = minuend)) ||
      EitherWay(Op::kAdd, affine.shift,
                [&](Value a, Value b) { return takes_mean(a, true) && (beta = b); });
  if (!variance || !has_mean || !is_alike(variance) || !is_alike(mean) || (beta && !is_alike(beta)))
    return {};
  return BatchNode(to, affine, affine.core, {gamma, beta, mean, variance}, epsilon);
}

// x / sqrt(mean(x * x) + epsilon), along the last axis.
Helds Rms(Translator& to, const Affine& affine) {
  const int64_t last = affine.core.rank() - 1;
  Helds results;
  EitherWay(
      Op::kMul, affine.shift || affine.axes != Dims{last} ? Value() : affine.core,
      [&](Value x, Value factors) {
        const Value of_rows = OperandOf(Op::kBroadcast, factors);
        if (!of_rows || LongAxes(x, ir::AxesBesides(last)) !=
                            ir::Pick(factors.producer()->axes(),
                                     LongAxes(of_rows, ir::AxesBesides(of_rows.rank()))))
          return false;
        const auto [mean, epsilon] =
            BesideNumber(Op::kAdd, Unshaped(OperandOf(Op::kRsqrt, Unshaped(of_rows))));
        const Value sum = Unshaped(OperandOf(Op::kDiv, Unshaped(mean))),
                    squares = OperandOf(Op::kReduceSum, sum);
        if (!squares || sum.producer()->axes() != Dims{last} ||
            ConstantValue(Unshaped(mean).producer()->operands[1]) != x.shape()[last] ||
            !EitherWay(Op::kMul, squares, [&](Value a, Value b) { return a == x && b == x; }))
          return false;
        to.graph.RequireOpset(23);
        results = {{to.graph.Add("RMSNormalization", {to.Plain(x), affine.Of(to, affine.scale, 1)},
                                 {{"epsilon", epsilon}})}};
        return true;
      });
  return results;
}

Helds WithAffine(Translator& to, const Instruction& op) {
  const Affine affine(to, op.result());
  if (affine.axes.empty() || !IsFloat(affine.core.dtype())) return {};
  const Instruction* normalize = affine.core.ProducedBy(Op::kNormalize);
  if (normalize != nullptr && affine.core == normalize->result() &&
      LongAxes(affine.core, normalize->axes()) == affine.axes)
    return Layer(to, *normalize, affine, /*gives_moments=*/false);
  for (const auto find : {Group, CentredBatch, FoldedBatch, Rms}) {
    if (Helds results = find(to, affine); !results.empty()) return results;
  }
  return {};
}

Helds Alone(Translator& to, const Instruction& op) {
  return Layer(to, op, {to, op.result()}, /*gives_moments=*/true);
}

constexpr Rule kRules[] = {{Op::kAdd, WithAffine}, {Op::kMul, WithAffine}, {Op::kNormalize, Alone}};

}  // namespace

std::span<const Rule> NormalizationRules() { return kRules; }

}  // namespace kerf::onnx
