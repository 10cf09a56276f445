// RNN, GRU and LSTM: one product for the inputs of all steps, and then a scan.
#include <algorithm>

#include "kerf/tensor/control_flow.h"
#include "onnx/node.h"

namespace kerf::onnx {
namespace {

// One direction of a node.
class Cell {
 public:
  Cell(Node& x, int64_t direction, std::vector<std::string> activations)
      : x_(x),
        direction_(direction),
        activations_(std::move(activations)),
        units_(x[2].shape(is_quantized() ? 1 : 2)) {
    const std::vector<std::string> given = x.texts("activations");
    const size_t first = direction * activations_.size();
    if (given.empty()) return;
    Require(given.size() >= first + activations_.size(), "It names too few activations.");
    std::copy_n(given.begin() + static_cast<ptrdiff_t>(first), activations_.size(),
                activations_.begin());
  }

  Node& node() const { return x_; }
  int64_t units() const { return units_; }
  // A DynamicQuantizeLSTM's weights are transposed, and have their scales and zero points at the
  // end.
  bool is_quantized() const { return static_cast<bool>(x_.optional(8)); }
  // By the input's weights, which are input 1, or by the state's.
  Tensor Times(const Tensor& y, size_t weights) const {
    return is_quantized()
               ? DynamicProduct(y, own(weights), own(6 + 2 * weights), own(7 + 2 * weights))
               : Matmul(y, Transpose(own(weights)));
  }
  // Of an input that has an axis over the directions, or no tensor.
  Tensor own(size_t input) const { return x_.optional(input) ? x_[input][direction_] : Tensor(); }

  Tensor Gates(const Tensor& y, int64_t first, int64_t count = 1, int64_t axis = -1) const {
    return Along(y, axis, Range{first * units_, (first + count) * units_});
  }
  // Half 0 of the bias goes with the inputs, and half 1 with the state.
  Tensor Bias(int64_t half) const {
    return own(3) ? Reshape(own(3), {2, -1})[half]
                  : Zeros({x_[1].size(is_quantized() ? 2 : 1)}, x_[0].dtype());
  }

  Tensor Activate(size_t which, const Tensor& y) const {
    const Tensor clipped = x_.has("clip") ? Clip(y, -x_.number("clip"), x_.number("clip")) : y;
    const std::string& name = activations_[which];
    if (name == "Sigmoid") return Sigmoid(clipped);
    if (name == "Tanh") return Tanh(clipped);
    Require(name == "Relu", "Kerf does not implement its activation " + name + '.');
    return Relu(clipped);
  }

 private:
  Node& x_;
  int64_t direction_;
  std::vector<std::string> activations_;
  int64_t units_;
};

// Each takes the states and the step's projected inputs, which have both halves of the bias unless
// the cell adds the second itself.
struct Simple {
  static constexpr size_t kStates = 1;
  static constexpr bool kAddsBias = false;
  static std::vector<std::string> Activations() { return {"Tanh"}; }
  static TensorList Step(const Cell& cell, const TensorList& states, const Tensor& given) {
    return {cell.Activate(0, given + cell.Times(states[0], 2))};
  }
};

struct Gated {
  static constexpr size_t kStates = 1;
  static constexpr bool kAddsBias = true;
  static std::vector<std::string> Activations() { return {"Sigmoid", "Tanh"}; }
  static TensorList Step(const Cell& cell, const TensorList& states, const Tensor& given) {
    const Tensor& h = states[0];
    const auto recur = [&](const Tensor& y, int64_t first, int64_t count) {
      return Matmul(y, Transpose(cell.Gates(cell.own(2), first, count, 0))) +
             cell.Gates(cell.Bias(1), first, count);
    };
    const bool resets_after = cell.node().flag("linear_before_reset");
    const Tensor mixed = recur(h, 0, resets_after ? 3 : 2);
    const auto gate = [&](int64_t i) {
      return cell.Activate(0, cell.Gates(given, i) + cell.Gates(mixed, i));
    };
    const Tensor update = gate(0), reset = gate(1);
    const Tensor fresh =
        cell.Activate(1, cell.Gates(given, 2) + (resets_after ? reset * cell.Gates(mixed, 2)
                                                              : recur(reset * h, 2, 1)));
    return {(1 - update) * fresh + update * h};
  }
};

// Its gates are in the order input, output, forget, cell.
struct LongShortTerm {
  static constexpr size_t kStates = 2;
  static constexpr bool kAddsBias = false;
  static std::vector<std::string> Activations() { return {"Sigmoid", "Tanh", "Tanh"}; }
  static TensorList Step(const Cell& cell, const TensorList& states, const Tensor& given) {
    const Tensor sums = given + cell.Times(states[0], 2);
    const auto gate = [&](int64_t i, const Tensor& memory) {
      const Tensor peephole = cell.own(7);
      return cell.Activate(0, peephole ? cell.Gates(sums, i) + cell.Gates(peephole, i) * memory
                                       : cell.Gates(sums, i));
    };
    const Tensor input = gate(0, states[1]),
                 forget = cell.node().flag("input_forget") ? 1 - input : gate(2, states[1]);
    const Tensor memory = forget * states[1] + input * cell.Activate(1, cell.Gates(sums, 3));
    return {gate(1, memory) * cell.Activate(2, memory), memory};
  }
};

// Its outputs, and then its last states. Steps past a sequence's length give zeros.
template <typename Kind>
TensorList RunDirection(Node& x, int64_t direction, bool is_backwards, bool is_batch_first) {
  const Cell cell(x, direction, Kind::Activations());
  const Tensor steps = is_batch_first ? SwapAxes(x[0], 0, 1) : x[0];
  TensorList sequences = {cell.Times(steps, 1) +
                          (Kind::kAddsBias ? cell.Bias(0) : cell.Bias(0) + cell.Bias(1))},
             initial;
  if (x.optional(4))
    sequences.push_back(ExpandDims(ExpandDims(Arange(steps.size(0)), 1) < x[4], 2));
  for (size_t input = 5; input < 5 + Kind::kStates; ++input) {
    const Sizes sizes = {steps.size(1), cell.units()};
    initial.push_back(x.optional(input)
                          ? Reshape(Along(x[input], is_batch_first ? 1 : 0, direction), sizes)
                          : Zeros(sizes, x[0].dtype()));
  }
  const auto step = [&](const Tensors& carry, const Tensors& given) {
    TensorList states = Kind::Step(cell, carry.Flatten(), given[0]);
    if (given.size() == 1) return Scanned{states, states[0]};
    for (size_t i = 0; i < states.size(); ++i) states[i] = Where(given[1], states[i], carry[i]);
    return Scanned{states, Where(given[1], states[0], 0)};
  };
  const auto [last, outputs] = Scan(step, initial, sequences, is_backwards);
  return Tensors{outputs, last}.Flatten();
}

template <typename Kind>
Tensors Recur(Node& x) {
  x.Ignore("hidden_size");
  Require(x[0].rank() == 3 && x[1].rank() == 3 && x[2].rank() == 3,
          "Its input and its weights need three axes.");
  const std::string direction = x.choice("direction", {"forward", "reverse", "bidirectional"});
  const bool is_batch_first = x.flag("layout");
  std::vector<TensorList> directions = {
      RunDirection<Kind>(x, 0, direction == "reverse", is_batch_first)};
  if (direction == "bidirectional")
    directions.push_back(RunDirection<Kind>(x, 1, /*is_backwards=*/true, is_batch_first));
  TensorList results;
  for (size_t i = 0; i <= Kind::kStates; ++i) {
    TensorList parts;
    for (const TensorList& each : directions) parts.push_back(each[i]);
    const Tensor stacked = Stack(parts, -3);
    results.push_back(is_batch_first ? MoveAxis(stacked, -2, 0) : stacked);
  }
  return results;
}

constexpr OperatorRow kRows[] = {{"RNN", Recur<Simple>},
                                 {"GRU", Recur<Gated>},
                                 {"LSTM", Recur<LongShortTerm>},
                                 {"com.microsoft.DynamicQuantizeLSTM", Recur<LongShortTerm>}};

}  // namespace

std::span<const OperatorRow> RecurrentRows() { return kRows; }

}  // namespace kerf::onnx
