// The steps of recurrent layers: Keras's cells, and the base class of your own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

// The options that all cells share. A dropout mask is drawn once for each sequence.
#define KERF_CELL_OPTIONS                                                                          \
  bool use_bias = true;                                                                            \
  ::kerf::Initializer kernel_initializer = "glorot_uniform", recurrent_initializer = "orthogonal", \
                      bias_initializer = "zeros";                                                  \
  ::kerf::Regularizer kernel_regularizer{}, recurrent_regularizer{}, bias_regularizer{};           \
  ::kerf::Constraint kernel_constraint{}, recurrent_constraint{}, bias_constraint{};               \
  double dropout = 0, recurrent_dropout = 0;                                                       \
  std::optional<std::int64_t> seed {}

namespace kerf::layers {

// Your own cell overrides Build, which gets the shape of one step's input, state_size and Step.
// Called as a layer, a cell takes the argument "states" and gives {output, states}.
class KERF_API Cell : public Layer {
 public:
  using Layer::Layer;

  using States = std::vector<Tensor>;
  struct Stepped {
    Tensor output;
    States states;
  };
  // The cell's work on one batch of sequences. `project` is the part that needs no state, and so
  // can take all steps at once, along a further axis in front. `step` gets one step of its result.
  struct Recurrence {
    std::function<Tensor(const Tensor& input)> project;
    std::function<Stepped(const Tensor& projected, const States& states)> step;
  };

  // The features of each state.
  virtual Ints state_size() const = 0;
  // By default, zeros.
  virtual States InitialStates(std::int64_t batch);
  // By default it projects nothing, and steps by Step.
  virtual Recurrence Begin(std::int64_t batch);
  // What an RNN calls. By default they ask for the batch's number, and call the two above.
  virtual States InitialStatesFor(const Size& batch) { return InitialStates(batch.number()); }
  virtual Recurrence BeginFor(const Size& batch) { return Begin(batch.number()); }

  // Once the cell is built: its output, and which of the states that is, if any.
  TensorSpec output_spec(std::int64_t batch) const;
  std::optional<std::size_t> output_state() const { return output_state_; }

  std::vector<std::string> argument_names() const override { return {"states", "training"}; }

 protected:
  virtual Stepped Step(const Tensor& input, const States& states) = 0;

 private:
  using Layer::Call;
  Tensors Call(const Tensors& inputs, const Arguments& arguments) final;

  TensorSpec output_spec_;
  std::optional<std::size_t> output_state_;
};

struct SimpleRNNCellOptions {
  ActivationFunction activation = "tanh";
  KERF_CELL_OPTIONS;
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Cell> SimpleRNNCell(std::int64_t units, const SimpleRNNCellOptions& options = {});

struct LSTMCellOptions {
  ActivationFunction activation = "tanh", recurrent_activation = "sigmoid";
  KERF_CELL_OPTIONS;
  bool unit_forget_bias = true;  // Starts the forget gate's bias at one.
  KERF_LAYER_OPTIONS;
};
// Its states are the output and the memory.
KERF_API Ref<Cell> LSTMCell(std::int64_t units, const LSTMCellOptions& options = {});

struct GRUCellOptions {
  ActivationFunction activation = "tanh", recurrent_activation = "sigmoid";
  KERF_CELL_OPTIONS;
  bool reset_after = true;  // Applies the reset gate after the recurrent kernel, not before.
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Cell> GRUCell(std::int64_t units, const GRUCellOptions& options = {});

// Each cell's output is the next one's input. The states are those of all the cells, in order.
KERF_API Ref<Cell> StackedRNNCells(std::vector<Ref<Cell>> cells, const LayerOptions& options = {});

}  // namespace kerf::layers
