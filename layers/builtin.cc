#include "layers/builtin.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "graph/keras_values.h"
#include "graph/layer_state.h"
#include "kerf/graph/registry.h"

namespace kerf::layers {
namespace {

constexpr const char* kLoraKeys[] = {"lora_rank", "lora_alpha"};

// The classes whose call has the parameter `mask` in Keras, and which take a single tensor.
constexpr std::string_view kMaskReaders[] = {"BatchNormalization",
                                             "Bidirectional",
                                             "ConvLSTM1D",
                                             "ConvLSTM2D",
                                             "ConvLSTM3D",
                                             "GlobalAveragePooling1D",
                                             "GRU",
                                             "Lambda",
                                             "LSTM",
                                             "Pipeline",
                                             "RNN",
                                             "SimpleRNN",
                                             "Softmax",
                                             "TimeDistributed"};

}  // namespace

NamedLayer::NamedLayer(std::string_view class_name, LayerOptions options)
    : Layer(std::move(options)), class_name_(class_name) {
  graph::LayerState::Of(*this).reads_mask = std::ranges::count(kMaskReaders, class_name) > 0;
}

// As in Keras, a config says nothing of LoRA unless there is some.
Config NamedLayer::GetConfig() const {
  Config config = Layer::GetConfig();
  for (const char* key : kLoraKeys) {
    if (config[key].is_null()) config.Take(key);
  }
  return config;
}

int NamedLayer::spatial_rank() const {
  return class_name_.at(class_name_.find_first_of("123")) - '0';
}

void NamedLayer::WeightKind::Describe(OptionList& options) const {
  options(name + "_initializer", initializer);
  options(name + "_regularizer", regularizer);
  options(name + "_constraint", constraint);
}

Variable NamedLayer::AddWeight(const std::string& name, Shape shape, const WeightKind& kind) {
  return AddWeight(name, std::move(shape), kind.initializer, {kind.regularizer, kind.constraint});
}

bool NamedLayer::is_quantized() const { return graph::LayerState::Of(*this).is_quantized(); }

Variable NamedLayer::AddInt8Weight(const std::string& name, Shape shape) {
  return AddWeight(name, std::move(shape), "zeros", {.dtype = DType::kInt8, .trainable = false});
}

void NamedLayer::AddCodes(const std::string& name, const Quantization& kind,
                          QuantizedMatrix& matrix) {
  matrix.is_packed = kind.is_int4();
  matrix.codes = AddInt8Weight(name, kind.CodesShape(matrix));
}

void NamedLayer::AddScales(const std::string& name, const Quantization& kind,
                           QuantizedMatrix& matrix) {
  matrix.scale = AddScale(name + "_scale", kind.ScaleShape(matrix));
  if (!kind.has_groups()) return;
  // A reverse embedding shares the groups, and Keras 3.15 has floats for its zero points.
  matrix.zero = matrix.groups ? AddScale(name + "_zero", matrix.scale.shape())
                              : AddInt8Weight(name + "_zero", matrix.scale.shape());
  if (!matrix.groups)
    matrix.groups = AddWeight("g_idx", {matrix.shape[matrix.summed_axis]}, "zeros",
                              {.dtype = DType::kFloat32, .trainable = false});
}

Variable NamedLayer::AddScale(const std::string& name, Shape shape) {
  return AddWeight(name, std::move(shape), "ones", {.trainable = false});
}

void NamedLayer::FixAxes(const Shape& input, const Ints& axes) {
  InputSpec spec = {.ndim = input.size()};
  for (const int64_t axis : axes) {
    spec.axes[axis] = SizesAlong(input, axis)[0];
    if (spec.axes[axis] == kNone) {
      throw Error(fmt::format("The size of the axis {} must be known.", axis));
    }
  }
  set_input_spec(std::move(spec));
}

void NamedLayer::DescribeActivation(OptionList& options, ActivationFunction& activation) {
  options("activation", activation);
  activation_ = activation;
  if (!activation_layer_ && activation.has_name() &&
      activation.GetConfig()["module"] == "keras.layers") {
    activation_layer_ = Track("activation", DeserializeLayer(activation.GetConfig()));
  }
}

Tensor NamedLayer::Activated(const Tensor& x) const {
  return activation_layer_ ? activation_layer_(x) : Activate(activation_, x);
}

void NamedLayer::DescribeLora(OptionList& options) {
  for (const char* key : kLoraKeys) {
    Config value = lora_[key];
    options(key, value);
    lora_.Set(key, value);
  }
}

Variable NamedLayer::AddKernel(const std::string& name, Shape shape, const WeightKind& kind) {
  return AddWeight(
      name, std::move(shape), kind.initializer,
      {kind.regularizer, kind.constraint, {}, /*trainable=*/lora_.Get("lora_rank", 0) <= 0});
}

// Keras zeroes both factors when it loads them, after which neither has a gradient.
void NamedLayer::AddLora(const Variable& kernel) {
  const auto rank = lora_.Get<int64_t>("lora_rank", 0);
  if (rank <= 0 || is_quantized()) return;
  Shape shape = kernel.shape();
  const int64_t outputs = std::exchange(shape.at(shape.size() - 1), rank);
  graph::LayerState::Of(*this).lora = {
      kernel, AddWeight("lora_" + kernel.name() + "_a", shape, "he_uniform"),
      AddWeight("lora_" + kernel.name() + "_b", {rank, outputs}, "zeros"),
      lora_.Get("lora_alpha", static_cast<double>(rank)) / static_cast<double>(rank)};
}

Tensor NamedLayer::WithLora(const Variable& kernel) const {
  const std::optional<graph::LowRankUpdate>& lora = graph::LayerState::Of(*this).lora;
  return lora ? lora->Merged() : Tensor(kernel);
}

void NamedLayer::RefuseToTrainLora() const {
  if (training() && trainable() && is_quantized() && lora_.Get("lora_rank", 0) > 0) {
    throw Error(
        "It is quantized and has a lora_rank. Freeze it, or train it on the Keras backend.");
  }
}

void RegisterBuiltin(const std::string& class_name, std::function<std::shared_ptr<Layer>()> make) {
  RegisterLayer(class_name, [make = std::move(make)](const Config& options) {
    Ref<Layer> layer(make());
    layer->Configure(options);
    return layer;
  });
}

void DescribeSizes(OptionList& options, std::string_view key, Ints& sizes, int rank) {
  const auto spell_out = [&] {
    if (sizes.size() == 1) sizes.resize(rank, Ints(sizes)[0]);
  };
  spell_out();
  options(key, sizes);
  spell_out();
  if (std::ssize(sizes) != rank || std::ranges::min(sizes) < 1) {
    throw Error(fmt::format("{} needs one positive number{}, but is {}.", key,
                            rank == 1 ? "" : fmt::format(", or {}", rank), ShapeToString(sizes)));
  }
}

void DescribeShape(OptionList& options, std::string_view key, Shape& shape) {
  Config config = shape.empty() ? Config() : graph::ShapeToConfig(shape);
  options(key, config);
  if (config.is_number()) config = Config::List(1, config);
  shape = config.is_null() ? Shape() : graph::ShapeFromConfig(config);
}

void DescribeAxes(OptionList& options, std::string_view key, Ints& axes) {
  Config config = graph::AxesToConfig(axes);
  options(key, config);
  axes = graph::AxesFromConfig(config);
}

void RequireOneOf(std::string_view key, std::string_view value,
                  std::initializer_list<std::string_view> choices) {
  if (std::ranges::count(choices, value) > 0) return;
  throw Error(fmt::format(R"({} must be one of "{}", but is "{}".)", key,
                          fmt::join(choices.begin(), choices.end(), R"(", ")"), value));
}

void DescribeDataFormat(OptionList& options, std::string& data_format) {
  options("data_format", data_format);
  RequireOneOf("data_format", data_format, {"channels_last", "channels_first"});
}

Ints SpatialAxes(std::string_view data_format, int rank) {
  Ints axes;
  for (int axis = 0; axis < rank; ++axis)
    axes.push_back(axis + (ChannelsFirst(data_format) ? 2 : 1));
  return axes;
}

Ints SortedAxes(const Ints& axes, size_t rank) {
  Ints sorted = axes;
  const auto count = static_cast<int64_t>(rank);
  for (int64_t& axis : sorted) {
    if (axis < -count || axis >= count) throw Error(fmt::format("There is no axis {}.", axis));
    if (axis < 0) axis += count;
  }
  std::ranges::sort(sorted);
  return sorted;
}

Shape SizesAlong(const Shape& shape, const Ints& axes) {
  Shape sizes;
  for (const int64_t axis : SortedAxes(axes, shape.size())) sizes.push_back(shape[axis]);
  return sizes;
}

Tensor Along(const Tensor& parameter, const Tensor& x, const Ints& axes) {
  if (axes.empty()) return parameter;
  const Ints sorted = SortedAxes(axes, x.rank());
  Shape shape(x.rank() - sorted[0], 1);
  for (const int64_t axis : sorted) shape[axis - sorted[0]] = x.shape(axis);
  return kerf::Reshape(parameter, shape);
}

Tensor JoinBatch(const Tensor& x) {
  Sizes sizes = x.sizes();
  sizes.at(1) = sizes[0] * sizes.at(1);
  sizes.erase(sizes.begin());
  return kerf::Reshape(x, sizes);
}

Tensor SplitBatch(const Tensor& y, const Tensor& original) {
  Sizes sizes = y.sizes();
  sizes.at(0) = original.size(1);
  sizes.insert(sizes.begin(), original.size(0));
  return kerf::Reshape(y, sizes);
}

}  // namespace kerf::layers
