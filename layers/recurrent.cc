#include "kerf/layers/recurrent.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/call_stack.h"
#include "graph/naming.h"
#include "kerf/graph/registry.h"
#include "kerf/tensor/control_flow.h"
#include "layers/builtin.h"
#include "layers/cell_formula.h"

namespace kerf::layers {
namespace {

using States = Cell::States;

States InitialStateAmong(const Arguments& arguments) {
  const auto given = arguments.tensors.find("initial_state");
  return given == arguments.tensors.end() ? States() : given->second.Flatten();
}

// Keras 3 hands a layer the mask of its input only if the call has no other tensor.
Tensor MaskToApply(const Tensor& x, const States& given) {
  return given.empty() || graph::CallStack::Current().frames.back().given_mask ? x.mask()
                                                                               : Tensor();
}

// `x` where `mask`, which has x's leading axes, is true.
Tensor Unmasked(Tensor mask, const Tensor& x, const Tensor& otherwise) {
  while (mask.rank() < x.rank()) mask = ExpandDims(mask, -1);
  return Where(mask, x, otherwise);
}

// Serves RNN, which is given a cell, and the layers that make theirs from a formula.
class RecurrentLayer : public NamedLayer {
 public:
  explicit RecurrentLayer(const char* class_name)
      : RecurrentLayer(class_name, RNNOptions(), CellFormula(class_name)) {}

  template <typename Options>
  RecurrentLayer(const char* class_name, const Options& options, CellFormula formula,
                 Ref<Layer> cell = {})
      : NamedLayer(class_name, LayerOptions::From(options)),
        flags{options.return_sequences, options.return_state, options.go_backwards,
              options.stateful, options.zero_output_for_mask},
        formula_(std::move(formula)),
        cell_(std::move(cell)) {
    Track("cell", &cell_);
    set_input_spec(takes_cell() ? InputSpec{.min_ndim = 3}
                                : InputSpec{.ndim = formula_.spatial_rank + 3});
    set_supports_masking(true);
  }

  std::vector<std::string> argument_names() const override {
    return {"initial_state", "mask", "training"};
  }

  const std::vector<Variable>& kept() const { return kept_; }

  struct {
    KERF_RNN_OPTIONS;
  } flags;

 private:
  bool takes_cell() const { return class_name() == "RNN"; }

  void Describe(OptionList& options) override {
    if (takes_cell()) {
      options("cell", cell_);
      AsCell(cell_);
    } else {
      formula_.Describe(options);
    }
    options("return_sequences", flags.return_sequences)("return_state", flags.return_state);
    options("go_backwards", flags.go_backwards)("stateful", flags.stateful);
    options("zero_output_for_mask", flags.zero_output_for_mask);
    options.Ignore("unroll").Ignore("use_cudnn").IfSet("revised_drops_mask", drops_mask_);
  }

  void Build(const Shape& input) override {
    if (flags.stateful && input[0] == kNone) {
      throw Error("A stateful layer needs a fixed batch size. Give the Input one.");
    }
    if (!cell_) {
      cell_ =
          formula_.MakeCell({.dtype = dtype(), .name = graph::SnakeCase(formula_.cell_class())});
    }
    Shape step = input;
    step.erase(step.begin() + 1);
    cell_->BuildFor(step);
    if (takes_cell()) return;
    InputSpec spec = {.ndim = input.size()};
    for (int64_t axis = 2; axis < std::ssize(input); ++axis) {
      spec.axes[axis - std::ssize(input)] = input[axis];
    }
    set_input_spec(spec);
  }

  States StartingStates(Cell& cell, const Size& batch, States given) {
    States fresh = cell.InitialStatesFor(batch);
    if (flags.stateful) {
      // As in Keras they are no weights, so no file holds them.
      for (size_t i = kept_.size(); i < fresh.size(); ++i) {
        kept_.emplace_back("rnn_state", Array::Zeros(fresh[i].shape(), fresh[i].dtype()),
                           VariableOptions{.trainable = false});
      }
      if (!kept_.empty() && batch.number() != kNone && batch.number() != kept_[0].shape(0)) {
        throw Error(fmt::format("It is stateful, so every batch must have {} sequences.",
                                kept_[0].shape(0)));
      }
      for (size_t i = 0; i < fresh.size(); ++i) fresh[i] = kept_[i].Read();
    }
    if (given.empty()) return fresh;
    if (given.size() != fresh.size()) {
      throw Error(
          fmt::format("It has {} states, but initial_state has {}.", fresh.size(), given.size()));
    }
    for (size_t i = 0; i < given.size(); ++i) {
      const auto agree = [](const Size& a, const Size& b) {
        return a == b || std::min(a.number(), b.number()) == kNone;
      };
      if (!std::ranges::equal(given[i].sizes(), fresh[i].sizes(), agree)) {
        throw Error(fmt::format("Its state {} has shape {}, but that of initial_state has {}.", i,
                                ShapeToString(fresh[i].shape()), ShapeToString(given[i].shape())));
      }
      given[i] = Cast(given[i], fresh[i].dtype()) + ZerosLike(fresh[i]);
    }
    return given;
  }

  Tensors Call(const Tensors& inputs, const Arguments& arguments) override {
    Cell& cell = *AsCell(cell_);
    const Tensor& x = inputs.leaf();
    const Size batch = x.size(0);
    const States given = InitialStateAmong(arguments);
    Tensor mask = MaskToApply(x, given);
    while (mask && mask.rank() > 2) mask = Any(mask, -1);

    States initial = StartingStates(cell, batch, given);
    const size_t state_count = initial.size();
    // A masked step repeats the output, from zeros on. That is carried too, unless a state is it.
    const bool from_zeros = given.empty() && !flags.stateful;
    const size_t output =
        !mask || from_zeros ? cell.output_state().value_or(state_count) : state_count;
    if (output == state_count) {
      const TensorSpec spec = cell.output_spec(kNone);
      Sizes sizes = spec.shape;
      sizes[0] = batch;
      initial.push_back(Zeros(sizes, spec.dtype));
    }

    const Cell::Recurrence recurrence = cell.BeginFor(batch);
    std::vector<Tensor> sequences = {recurrence.project(SwapAxes(x, 0, 1))};
    if (mask) sequences.push_back(SwapAxes(mask, 0, 1));
    const auto step = [&](const Tensors& carry, const Tensors& now) {
      States states = carry.Flatten();
      states.resize(state_count);
      auto [y, next] = recurrence.step(now[0], states);
      if (output == state_count) next.push_back(y);
      for (size_t i = 0; mask && i < std::min(next.size(), carry.size()); ++i) {
        next[i] = Unmasked(now[1], next[i], carry[i]);
      }
      return Scanned{next, flags.return_sequences ? Tensors(next.at(output)) : Tensors()};
    };
    const auto [last, outputs] = Scan(step, initial, sequences, flags.go_backwards);

    Tensor y = flags.return_sequences ? SwapAxes(outputs.leaf(), 0, 1) : last[output];
    if (mask && flags.zero_output_for_mask) {
      y = Unmasked(flags.return_sequences ? mask : mask[{kAll, flags.go_backwards ? 0 : -1}], y, 0);
    }
    if (flags.return_sequences && flags.go_backwards) y = Flip(y, 1);
    std::vector<Tensor> results = {y};
    for (size_t i = 0; i < state_count; ++i) {
      if (flags.stateful) kept_[i].Assign(last[i]);
      results.push_back(last[i]);
    }
    return flags.return_state ? Tensors(results) : Tensors(y);
  }

  Tensors ComputeMask(const Tensors& inputs) override {
    return flags.return_sequences && !drops_mask_ ? inputs.leaf().mask() : Tensor();
  }

  CellFormula formula_;
  Ref<Layer> cell_;
  std::vector<Variable> kept_;
  bool drops_mask_ = false;  // Keras 3.16 uses the mask, but does not pass it on.
};

class BidirectionalLayer : public NamedLayer {
 public:
  explicit BidirectionalLayer(const char* class_name, Ref<Layer> layer = {},
                              const BidirectionalOptions& options = {})
      : NamedLayer(class_name, LayerOptions::From(options)),
        merge_mode_(options.merge_mode),
        forward_(std::move(layer)),
        backward_(options.backward_layer) {
    Track("forward_layer", &forward_);
    Track("backward_layer", &backward_);
    set_supports_masking(true);
  }

  std::vector<std::string> argument_names() const override { return forward_->argument_names(); }

 private:
  static auto& FlagsOf(const Ref<Layer>& layer) {
    const auto recurrent = layer.As<RecurrentLayer>();
    if (!recurrent) throw Error("It must wrap a recurrent layer, such as LSTM or RNN.");
    return recurrent->flags;
  }

  void Describe(OptionList& options) override {
    options("merge_mode", merge_mode_)("layer", forward_)("backward_layer", backward_);
    if (merge_mode_) RequireOneOf("merge_mode", *merge_mode_, {"concat", "sum", "mul", "ave"});
    auto& forward = FlagsOf(forward_);
    if (!backward_) {
      std::string name = forward_->name();
      if (name.starts_with("forward_")) name.erase(0, name.find('_') + 1);
      backward_ = DeserializeLayer(SerializeLayer(*forward_));
      backward_->set_name("backward_" + name);
      forward_->set_name("forward_" + name);
      FlagsOf(backward_).go_backwards = !forward.go_backwards;
    }
    auto& backward = FlagsOf(backward_);
    options.Require(forward.go_backwards != backward.go_backwards,
                    "Exactly one of its layers must have go_backwards");
    options.Require(forward.return_sequences == backward.return_sequences &&
                        forward.return_state == backward.return_state &&
                        forward.stateful == backward.stateful,
                    "Its layers must agree on return_sequences, return_state and stateful");
    forward.zero_output_for_mask = backward.zero_output_for_mask = forward.return_sequences;
  }

  std::vector<Tensor> Merge(const Tensor& a, const Tensor& b) const {
    if (!merge_mode_) return {a, b};
    if (merge_mode_ == "concat") return {Concatenate({a, b}, -1)};
    if (merge_mode_ == "mul") return {a * b};
    return {merge_mode_ == "sum" ? a + b : (a + b) / 2};
  }

  Tensors Call(const Tensors& inputs, const Arguments& arguments) override {
    const States given = InitialStateAmong(arguments);
    const auto middle = given.begin() + std::ssize(given) / 2;
    const auto run = [&](const Ref<Layer>& layer, const States& initial) {
      CallOptions options = {.arguments = {{"initial_state", Tensors(initial)}}};
      if (const Tensor mask = MaskToApply(inputs.leaf(), given)) options.mask = mask;
      return layer->Apply(inputs, options).Flatten();
    };
    const std::vector<Tensor> ahead = run(forward_, {given.begin(), middle});
    const std::vector<Tensor> back = run(backward_, {middle, given.end()});
    std::vector<Tensor> results =
        Merge(ahead[0], FlagsOf(forward_).return_sequences ? Flip(back[0], 1) : back[0]);
    for (Tensor& y : results) y = y.WithMask(ahead[0].mask());
    results.insert(results.end(), ahead.begin() + 1, ahead.end());
    results.insert(results.end(), back.begin() + 1, back.end());
    return results.size() == 1 ? Tensors(results[0]) : Tensors(results);
  }

  Tensors ComputeMask(const Tensors& /*inputs*/) override { return {}; }

  std::optional<std::string> merge_mode_;
  Ref<Layer> forward_, backward_;
};

Ref<Layer> ConvLSTM(const char* class_name, int64_t filters, const Ints& kernel_size,
                    const ConvLSTMOptions& options) {
  CellFormula formula(class_name, filters, options);
  formula.kernel_size = kernel_size;
  formula.window = {options.strides, options.padding, options.data_format, options.dilation_rate};
  return Make<RecurrentLayer>(class_name, options, formula);
}

const bool kRegistered = Register<RecurrentLayer>({"RNN", "SimpleRNN", "LSTM", "GRU", "ConvLSTM1D",
                                                   "ConvLSTM2D", "ConvLSTM3D"}) &&
                         Register<BidirectionalLayer>({"Bidirectional"});

}  // namespace

Ref<Layer> RNN(const Ref<Cell>& cell, const RNNOptions& options) {
  return Make<RecurrentLayer>("RNN", options, CellFormula("RNN"), cell);
}

Ref<Layer> SimpleRNN(int64_t units, const SimpleRNNOptions& options) {
  return Make<RecurrentLayer>("SimpleRNN", options, CellFormula("SimpleRNN", units, options));
}

Ref<Layer> LSTM(int64_t units, const LSTMOptions& options) {
  return Make<RecurrentLayer>("LSTM", options, CellFormula("LSTM", units, options));
}

Ref<Layer> GRU(int64_t units, const GRUOptions& options) {
  return Make<RecurrentLayer>("GRU", options, CellFormula("GRU", units, options));
}

Ref<Layer> ConvLSTM1D(int64_t filters, const Ints& kernel_size, const ConvLSTMOptions& options) {
  return ConvLSTM("ConvLSTM1D", filters, kernel_size, options);
}

Ref<Layer> ConvLSTM2D(int64_t filters, const Ints& kernel_size, const ConvLSTMOptions& options) {
  return ConvLSTM("ConvLSTM2D", filters, kernel_size, options);
}

Ref<Layer> ConvLSTM3D(int64_t filters, const Ints& kernel_size, const ConvLSTMOptions& options) {
  return ConvLSTM("ConvLSTM3D", filters, kernel_size, options);
}

Ref<Layer> Bidirectional(const Ref<Layer>& layer, const BidirectionalOptions& options) {
  return Make<BidirectionalLayer>("Bidirectional", layer, options);
}

std::vector<Variable> KeptStates(Layer& root) {
  std::vector<Variable> states;
  const auto add = [&](const Ref<Module>& module) {
    if (const auto layer = module.As<RecurrentLayer>()) {
      states.insert(states.end(), layer->kept().begin(), layer->kept().end());
    }
  };
  add(root);
  for (const Member& member : root.Flatten({.key = [](const std::string&) { return ""; }})) {
    add(member.module);
  }
  return states;
}

void ResetStates(Layer& root) {
  for (const Variable& state : KeptStates(root)) state.Assign(0);
}

}  // namespace kerf::layers
