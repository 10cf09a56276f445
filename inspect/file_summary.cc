#include "inspect/file_summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <map>

#include "formats/keras/keras_file.h"
#include "formats/keras/upgrade/layer_tree.h"
#include "graph/keras_values.h"
#include "kerf/graph/registry.h"

namespace kerf::inspect {
namespace {

using Row = std::array<std::string, 4>;

// What a graph's calls say of the tensors that they take.
void ForEachTensor(
    const Config& calls,
    const std::function<void(const std::string& source, const Config& shape)>& visit) {
  formats::AnyObject(calls, [&](const Config& object) {
    if (object["keras_history"].is_list())
      visit(object["keras_history"][size_t{0}].As<std::string>(), object["shape"]);
    return false;
  });
}

class Describer {
 public:
  explicit Describer(const formats::KerasFile& file) : file_(file) {}

  void AddLayers(const Config& model, const formats::LayerTree& tree, const std::string& indent) {
    const Config::List& layers = model["config"].At("layers").items();
    std::map<std::string, std::string> shapes;
    ForEachTensor(model, [&](const std::string& source, const Config& shape) {
      if (shape.is_list()) shapes[source] = ShapeToString(graph::ShapeFromConfig(shape));
    });
    for (size_t i = 0; i < layers.size(); ++i) {
      const formats::LayerTree& part = tree.parts.at(i);
      const Config& next = i + 1 < layers.size() && tree.class_name == "Sequential"
                               ? layers[i + 1]["build_config"]
                               : Config();
      if (next["input_shape"].is_list())
        shapes[part.name] = ShapeToString(graph::ShapeFromConfig(next["input_shape"]));
      std::vector<std::string> sources;
      ForEachTensor(layers[i]["inbound_nodes"],
                    [&](const std::string& source, const Config&) { sources.push_back(source); });
      const bool is_model = layers[i]["config"]["layers"].is_list() &&
                            formats::IsOneOf(part.class_name, "Functional Sequential");
      const bool runs = is_model || Runs(layers[i], part);
      rows_.push_back(
          {fmt::format("{} {}{} ({})", runs ? ' ' : '*', indent, part.name, part.class_name),
           shapes.contains(part.name) ? shapes[part.name] : "?",
           part.path.empty() ? "0" : CountParams(part.path),
           fmt::to_string(fmt::join(sources, ", "))});
      if (is_model) AddLayers(layers[i], part, indent + "| ");
    }
  }

  std::string Text(const std::string& name) const {
    if (causes_.empty()) return "";
    std::array<size_t, 4> widths = {};
    for (const Row& row : rows_) {
      for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    std::string text = fmt::format("Model: {:?}\n", name);
    for (const Row& row : rows_)
      text += fmt::format("{:{}}  {:{}}  {:>{}}  {}\n", row[0], widths[0], row[1], widths[1],
                          row[2], widths[2], row[3]);
    return fmt::format(
        "{}Total params: {}\n\nKerf cannot run the layers marked *, and so cannot check the "
        "shapes.\n{}\n",
        text, CountParams("layers/"), fmt::join(causes_, "\n"));
  }

 private:
  bool Runs(Config layer, const formats::LayerTree& part) try {
    layer.Take("build_config");
    DeserializeLayer(layer);
    return true;
  } catch (const Error& cause) {
    const std::string message = cause.what();
    if (message.find("not implement") == std::string::npos) throw;  // The file is at fault.
    // Advice that is the same for all is given once.
    const bool is_unknown = message.find("does not implement: ") != std::string::npos;
    if (!is_unknown || !std::exchange(has_advised_, true))
      causes_.push_back(fmt::format("* {}: {}", part.name, message));
    return false;
  }

  std::string CountParams(const std::string& group) const {
    if (!file_.weights) return "?";
    int64_t count = 0;
    for (auto at = file_.weights->lower_bound(group);
         at != file_.weights->end() && at->first.starts_with(group); ++at)
      count += at->second.size();
    return fmt::to_string(fmt::group_digits(count));
  }

  const formats::KerasFile& file_;
  std::vector<Row> rows_ = {{"  Layer (type)", "Output Shape", "Param #", "Connected to"}};
  std::vector<std::string> causes_;
  bool has_advised_ = false;
};

}  // namespace

std::string SummarizeUnrunnable(const std::string& path, const std::string& weights) try {
  formats::KerasFile file = formats::ReadKerasFile(path, {.weights = weights, .training = false});
  const formats::LayerTree tree = formats::DescribeLayers(file.config);
  if (tree.parts.size() != file.config["config"]["layers"].size()) return "";
  Describer describer(file);
  describer.AddLayers(file.config, tree, "");
  return describer.Text(tree.name);
} catch (const Error&) {
  return "";
}

}  // namespace kerf::inspect
