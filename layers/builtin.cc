#include "layers/builtin.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/keras_values.h"
#include "kerf/graph/registry.h"

namespace kerf::layers {

NamedLayer::NamedLayer(std::string_view class_name, LayerOptions options)
    : Layer(std::move(options)), class_name_(class_name) {}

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

void DescribeDataFormat(OptionList& options, std::string& data_format) {
  options("data_format", data_format);
  options.Require(ChannelsFirst(data_format) || data_format == "channels_last",
                  R"(data_format must be "channels_last" or "channels_first")");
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

}  // namespace kerf::layers
