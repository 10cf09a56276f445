#include "graph/keras_values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "tensor/tensor_impl.h"

namespace kerf::graph {
namespace {

Config Tagged(std::string_view class_name, Config config) {
  return {{"class_name", class_name}, {"config", std::move(config)}};
}

Index IndexFromConfig(const Config& config) {
  if (config.is_null()) return kNewAxis;
  if (config["class_name"] == "__ellipsis__") return kEllipsis;
  if (config["class_name"] != "__slice__") return config.As<int64_t>();
  const Config& slice = config["config"];
  return Range{slice.Get<std::optional<int64_t>>("start"),
               slice.Get<std::optional<int64_t>>("stop"), slice.Get<int64_t>("step", 1)};
}

// Keras writes an array as nested lists.
Config NestedLists(const Array& array, int axis, int64_t& position) {
  if (axis == array.rank()) {
    const Array element = array.Reshape({-1}).Rows(position, position + 1);
    ++position;
    if (array.dtype() == DType::kBool) return element.At(0) != 0;
    // A double cannot hold every int64, nor an int64 every uint64.
    if (IsFloat(array.dtype()) || (array.dtype() == DType::kUInt64 && element.At(0) >= 0x1p63))
      return element.At(0);
    return element.ToVector<int64_t>()[0];
  }
  Config::List items;
  for (int64_t i = 0; i < array.shape()[axis]; ++i) {
    items.push_back(NestedLists(array, axis + 1, position));
  }
  return items;
}

// The numbers of nested lists.
struct Elements {
  Shape shape;
  std::vector<double> values;
  std::vector<int64_t> integers;  // Those written as integers, which a double could round.

  void Read(const Config& config, size_t axis = 0) {
    if (!config.is_list()) {
      values.push_back(config.is_bool() ? config.As<bool>() : config.As<double>());
      if (config.is_integer()) integers.push_back(config.As<int64_t>());
      return;
    }
    if (axis == shape.size()) shape.push_back(std::ssize(config.items()));
    for (const Config& item : config.items()) Read(item, axis + 1);
  }

  Array As(DType dtype) const {
    const bool is_exact = IsInteger(dtype) && integers.size() == values.size();
    return (is_exact ? Array(shape, integers) : Array(shape, values)).AsType(dtype);
  }
};

}  // namespace

const Config& Untupled(const Config& config) {
  return config["class_name"] == "__tuple__" ? config["config"]["value"] : config;
}

Config ShapeToConfig(const Shape& shape) {
  Config::List sizes;
  for (const int64_t size : shape) sizes.push_back(size == kNone ? Config() : Config(size));
  return sizes;
}

Shape ShapeFromConfig(const Config& config) {
  Shape shape;
  for (const Config& size : Untupled(config).items()) {
    shape.push_back(size.is_null() ? kNone : size.As<int64_t>());
  }
  ElementCount(shape);  // It refuses impossible sizes.
  return shape;
}

Config AxesToConfig(const Ints& axes) {
  return axes.empty() ? Config() : (axes.size() == 1 ? axes[0] : Config(axes));
}

Ints AxesFromConfig(const Config& config) {
  if (config.is_null()) return {};
  return config.is_number() ? Ints(config.As<int64_t>()) : Ints(Untupled(config).As<Shape>());
}

std::vector<Index> IndicesFromConfig(const Config& config) {
  const Config& key = Untupled(config);
  if (!key.is_list()) return {IndexFromConfig(key)};
  std::vector<Index> indices;
  for (const Config& item : key.items()) indices.push_back(IndexFromConfig(item));
  return indices;
}

Config IndicesToConfig(const std::vector<Index>& indices) {
  Config::List items;
  for (const Index& index : indices) {
    if (const auto* range = std::get_if<Range>(&index)) {
      const auto end = [](const std::optional<Size>& size) {
        return size ? Config(size->number()) : Config();
      };
      items.push_back(Tagged(
          "__slice__",
          {{"start", end(range->start)}, {"stop", end(range->stop)}, {"step", range->step}}));
    } else if (const auto* position = std::get_if<int64_t>(&index)) {
      items.emplace_back(*position);
    } else {
      items.push_back(std::holds_alternative<NewAxis>(index)
                          ? Config()
                          : Tagged("__ellipsis__", Config::Object()));
    }
  }
  return items;
}

Config ConstantToLists(const Tensor& constant) {
  int64_t position = 0;
  return NestedLists(
      tensor::IsWeak(constant) ? tensor::As<tensor::Constant>(constant)->value : constant.ToArray(),
      0, position);
}

Config ConstantToConfig(const Tensor& constant) {
  Config value = ConstantToLists(constant);
  if (tensor::IsWeak(constant)) return value;
  return Tagged("__numpy__", {{"value", std::move(value)}, {"dtype", DTypeName(constant.dtype())}});
}

Tensor ConstantFromConfig(const Config& config) {
  if (config.is_bool()) return config.As<bool>();
  if (config.is_integer()) return config.As<int64_t>();
  if (config.is_number()) return config.As<double>();
  const bool tagged = config["class_name"] == "__numpy__" || config["class_name"] == "__tensor__";
  const Config& lists = tagged ? config["config"]["value"] : config;
  const Config* first = &lists;
  while (first->is_list() && first->size() > 0) first = &first->items()[0];
  if (!tagged && !first->is_number()) return {};
  Elements elements;
  elements.Read(lists);
  if (tagged)
    return elements.As(DTypeFromName(config["config"].Get<std::string>("dtype", "float32")));
  if (elements.integers.size() == elements.values.size()) {
    const bool fits =
        std::ranges::all_of(elements.integers, [](int64_t x) { return std::in_range<int32_t>(x); });
    return elements.As(fits ? DType::kInt32 : DType::kInt64);
  }
  // As a lone number does, a list of them takes the type of the tensors that it meets.
  return tensor::MakeTensor(
      {{elements.shape, DType::kFloat32}, tensor::Constant{elements.As(DType::kFloat64), true}});
}

DType DTypeFromName(std::string_view name) {
  if (const std::optional<DType> dtype = ParseDType(name)) return *dtype;
  throw Error(fmt::format("Kerf has no type \"{}\". It has {}.", name,
                          fmt::join(kDTypes | std::views::transform(&DTypeInfo::name), ", ")));
}

}  // namespace kerf::graph
