// Gives each instruction of a function its ONNX nodes, by a table of rules.
//
// A tensor may be held with its axes in any order, so a transpose costs nothing until some operator
// needs another. That keeps channels first from one convolution to the next. A rule may look back
// over the instructions before it, and the nodes that it makes needless are dropped at the end.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "ir/function.h"
#include "onnx/writer/graph_builder.h"

namespace kerf::onnx {

// Axis i of the ONNX tensor is axis order[i] of the value. No order stands for the value's own.
struct Held {
  Name name;
  ir::Dims order{};

  int64_t AxisOf(int64_t axis) const { return ir::InversePermutation(order)[axis]; }
};
using Helds = std::vector<Held>;

// What a parameter is: an input of the graph, a weight, or a value of the function round a region.
struct Argument {
  Name name{};
  std::optional<Array> weight{};
  ir::Value outer{};
};

class Translator {
 public:
  Translator(GraphBuilder& graph, const ir::Function& function, std::vector<Argument> arguments,
             Translator* outer = nullptr);

  // Returns the results.
  Names Run();

  // Whether it follows from weights and constants alone, and is no larger than they are.
  bool IsKnown(ir::Value x) const { return entries_[x.id()].is_known; }
  Array NumbersOf(ir::Value x);
  // The name of a weight that a known value comes from, or "". It is one that trains, if any does.
  std::string OriginOf(ir::Value x) const { return entries_[x.id()].origin; }

  // However it is held, with its order spelled out.
  Held Find(ir::Value x);
  // With its axes in that order, and then perhaps reshaped.
  Name In(ir::Value x, const ir::Dims& order, const std::optional<ir::Sizes>& sizes = {});
  Name Plain(ir::Value x) { return In(x, ir::AxesBesides(x.rank())); }
  // The same, but for a broadcast its operand, with such axes that it broadcasts.
  Name Compact(ir::Value x, const ir::Dims& order);
  // That of the first of them which is not held in its own order.
  ir::Dims OrderFor(const std::vector<ir::Value>& values, int64_t rank);

  GraphBuilder& graph;

 private:
  struct Entry {
    bool is_known = false;
    std::string origin;
    std::optional<Array> numbers;
    Held held;
    std::map<std::pair<ir::Dims, std::string>, Name> forms;
    ir::Value outer;
  };
  Name Arrange(ir::Value x, const ir::Dims& order, const ir::Sizes& sizes);

  const ir::Function& function_;
  Translator* const outer_;
  std::vector<Entry> entries_;  // By id.
};

// It gives the results, or nothing to leave the instruction to a later rule.
struct Rule {
  ir::Op op;
  Helds (*write)(Translator& to, const ir::Instruction& op);
};

std::span<const Rule> NormalizationRules();
std::span<const Rule> ProductRules();
std::span<const Rule> QuantizationRules();
std::span<const Rule> RecurrentRules();
std::span<const Rule> ControlFlowRules();
std::span<const Rule> MovementRules();
Helds WritePointwise(Translator& to, const ir::Instruction& op);

// What several rules are written in.

// A known tensor that is broadcast along all but these axes.
struct Spread {
  ir::Value value;
  ir::Dims axes;
};
std::optional<Spread> KnownSpread(const Translator& to, ir::Value x);

// With its axes in that order, if it is int8 codes times a scale for each place along one.
// Otherwise "".
Name DequantizedWeights(Translator& to, ir::Value weights, const ir::Dims& order);

// Whether visit(a, b) holds for the operands of a commutative op, in either order.
bool EitherWay(ir::Op op, ir::Value y, const auto& visit) {
  const ir::Instruction* made = y ? y.ProducedBy(op) : nullptr;
  return made != nullptr && (visit(made->operands[0], made->operands[1]) ||
                             visit(made->operands[1], made->operands[0]));
}

// The batch, the channels, and then the others.
inline ir::Dims ChannelsFirst(int64_t rank, int64_t channels) {
  return ir::Join({0, channels}, ir::AxesBesides(rank, {0, channels}));
}

}  // namespace kerf::onnx
