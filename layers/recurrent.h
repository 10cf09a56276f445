// Layers that run along the time axis of (batch, time, features...).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"
#include "kerf/layers/cells.h"

#define KERF_RNN_OPTIONS                                                                     \
  bool return_sequences = false;    /* Every step's output, and not just the last. */        \
  bool return_state = false;        /* The last states follow the output: use Apply. */      \
  bool go_backwards = false;        /* The outputs come in that order too. */                \
  bool stateful = false;            /* A batch starts from the states that the last left. */ \
  bool zero_output_for_mask = false /* Otherwise a masked step repeats the last output. */

namespace kerf::layers {

// Each of these starts from zeros, or from states that it is given:
//
//   lstm(x, {.arguments = {{"initial_state", Tensors{h, c}}}})
//
// As in Keras 3, such a call skips masked steps only if it is given the mask too: {.mask = m}.

struct RNNOptions {
  KERF_RNN_OPTIONS;
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> RNN(const Ref<Cell>& cell, const RNNOptions& options = {});

struct SimpleRNNOptions {
  ActivationFunction activation = "tanh";
  KERF_CELL_OPTIONS;
  KERF_RNN_OPTIONS;
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> SimpleRNN(std::int64_t units, const SimpleRNNOptions& options = {});

struct LSTMOptions {
  ActivationFunction activation = "tanh", recurrent_activation = "sigmoid";
  KERF_CELL_OPTIONS;
  bool unit_forget_bias = true;
  KERF_RNN_OPTIONS;
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> LSTM(std::int64_t units, const LSTMOptions& options = {});

struct GRUOptions {
  ActivationFunction activation = "tanh", recurrent_activation = "sigmoid";
  KERF_CELL_OPTIONS;
  KERF_RNN_OPTIONS;
  bool reset_after = true;
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> GRU(std::int64_t units, const GRUOptions& options = {});

struct ConvLSTMOptions {
  Ints strides = 1;
  std::string padding = "valid";  // Or "same".
  std::string data_format = "channels_last";
  Ints dilation_rate = 1;
  ActivationFunction activation = "tanh", recurrent_activation = "sigmoid";
  KERF_CELL_OPTIONS;
  bool unit_forget_bias = true;
  KERF_RNN_OPTIONS;
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> ConvLSTM1D(std::int64_t filters, const Ints& kernel_size,
                               const ConvLSTMOptions& options = {});
KERF_API Ref<Layer> ConvLSTM2D(std::int64_t filters, const Ints& kernel_size,
                               const ConvLSTMOptions& options = {});
KERF_API Ref<Layer> ConvLSTM3D(std::int64_t filters, const Ints& kernel_size,
                               const ConvLSTMOptions& options = {});

struct BidirectionalOptions {
  // Or "sum", "mul", "ave", or std::nullopt for two outputs.
  std::optional<std::string> merge_mode = "concat";
  Ref<Layer> backward_layer{};  // By default a copy of the layer, made from its config.
  KERF_LAYER_OPTIONS;
};
// `layer` is one of the above, and becomes the forward half. Its states come first.
KERF_API Ref<Layer> Bidirectional(const Ref<Layer>& layer,
                                  const BidirectionalOptions& options = {});

// What the stateful layers in a model or layer hand to the next batch, to read or to assign.
KERF_API std::vector<Variable> KeptStates(Layer& root);
// Zeroes them.
KERF_API void ResetStates(Layer& root);

}  // namespace kerf::layers
