// The options of Keras's own cells, which layers such as LSTM list as theirs.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "kerf/layers/cells.h"
#include "kerf/tensor/nn.h"

namespace kerf::layers {

struct CellFormula {
  enum Kind : uint8_t { kSimple, kLstm, kGru };

  // `class_name` is that of a cell or of a layer.
  explicit CellFormula(std::string_view class_name);

  template <typename Options>
  CellFormula(std::string_view class_name, int64_t units, const Options& from)
      : CellFormula(class_name) {
    this->units = units;
    activation = from.activation;
    use_bias = from.use_bias;
    kernel_initializer = from.kernel_initializer;
    recurrent_initializer = from.recurrent_initializer;
    bias_initializer = from.bias_initializer;
    kernel_regularizer = from.kernel_regularizer;
    recurrent_regularizer = from.recurrent_regularizer;
    bias_regularizer = from.bias_regularizer;
    kernel_constraint = from.kernel_constraint;
    recurrent_constraint = from.recurrent_constraint;
    bias_constraint = from.bias_constraint;
    dropout = from.dropout;
    recurrent_dropout = from.recurrent_dropout;
    seed = from.seed;
    if constexpr (requires { from.recurrent_activation; }) {
      recurrent_activation = from.recurrent_activation;
    }
    if constexpr (requires { from.unit_forget_bias; }) unit_forget_bias = from.unit_forget_bias;
    if constexpr (requires { from.reset_after; }) reset_after = from.reset_after;
  }

  void Describe(OptionList& options);
  std::string_view cell_class() const;
  Ref<Cell> MakeCell(LayerOptions options) const;

  Kind kind = kSimple;
  int64_t units = 0;
  ActivationFunction activation = "tanh", recurrent_activation = "sigmoid";
  KERF_CELL_OPTIONS;
  bool unit_forget_bias = true, reset_after = true;

  // With spatial axes, the kernels convolve.
  int spatial_rank = 0;
  Ints kernel_size = 1;
  WindowOptions window = {.strides = 1};
};

// `layer` as a cell, or an Error that says how to write one.
Ref<Cell> AsCell(const Ref<Layer>& layer);

}  // namespace kerf::layers
