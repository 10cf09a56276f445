#include "quantize/layers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/rewriter.h"
#include "ir/symbols.h"

namespace kerf::quantize {
namespace {

using ir::Dims;
using ir::Instruction;
using ir::Op;
using ir::Value;

// Rounding the input of a smaller product takes longer than it saves, and its scales as much room.
constexpr int64_t kFewestWeights = 256, kLeastDepth = 16;

class Finder {
 public:
  explicit Finder(const onnx::Lowered& program)
      : function_(*program.function), uses_(function_), is_fixed_(function_.value_count()) {
    for (size_t i = 0; const ir::Parameter& parameter : function_.parameters()) {
      if (!parameter.is_variable) continue;
      is_fixed_[parameter.value.id()] = true;
      numbers_[parameter.value.id()] = program.weights.at(i++);
    }
    // What is made of integers has been quantized already.
    for (const Instruction& op : function_.instructions()) {
      const bool widens_codes = op.op == Op::kConvert && !IsFloat(op.operands[0].dtype());
      is_fixed_[op.result().id()] =
          op.results.size() == 1 && op.regions.empty() && op.op != Op::kHostCall &&
          op.op != Op::kRandomUniform && !widens_codes && !HasSymbols(op) &&
          std::ranges::all_of(op.operands, [&](Value x) { return is_fixed_[x.id()]; });
    }
  }

  std::vector<Layer> Find() && {
    std::vector<Layer> layers;
    for (const Instruction& op : function_.instructions()) {
      if (op.result().dtype() != DType::kFloat32 || is_fixed_[op.result().id()]) continue;
      const std::optional<Layer> layer = op.op == Op::kDot      ? Dot(op)
                                         : op.op == Op::kConv   ? Conv(op)
                                         : op.op == Op::kGather ? Embedding(op)
                                                                : std::nullopt;
      if (!layer) continue;
      if (!std::ranges::all_of(layer->weights.values<float>(),
                               [](float x) { return std::isfinite(x); }))
        throw Error(fmt::format(
            "The weights of {:?} are not all finite. Quantize a model that has not diverged.",
            op.scope));
      layers.push_back(*layer);
    }
    return layers;
  }

 private:
  bool IsWeights(Value x) const { return is_fixed_[x.id()] && x.type().size() >= kFewestWeights; }

  Array NumbersOf(Value x) {
    if (const auto known = numbers_.find(x.id()); known != numbers_.end()) return known->second;
    std::vector<Array> operands;
    for (const Value operand : x.producer()->operands) operands.push_back(NumbersOf(operand));
    return numbers_[x.id()] = ir::Evaluate(*x.producer(), operands)[0];
  }

  // The inputs of a recurrent layer's steps stay in ONNX's operator for it, which has only floats.
  bool FeedsScan(Value x, int steps) const {
    return steps > 0 && std::ranges::any_of(uses_.of(x), [&](const Instruction* user) {
             const bool passes =
                 Has(user->op, ir::kView) || user->op == Op::kReshape || user->op == Op::kAdd;
             return user->op == Op::kScan || (passes && FeedsScan(user->result(), steps - 1));
           });
  }

  std::optional<Layer> Dot(const Instruction& dot) {
    const auto& at = dot.as<ir::DotAxes>();
    Value weights = dot.operands[1];
    if (!IsWeights(weights) || !at.lhs_batch.empty() || FeedsScan(dot.result(), 4))
      return std::nullopt;
    const int64_t depth = ElementCount(ir::Pick(weights.shape(), at.rhs_contract));
    if (depth < kLeastDepth) return std::nullopt;
    if (weights.rank() == 2 && at.rhs_contract.size() == 1) {
      int64_t channels = 1 - at.rhs_contract[0];
      if (const Instruction* transpose = weights.ProducedBy(Op::kTranspose))
        weights = transpose->operands[0], channels = transpose->axes()[channels];
      return Layer{&dot, NumbersOf(weights), weights, channels, dot.operands[0]};
    }
    ir::Function scratch;
    const Value sorted =
        ir::Transpose(scratch.AddInput(weights.type()),
                      ir::Join(at.rhs_contract, ir::AxesBesides(weights.rank(), at.rhs_contract)));
    const Array numbers = sorted.producer()
                              ? ir::Evaluate(*sorted.producer(), {NumbersOf(weights)})[0]
                              : NumbersOf(weights);
    return Layer{&dot, numbers.Reshape({depth, -1}), dot.result(), 1, dot.operands[0]};
  }

  std::optional<Layer> Conv(const Instruction& conv) {
    const Value kernel = conv.operands[1];
    const int64_t channels = conv.result().rank() - 1;
    Shape shape(kernel.shape().begin(), kernel.shape().begin() + channels);
    const bool is_worthwhile =
        ir::IsPlainDepthwise(conv) || (IsWeights(kernel) && ElementCount(shape) >= kLeastDepth);
    if (!is_fixed_[kernel.id()] || !is_worthwhile) return std::nullopt;
    shape.push_back(conv.result().shape().back());
    return Layer{&conv, NumbersOf(kernel).Reshape(shape), kernel, channels,
                 Unmoved(conv.operands[0])};
  }

  std::optional<Layer> Embedding(const Instruction& gather) {
    const Value table = gather.operands[0];
    const auto [axis, batch] = gather.as<ir::Indexing>();
    if (!IsWeights(table) || table.rank() != 2 || axis != 0 || batch != 0 ||
        gather.operands.size() != 2 || table.shape()[1] < kLeastDepth)
      return std::nullopt;
    return Layer{&gather, NumbersOf(table), table, 0, {}};
  }

  const ir::Function& function_;
  const ir::Uses uses_;
  std::vector<bool> is_fixed_;    // By id: whether it follows from float weights alone.
  std::map<int, Array> numbers_;  // Likewise.
};

}  // namespace

std::vector<Layer> FindLayers(const onnx::Lowered& program) { return Finder(program).Find(); }

Value Unmoved(Value x) {
  while (x.ProducedBy(Op::kTranspose) || x.ProducedBy(Op::kReshape)) x = x.producer()->operands[0];
  return x;
}

Value AsRows(const Instruction& dot, Value x) {
  const Dims &summed = dot.as<ir::DotAxes>().lhs_contract, rows = ir::AxesBesides(x.rank(), summed);
  return ir::Reshape(
      ir::Transpose(x, ir::Join(rows, summed)),
      ir::Join<ir::Dim>(ir::Pick(x.sizes(), rows), {ProductOf(ir::Pick(x.sizes(), summed))}));
}

}  // namespace kerf::quantize
