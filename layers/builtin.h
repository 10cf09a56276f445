// What the library's own layers have in common: a class name, a struct of options, a registration.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "kerf/graph/layer.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "layers/quantization.h"

namespace kerf::layers {

// One C++ class may serve several of Keras's, such as Conv1D to Conv3D, so it is told which it is.
class NamedLayer : public Layer {
 public:
  std::string class_name() const final { return class_name_; }
  Config GetConfig() const override;

 protected:
  NamedLayer(std::string_view class_name, LayerOptions options);

  // 2 for "Conv2DTranspose".
  int spatial_rank() const;

  // One of the layer's weights, as its options describe it.
  struct WeightKind {
    std::string name;  // What the options' names begin with.
    Initializer& initializer;
    Regularizer& regularizer;
    Constraint& constraint;

    void Describe(OptionList& options) const;
  };
  using Layer::AddWeight;
  Variable AddWeight(const std::string& name, Shape shape, const WeightKind& kind);

  // Whether the dtype policy is int8 or int4, in which case the functions below make the kernel.
  bool is_quantized() const;
  Variable AddInt8Weight(const std::string& name, Shape shape);
  Variable AddScale(const std::string& name, Shape shape);
  // A file has a layer's bias between these two.
  void AddCodes(const std::string& name, const Quantization& kind, QuantizedMatrix& matrix);
  void AddScales(const std::string& name, const Quantization& kind, QuantizedMatrix& matrix);

  // Demands the rank of `input`, and its size on each of `axes`, which must be known.
  void FixAxes(const Shape& input, const Ints& axes);

  // Keras lets a layer serve as the activation, and then counts its weights among this one's.
  void DescribeActivation(OptionList& options, ActivationFunction& activation);
  Tensor Activated(const Tensor& x) const;

  // With a lora_rank the kernel is frozen, and AddLora, after the other weights, adds its update.
  void DescribeLora(OptionList& options);
  Variable AddKernel(const std::string& name, Shape shape, const WeightKind& kind);
  void AddLora(const Variable& kernel);
  Tensor WithLora(const Variable& kernel) const;
  // Kerf has no factors for a kernel that is quantized.
  void RefuseToTrainLora() const;

 private:
  std::string class_name_;
  ActivationFunction activation_;
  Ref<Layer> activation_layer_;
  Config lora_;
};

template <typename Options>
class Builtin : public NamedLayer {
 protected:
  Builtin(std::string_view class_name, const Options& options)
      : NamedLayer(class_name, LayerOptions::From(options)), options_(options) {
    options_.weights.clear();
  }

  Options options_;
};

// The WeightKind of options_.<name>_initializer, <name>_regularizer and <name>_constraint.
#define KERF_WEIGHT_KIND(name)                                      \
  (NamedLayer::WeightKind{#name, this->options_.name##_initializer, \
                          this->options_.name##_regularizer, this->options_.name##_constraint})

void RegisterBuiltin(const std::string& class_name, std::function<std::shared_ptr<Layer>()> make);

// Lets files name each of `class_names`, for which T is constructed from that name alone.
template <typename T>
bool Register(std::initializer_list<const char*> class_names) {
  for (const char* class_name : class_names) {
    RegisterBuiltin(class_name, [class_name] { return std::make_shared<T>(class_name); });
  }
  return true;
}

// Options that several families have.

// `rank` positive numbers, for which one will do.
void DescribeSizes(OptionList& options, std::string_view key, Ints& sizes, int rank);
// May hold kNone, and is null when empty.
void DescribeShape(OptionList& options, std::string_view key, Shape& shape);
// Written as a number if there is one.
void DescribeAxes(OptionList& options, std::string_view key, Ints& axes);
void RequireOneOf(std::string_view key, std::string_view value,
                  std::initializer_list<std::string_view> choices);
void DescribeDataFormat(OptionList& options, std::string& data_format);

inline bool ChannelsFirst(std::string_view data_format) { return data_format == "channels_first"; }
inline int64_t ChannelAxis(std::string_view data_format) {
  return ChannelsFirst(data_format) ? 1 : -1;
}
Ints SpatialAxes(std::string_view data_format, int rank);

// Counted from zero, and ascending.
Ints SortedAxes(const Ints& axes, size_t rank);
Shape SizesAlong(const Shape& shape, const Ints& axes);
// `parameter` has the sizes of `x` along `axes`. This gives it a shape to broadcast against x.
Tensor Along(const Tensor& parameter, const Tensor& x, const Ints& axes);

// Makes one axis of the first two, and then gives a result those of `original` again.
Tensor JoinBatch(const Tensor& x);
Tensor SplitBatch(const Tensor& y, const Tensor& original);

// keras.backend.epsilon(), which keeps divisors off zero.
inline constexpr double kEpsilon = 1e-7;
// What Keras puts in place of a masked logit. It is finite, in case every logit is masked.
inline constexpr double kMaskedLogit = -1e9;

inline Tensor Activate(const ActivationFunction& activation, const Tensor& x) {
  return activation ? activation(x) : x;
}

}  // namespace kerf::layers
