#include "training/outputs.h"

#include <fmt/format.h>

namespace kerf::training {
namespace {

using Outputs = std::vector<Output>;

void Collect(const TensorSpecs& nest, const std::vector<std::string>& layer_names,
             const std::string& prefix, Outputs& outputs) {
  for (size_t i = 0; i < nest.size(); ++i) {
    const TensorSpecs& item = nest.at(i);
    if (!item.is_leaf()) {
      const std::string step = nest.is_map() ? nest.keys()[i] : std::to_string(i);
      Collect(item, layer_names, prefix + step + "/", outputs);
      continue;
    }
    std::string name = fmt::format("output_{}", outputs.size() + 1);
    if (outputs.size() < layer_names.size()) name = layer_names[outputs.size()];
    if (nest.is_map()) name = nest.keys()[i];
    outputs.push_back({.name = name, .path = prefix + name, .shape = item.leaf().shape});
  }
}

std::string Names(const Outputs& outputs) {
  std::string names;
  for (const Output& output : outputs) names += (names.empty() ? "\"" : ", \"") + output.name + '"';
  return names;
}

// One value for each output, and `absent` where a map names none.
template <typename T>
std::vector<T> Distribute(const PerOutput<T>& given, const Outputs& outputs, const T& absent,
                          std::string_view what) {
  if (!given.in_order.empty()) {
    if (given.in_order.size() == outputs.size()) return given.in_order;
    throw Error(
        fmt::format("The list of {} has length {}, but needs one entry for each output: {}.", what,
                    given.in_order.size(), Names(outputs)));
  }
  std::vector<T> values(outputs.size(), given.for_all.value_or(absent));
  for (const auto& [name, value] : given.by_name) {
    const auto output = std::ranges::find(outputs, name, &Output::name);
    if (output == outputs.end()) {
      throw Error(fmt::format("The {} name \"{}\", but the model's outputs are {}.", what, name,
                              Names(outputs)));
    }
    values[output - outputs.begin()] = value;
  }
  return values;
}

std::vector<MetricList> DistributeMetrics(const PerOutput<MetricList>& given,
                                          const Outputs& outputs) {
  if (outputs.size() > 1 && given.for_all) {
    throw Error(fmt::format("Give a list of metrics for each of the outputs {}.", Names(outputs)));
  }
  if (outputs.size() == 1 && !given.in_order.empty()) {
    std::vector<MetricList> all(1);
    for (const MetricList& some : given.in_order) {
      all[0].insert(all[0].end(), some.begin(), some.end());
    }
    return all;
  }
  return Distribute(given, outputs, MetricList(), "metrics");
}

std::optional<Classes> ClassesOf(const Loss& loss, const Shape& shape) {
  if (!TakesClassNumbers(loss)) return std::nullopt;
  const Config config = loss.GetConfig();
  int64_t axis = config["config"].Get("axis", -1);
  if (axis < 0) axis += std::ssize(shape);
  if (axis < 0 || axis >= std::ssize(shape)) return std::nullopt;
  return Classes{axis, shape[axis], config["config"].Get<std::optional<int64_t>>("ignore_class")};
}

}  // namespace

bool TakesClassNumbers(const Loss& loss) {
  const Config name = loss.GetConfig()["class_name"];
  return name == "SparseCategoricalCrossentropy" || name == "SparseCategoricalFocalCrossentropy" ||
         name == "CategoricalGeneralizedCrossEntropy";
}

Outputs DescribeOutputs(const Network& model, const TensorSpecs& outputs,
                        const CompileOptions& options) {
  Outputs described;
  Collect(outputs, model.is_graph() ? model.output_names() : std::vector<std::string>(), "",
          described);
  const auto losses = Distribute(options.loss, described, Loss(), "losses");
  const auto loss_weights = Distribute(options.loss_weights, described, 1.0, "loss weights");
  const auto metrics = DistributeMetrics(options.metrics, described);
  const auto weighted_metrics = DistributeMetrics(options.weighted_metrics, described);
  for (size_t i = 0; i < described.size(); ++i) {
    Output& output = described[i];
    output.loss = losses[i];
    output.loss_weight = loss_weights[i];
    output.metrics = metrics[i];
    output.weighted_metrics = weighted_metrics[i];
    output.classes = ClassesOf(output.loss, output.shape);
  }
  return described;
}

size_t CountLosses(const Outputs& outputs) {
  return std::ranges::count_if(outputs, [](const Output& output) { return bool{output.loss}; });
}

std::vector<std::optional<size_t>> Locate(const TensorSpecs& arrays, const Outputs& outputs,
                                          std::string_view what) {
  const size_t count = arrays.Flatten().size();
  PerOutput<std::optional<size_t>> places;
  if (arrays.is_map() && arrays.size() == count) {
    for (size_t i = 0; i < count; ++i) places.by_name[arrays.keys()[i]] = i;
  } else if (count > 0) {
    const bool skips = count == CountLosses(outputs);
    size_t next = 0;
    for (size_t i = 0; i < (skips ? outputs.size() : count); ++i) {
      places.in_order.push_back(skips && !outputs[i].loss ? std::nullopt : std::optional(next++));
    }
  }
  return Distribute(places, outputs, {}, what);
}

}  // namespace kerf::training
