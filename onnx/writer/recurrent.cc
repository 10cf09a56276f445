// Finds ONNX's RNN, GRU and LSTM in the body of a scan. Any other cell, or a mask, leaves it a
// Scan.
#include <algorithm>

#include "ir/control_flow.h"
#include "onnx/writer/translator.h"

namespace kerf::onnx {
namespace {

using ir::Dims, ir::Instruction, ir::Op, ir::Value;

// Some neighbouring columns of a known matrix, or elements of a known vector.
struct Columns {
  Array numbers;
  int64_t first;
};

// A sum of products with known matrices, and of biases.
struct Sum {
  Value input, state;  // What is multiplied: a sequence outside the scan, and a value of its body.
  bool is_reversed = false;  // Whether the scan sees the input from its end.
  std::optional<Columns> of_input, of_state;
  std::vector<Columns> biases;
  std::vector<Value> others;
};

struct Gate {
  std::string activation;
  Sum sum;
};

class Cell {
 public:
  Cell(Translator& outer, const Instruction& scan)
      : outer_(outer),
        scan_(scan),
        body_(outer.graph, scan.body(), Arguments(scan), &outer),
        units_(State(0).shape().back()) {}

  Helds Write() {
    const int64_t carries = CarryCount(scan_);
    for (size_t h = 0; std::cmp_less(h, carries); ++h) {
      const std::vector<Value>& made = scan_.body().results();
      if (!std::all_of(made.begin() + carries, made.end(), [&](Value y) { return y == made[h]; }))
        continue;
      if (carries == 2 && IsLstm(h))
        return Node("LSTM", {h, 1 - h}, {gates_[0].activation, gates_[3].activation, squashing_});
      if (carries == 1 && IsGru())
        return Node("GRU", {0}, {gates_[0].activation, gates_[2].activation});
      if (carries == 1 && Take({made[0]}, State(0)))
        return Node("RNN", {0}, {gates_[0].activation});
    }
    return {};
  }

 private:
  static std::vector<Argument> Arguments(const Instruction& scan) {
    std::vector<Argument> arguments;
    for (const ir::Parameter& parameter : scan.body().parameters())
      arguments.push_back(
          {.outer = parameter.is_variable ? scan.operands[arguments.size()] : Value()});
    return arguments;
  }

  static std::string ActivationOf(Value y) {
    if (y.ProducedBy(Op::kSigmoid)) return "Sigmoid";
    if (y.ProducedBy(Op::kTanh)) return "Tanh";
    return y.ProducedBy(Op::kRelu) ? "Relu" : "";
  }

  Value State(size_t i) const { return scan_.body().parameters()[i].value; }
  Value Next(size_t i) const { return scan_.body().results()[i]; }

  // The operand of the scan that a value of its body is an element of, or null.
  Value SequenceOf(Value x) const {
    const size_t position = scan_.body().PositionOf(x);
    return position < scan_.operands.size() && IsSequence(scan_, position)
               ? scan_.operands[position]
               : Value();
  }

  // Adds the columns of `y` from `first` on.
  void Gather(Value y, int64_t first, bool is_reversed, Sum& sum) {
    const bool is_inside = &y.function() == &scan_.body();
    Translator& to = is_inside ? body_ : outer_;
    const Instruction* op = y.producer();
    const int64_t last = y.rank() - 1;
    if (const auto bias = KnownSpread(to, y); bias && bias->axes == Dims{last}) {
      sum.biases.push_back({to.NumbersOf(bias->value), first});
    } else if (SequenceOf(y)) {
      Gather(SequenceOf(y), first, is_reversed, sum);
    } else if (y.ProducedBy(Op::kAdd) && op->operands[0].rank() == op->operands[1].rank()) {
      for (const Value x : op->operands) Gather(x, first, is_reversed, sum);
    } else if (y.ProducedBy(Op::kReverse) && !is_inside && op->axes() == Dims{0}) {
      Gather(op->operands[0], first, !is_reversed, sum);
    } else if (y.ProducedBy(Op::kSlice) && TakesColumns(*op)) {
      Gather(op->operands[0], first + op->as<ir::Strided>().start.back().most(), is_reversed, sum);
    } else if (y.ProducedBy(Op::kDot) && IsProjection(to, *op)) {
      const Value x = op->operands[0], sequence = is_inside ? SequenceOf(x) : x;
      std::optional<Columns>& place = sequence ? sum.of_input : sum.of_state;
      if (place) sum.others.push_back(y);
      place = {to.NumbersOf(op->operands[1]), first};
      (sequence ? sum.input : sum.state) = sequence ? sequence : x;
      if (sequence) sum.is_reversed = is_reversed;
    } else {
      sum.others.push_back(first == 0 && is_inside && y.shape().back() == units_ ? y : Value());
    }
  }

  static bool TakesColumns(const Instruction& slice) {
    const auto& [start, strides] = slice.as<ir::Strided>();
    const Dims rows = ir::AxesBesides(slice.result().rank() - 1);
    return ir::Pick(slice.result().sizes(), rows) == ir::Pick(slice.operands[0].sizes(), rows) &&
           strides.back() == 1 && start.back().constant();
  }

  static bool IsProjection(const Translator& to, const Instruction& dot) {
    const auto& at = dot.as<ir::DotAxes>();
    const Value matrix = dot.operands[1];
    return to.IsKnown(matrix) && matrix.rank() == 2 && matrix.dtype() == DType::kFloat32 &&
           at.rhs_contract == Dims{0} && at.lhs_contract == Dims{dot.operands[0].rank() - 1};
  }

  std::optional<Gate> Read(Value y) {
    Gate gate = {ActivationOf(y)};
    if (gate.activation.empty() || y.type() != State(0).type()) return std::nullopt;
    Gather(y.producer()->operands[0], 0, false, gate.sum);
    const Sum& first = gates_.empty() ? gate.sum : gates_[0].sum;
    const bool has_same_input = gate.sum.input && gate.sum.input == first.input &&
                                gate.sum.is_reversed == first.is_reversed;
    return has_same_input ? std::optional(gate) : std::nullopt;
  }

  // Whether each is an activation of the input and the state. They are then the gates.
  bool Take(const std::vector<Value>& values, Value state) {
    gates_.clear();
    inner_biases_.clear();
    return std::ranges::all_of(values, [&](Value y) {
      const std::optional<Gate> gate = Read(y);
      if (gate) gates_.push_back(*gate);
      return gate && gate->sum.state == state && gate->sum.others.empty();
    });
  }

  // c = f * c + i * g, and h = o * tanh(c). ONNX has the order i, o, f, g.
  bool IsLstm(size_t h) {
    const size_t c = 1 - h;
    return EitherWay(Op::kMul, Next(h), [&](Value o, Value squashed) {
      squashing_ = ActivationOf(squashed);
      return !squashing_.empty() && squashed.producer()->operands[0] == Next(c) &&
             EitherWay(Op::kAdd, Next(c), [&](Value kept, Value fresh) {
               return EitherWay(Op::kMul, kept, [&](Value f, Value memory) {
                 return memory == State(c) && EitherWay(Op::kMul, fresh, [&](Value i, Value g) {
                          return ActivationOf(i) == ActivationOf(o) &&
                                 ActivationOf(f) == ActivationOf(o) && Take({i, o, f, g}, State(h));
                        });
               });
             });
    });
  }

  // h = z * h + (1 - z) * n
  bool IsGru() {
    return EitherWay(Op::kAdd, Next(0), [&](Value kept, Value fresh) {
      return EitherWay(Op::kMul, kept, [&](Value z, Value h) {
        return h == State(0) && EitherWay(Op::kMul, fresh, [&](Value rest, Value n) {
                 const Instruction* difference = rest.ProducedBy(Op::kSub);
                 return difference != nullptr && ir::ConstantValue(difference->operands[0]) == 1 &&
                        difference->operands[1] == z && TakeCandidate(z, n);
               });
      });
    });
  }

  // The reset gate scales either the state, or its product and a bias.
  bool TakeCandidate(Value z, Value n) {
    gates_.clear();
    const std::optional<Gate> candidate = Read(n);
    if (!candidate || candidate->sum.others.size() != (candidate->sum.state ? 0 : 1)) return false;
    resets_after_ = !candidate->sum.state;
    return EitherWay(
        Op::kMul, resets_after_ ? candidate->sum.others[0] : candidate->sum.state,
        [&](Value r, Value scaled) {
          if (ActivationOf(r) != ActivationOf(z) || !Take({z, r}, State(0)) || !Read(n))
            return false;
          Sum inner;
          if (resets_after_) Gather(scaled, 0, false, inner);
          gates_.push_back(*candidate);
          if (!resets_after_) return scaled == State(0);
          gates_.back().sum.of_state = inner.of_state;
          inner_biases_ = inner.biases;
          return inner.state == State(0) && !inner.input && inner.others.empty();
        });
  }

  bool Trains() const {
    return std::ranges::any_of(scan_.operands, [&](ir::Value x) {
      return outer_.IsKnown(x) && outer_.graph.Trains(outer_.OriginOf(x));
    });
  }

  // Each gate's columns, as rows.
  Name Weights(std::optional<Columns> Sum::* which, const char* name) {
    const int64_t depth = (gates_[0].sum.*which)->numbers.shape()[0];
    Array all = Array::Uninitialized({1, std::ssize(gates_) * units_, depth});
    for (auto* next = all.data<float>(); const Gate& gate : gates_) {
      const auto& [matrix, first] = *(gate.sum.*which);
      for (int64_t unit = 0; unit < units_; ++unit) {
        for (int64_t k = 0; k < depth; ++k)
          *next++ = matrix.data<float>()[k * matrix.shape()[1] + first + unit];
      }
    }
    return outer_.graph.Constant(all, scan_.scope + name, Trains());
  }

  // Those that go with the input, and then those that go with the state.
  Name Biases() {
    Array all = Array::Zeros({1, 2 * std::ssize(gates_) * units_});
    const auto add = [&](const std::vector<Columns>& biases, int64_t place) {
      for (const auto& [vector, first] : biases) {
        for (int64_t unit = 0; unit < units_; ++unit)
          all.data<float>()[place * units_ + unit] += vector.data<float>()[first + unit];
      }
    };
    for (int64_t place = 0; const Gate& gate : gates_) add(gate.sum.biases, place++);
    add(inner_biases_, 2 * std::ssize(gates_) - 1);
    return outer_.graph.Constant(all, scan_.scope + "/bias", Trains());
  }

  Helds Node(const std::string& op, const std::vector<size_t>& states,
             const std::vector<std::string>& activations) {
    GraphBuilder& graph = outer_.graph;
    const auto reversed = [&](const Name& x) {
      return graph.Add("Slice", {x, graph.List({-1}), graph.List({INT64_MIN}), graph.List({0}),
                                 graph.List({-1})});
    };
    const Sum& sum = gates_[0].sum;
    Names inputs = {outer_.Plain(sum.input), Weights(&Sum::of_input, "/kernel"),
                    Weights(&Sum::of_state, "/recurrent_kernel"), Biases(), ""};
    for (const size_t state : states)
      inputs.push_back(
          graph.Add("Unsqueeze", {outer_.Plain(scan_.operands[state]), graph.List({0})}));
    const bool is_backwards = scan_.as<ir::Recurrence>().backwards != sum.is_reversed;
    formats::OnnxAttributes attributes = {{"hidden_size", units_},
                                          {"activations", activations},
                                          {"direction", is_backwards ? "reverse" : "forward"}};
    if (op == "GRU") attributes["linear_before_reset"] = int64_t{resets_after_};
    const Names made = graph.Add(1 + states.size(), op, inputs, attributes);
    const Name outputs = graph.Add("Squeeze", {made[0], graph.List({1})});
    Helds results(scan_.results.size(), {sum.is_reversed ? reversed(outputs) : outputs});
    for (size_t i = 0; i < states.size(); ++i)
      results[states[i]] = {graph.Add("Squeeze", {made[1 + i], graph.List({0})})};
    return results;
  }

  Translator& outer_;
  const Instruction& scan_;
  Translator body_;  // Only asked what is known.
  const int64_t units_;
  std::vector<Gate> gates_;  // In ONNX's order.
  std::string squashing_;    // An LSTM's activation of its memory.
  bool resets_after_ = false;
  std::vector<Columns> inner_biases_;  // Those that a GRU's reset gate scales.
};

Helds Recur(Translator& to, const Instruction& scan) {
  if (CarryCount(scan) == 0) return {};
  const Value state = scan.operands[0];
  return state.rank() == 2 && state.dtype() == DType::kFloat32 && state.shape()[1] > 0
             ? Cell(to, scan).Write()
             : Helds();
}

constexpr Rule kRules[] = {{Op::kScan, Recur}};

}  // namespace

std::span<const Rule> RecurrentRules() { return kRules; }

}  // namespace kerf::onnx
