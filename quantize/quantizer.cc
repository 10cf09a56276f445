#include "quantize/quantizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <tuple>

#include "ir/builder.h"
#include "ir/rewriter.h"

namespace kerf::quantize {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

// Finding each row's scale takes a pass over it, which must remove at least so much error.
constexpr double kWorthRowScales = 0.008;

// Calls visit(k, weight) for each of a dot's.
void ForEachWeight(const Layer& dot, const auto& weights, const auto& visit) {
  const size_t width = dot.weights.shape()[1];
  for (size_t i = 0; i < weights.size(); ++i)
    visit(dot.channel_axis == 1 ? i / width : i % width, weights[i]);
}

bool HaveSameRows(const Layer& a, const Layer& b) {
  return a.is_dot() && b.is_dot() && a.input == b.input &&
         a.op->as<ir::DotAxes>().lhs_contract == b.op->as<ir::DotAxes>().lhs_contract;
}

}  // namespace

double RelativeError(double error, double exact) {
  return error == 0 ? 0 : std::isnan(error) ? INFINITY : std::sqrt(error / exact);
}

// It spells quantization as the writer finds it.
class Quantizer::Builder {
 public:
  explicit Builder(const Quantizer& quantizer)
      : quantizer_(quantizer), made_(quantizer.program_), rewriter(*made_.function) {}

  static Value Rounded(Value x, Steps steps) {
    const Value codes =
        ir::Convert(ir::Apply(Op::kRound, {x / steps.scale}) + steps.zero, DType::kUInt8);
    return ir::Convert(ir::Convert(codes, DType::kInt32) - steps.zero, DType::kFloat32) *
           steps.scale;
  }

  // On the operands as they are in the new function. The input may have been rounded where it was
  // made.
  Value Quantized(size_t number, bool is_input_rounded, bool scales_rows) {
    const Layer& layer = quantizer_.layers_[number];
    const Plan& plan = quantizer_.plans_[number];
    const Instruction& op = *layer.op;
    std::vector<Value> operands = rewriter[op.operands];
    Value weights = Weights(layer, plan.weights);
    if (op.op == Op::kGather) return ir::Gather(weights, operands[1], 0);
    Input input = {layer.is_dot() ? AsRows(op, operands[0]) : operands[0]};
    if (plan.steps && !is_input_rounded) {
      const auto [known, is_new] = inputs_.try_emplace(
          {operands[0].id(), layer.is_dot() ? op.as<ir::DotAxes>().lhs_contract : ir::Dims(),
           scales_rows});
      if (is_new) known->second = RoundedInput(input.x, layer, plan, scales_rows);
      input = known->second;
    }
    const auto [x, row_scales] = input;
    if (!layer.is_dot())
      return Clone(op, x.function(), {x, ir::Reshape(weights, operands[1].sizes())})[0];
    const Value y = ir::Dot(x, weights, {{x.rank() - 1}, {1 - layer.channel_axis}});
    return ir::Reshape(row_scales ? y * ir::Unreduce(row_scales, y.sizes(), {y.rank() - 1}) : y,
                       op.result().sizes());
  }

  onnx::Lowered Finish(const std::vector<Value>& results, bool are_own) && {
    for (const Value y : results) rewriter.function().AddResult(y);
    if (!are_own) made_.output_names.assign(results.size(), "measured");
    made_.function = rewriter.Release();
    return std::move(made_);
  }

 private:
  struct Input {
    Value x{}, row_scales{};
  };

  Input RoundedInput(Value x, const Layer& layer, const Plan& plan, bool scales_rows) {
    if (!plan.gains.empty())
      x = x * Variable(Array({std::ssize(plan.gains)}, plan.gains), layer.name() + "/gains");
    if (!scales_rows) return {Rounded(x, *plan.steps)};
    const ir::Dims last = {x.rank() - 1};
    const Value scales =
        ir::Reduce(Op::kReduceMax, ir::Apply(Op::kAbs, {x}), last) * (1.0 / INT8_MAX) + FLT_MIN;
    return {Rounded(x * ir::Unreduce(1 / scales, x.sizes(), last), {1, -INT8_MIN}), scales};
  }

  Value Variable(const Array& value, const std::string& name) {
    made_.weights.push_back(value);
    return rewriter.function().AddVariable({value.dtype(), value.shape()}, name);
  }

  Value Weights(const Layer& layer, const RoundedWeights& rounded) {
    Value& weights = weights_[rounded.codes.bytes()];
    if (weights) return weights;
    const Value codes =
        ir::Convert(Variable(rounded.codes, layer.name() + "/codes"), DType::kFloat32);
    const Value scales = Variable(rounded.scales, layer.name() + "/scales");
    if (rounded.codes.dtype() == DType::kInt8)
      return weights = codes * ir::Broadcast(scales, codes.sizes(), {layer.channel_axis});
    const int64_t axis = 1 - layer.channel_axis;
    Shape places = ir::AxesBesides(codes.shape()[axis]);
    for (int64_t& place : places) place /= quantizer_.options_.block_size;
    const Value groups = ir::Constant(rewriter.function(), Array({std::ssize(places)}, places));
    const Value zeros = ir::Gather(Variable(rounded.zeros, layer.name() + "/zeros"), groups, axis);
    return weights =
               (codes - ir::Convert(zeros, DType::kFloat32)) * ir::Gather(scales, groups, axis);
  }

  const Quantizer& quantizer_;
  onnx::Lowered made_;
  std::map<const std::byte*, Value> weights_;                // By their codes.
  std::map<std::tuple<int, ir::Dims, bool>, Input> inputs_;  // By id, what is summed, and how.

 public:
  ir::Rewriter rewriter;
};

Quantizer::Quantizer(const onnx::Lowered& program, const QuantizeOptions& options)
    : program_(program),
      options_(options),
      layers_(FindLayers(program)),
      extremes_(layers_.size()) {
  if (!layers_.empty()) return;
  throw Error(
      "It has no convolution, dense layer or embedding in float32 that is large enough to gain, "
      "outside loops and branches.");
}

bool Quantizer::IsImage(Value x) const {
  return std::ranges::any_of(
      layers_, [&](const Layer& layer) { return layer.op->op == Op::kConv && layer.input == x; });
}

onnx::Lowered Quantizer::WithExtremes() const {
  Builder builder(*this);
  for (const Instruction& op : program_.function->instructions()) builder.rewriter.Keep(op);
  std::vector<Value> results;
  for (const Layer& layer : layers_) {
    if (!RoundsInput(layer)) continue;
    const Value given = builder.rewriter[layer.input],
                x = layer.is_dot() ? AsRows(*layer.op, given) : given;
    for (const Op extreme : {Op::kReduceMin, Op::kReduceMax})
      results.push_back(ir::Reduce(extreme, x, ir::AxesBesides(x.rank() - int{layer.is_dot()})));
  }
  return std::move(builder).Finish(results, /*are_own=*/false);
}

void Quantizer::Observe(std::span<const Array> extremes) {
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (!RoundsInput(layers_[i])) continue;
    extremes_[i].Add(extremes[0].values<float>(), extremes[1].values<float>());
    extremes = extremes.subspan(2);
  }
}

std::vector<float> Quantizer::GainsFor(const Layer& dot, const Extremes& seen) const {
  if (!HasOwnRows(dot)) return {};
  std::vector<float> largest(seen.most.size());
  for (const Layer& reader : layers_) {
    if (!HaveSameRows(dot, reader)) continue;
    ForEachWeight(reader, reader.weights.values<float>(), [&](size_t k, float weight) {
      largest[k] = std::max(largest[k], std::abs(weight));
    });
  }
  return SmoothingGains(seen, largest);
}

void Quantizer::Round() {
  std::map<std::pair<int, int64_t>, RoundedWeights> shared;
  for (size_t i = 0; const Layer& layer : layers_) {
    const Extremes& seen = extremes_[i++];
    if (!std::ranges::all_of(ir::Join(seen.least, seen.most),
                             [](float x) { return std::isfinite(x); }))
      throw Error(
          fmt::format("The data gives {:?} an input that is not finite. Leave such samples out.",
                      layer.name()));
    Plan& plan = plans_.emplace_back();
    if (RoundsInput(layer)) {
      plan.gains = GainsFor(layer, seen);
      plan.steps = StepsFor(seen, plan.gains);
    }
    if (!plan.gains.empty()) {
      Array smoothed = layer.weights.Clone();
      ForEachWeight(layer, std::span(smoothed.data<float>(), smoothed.size()),
                    [&](size_t k, float& weight) { weight /= plan.gains[k]; });
      plan.weights = ToInt8(smoothed, layer.channel_axis);
      continue;
    }
    const auto [known, is_new] = shared.try_emplace({layer.source.id(), layer.channel_axis});
    if (is_new) {
      known->second = options_.weights_only == "int4" && layer.op->op != Op::kConv
                          ? ToInt4(layer.weights, 1 - layer.channel_axis, options_.block_size)
                          : ToInt8(layer.weights, layer.channel_axis);
    }
    plan.weights = known->second;
  }
}

onnx::Lowered Quantizer::WithErrors() const {
  Builder builder(*this);
  for (const Instruction& op : program_.function->instructions()) builder.rewriter.Keep(op);
  std::vector<Value> results;
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Value exact = builder.rewriter[layers_[i].op->result()];
    const auto add = [&](Value x) { results.push_back(ir::Sum(x * x, ir::AxesBesides(x.rank()))); };
    add(exact);
    for (const bool scales_rows : {false, HasOwnRows(layers_[i])})
      add(builder.Quantized(i, /*is_input_rounded=*/false, scales_rows) - exact);
  }
  return std::move(builder).Finish(results, /*are_own=*/false);
}

std::vector<double> Quantizer::ChooseRowScales(std::span<const double> sums) {
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (!(sums[3 * i + 1] - sums[3 * i + 2] > kWorthRowScales * kWorthRowScales * sums[3 * i]))
      continue;
    for (size_t other = 0; other < layers_.size(); ++other)
      plans_[other].scales_rows |= HaveSameRows(layers_[i], layers_[other]);
  }
  std::vector<double> errors;
  for (size_t i = 0; i < layers_.size(); ++i)
    errors.push_back(RelativeError(sums[3 * i + (plans_[i].scales_rows ? 2 : 1)], sums[3 * i]));
  return errors;
}

onnx::Lowered Quantizer::Quantized(const std::vector<bool>& is_chosen) const {
  const ir::Function& function = *program_.function;
  std::map<const Instruction*, size_t> chosen;
  std::map<int, Steps> images;  // By id. All their readers get the rounded values.
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (!is_chosen[i]) continue;
    chosen[layers_[i].op] = i;
    if (const std::optional<Steps>& steps = plans_[i].steps; steps && !layers_[i].is_dot())
      images[layers_[i].input.id()] = *steps;
  }
  Builder builder(*this);
  ir::Rewriter& rewriter = builder.rewriter;
  std::vector<Value> exact(function.value_count());
  const auto round = [&](Value x) {
    exact[x.id()] = rewriter[x];
    if (const auto image = images.find(x.id()); image != images.end())
      rewriter.Replace(x, Builder::Rounded(rewriter[x], image->second));
  };
  for (const ir::Parameter& parameter : function.parameters()) round(parameter.value);
  for (const Instruction& op : function.instructions()) {
    rewriter.function().set_scope(op.scope);
    if (const auto layer = chosen.find(&op); layer != chosen.end()) {
      rewriter.Replace(op.result(), builder.Quantized(layer->second,
                                                      images.contains(Unmoved(op.operands[0]).id()),
                                                      plans_[layer->second].scales_rows));
    } else {
      rewriter.Keep(op);
    }
    std::ranges::for_each(op.results, round);
  }
  std::vector<Value> results;
  for (const Value y : function.results()) results.push_back(exact[y.id()]);
  return std::move(builder).Finish(results, /*are_own=*/true);
}

}  // namespace kerf::quantize
