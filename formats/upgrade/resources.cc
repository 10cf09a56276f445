#include "formats/upgrade/resources.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <ranges>

#include "formats/file.h"

namespace kerf::formats {
namespace {

// Such as "int8", or "" if the layer is not quantized.
std::string QuantizationMode(const Config& options) {
  const Config& policy = options["dtype"];
  if (!policy.is_string()) return policy["config"].Get("mode", "");
  const auto name = policy.As<std::string>();
  const size_t end = name.find("_from_");
  return end == std::string::npos ? "" : name.substr(0, end);
}

// The axes of the kernel that the scale varies along, in the scale's order.
std::vector<size_t> ScaledAxes(const LayerTree& layer) {
  if (layer.class_name == "Embedding") return {0};
  if (layer.class_name == "Dense") return {1};
  const auto equation = layer.options->Get<std::string>("equation");
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find("->");
  const std::string kernel = equation.substr(comma + 1, arrow - comma - 1);
  std::vector<size_t> axes;
  for (const char label : equation.substr(arrow + 1)) {
    if (kernel.find(label) != std::string::npos) axes.push_back(kernel.find(label));
  }
  return axes;
}

// Returns nothing if the scale does not fit.
std::optional<Array> Unscaled(const Array& kernel, const Array& scale,
                              const std::vector<size_t>& axes) {
  const Shape& shape = kernel.shape();
  Shape steps(shape.size(), 0);
  int64_t count = 1;
  for (const auto axis : std::views::reverse(axes)) {
    if (axis >= shape.size()) return std::nullopt;
    steps[axis] = std::exchange(count, count * shape[axis]);
  }
  if (count != scale.size()) return std::nullopt;
  const std::vector<float> divisors = scale.ToVector<float>();
  Array result = kernel.AsType(DType::kFloat32).Clone();
  for (int64_t i = 0; float& value : result.values<float>()) {
    int64_t position = 0;
    int64_t rest = i++;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      position += rest % shape[axis] * steps[axis];
    }
    value /= divisors[position];
  }
  return result;
}

// The scale is stored after the layer's ordinary weights.
void DequantizeLayer(const LayerTree& layer, WeightMap& weights) {
  const auto kernel = weights.find(layer.PathOfWeight(0));
  const auto scale = weights.find(layer.PathOfWeight(layer.learned_count));
  if (kernel == weights.end() || scale == weights.end()) return;
  if (const std::optional<Array> floats =
          Unscaled(kernel->second, scale->second, ScaledAxes(layer))) {
    kernel->second = *floats;
    weights.erase(scale);
  }
}

std::string IdfPath(const LayerTree& lookup) { return lookup.path + "vars/idf_weights"; }

}  // namespace

void Dequantize(const LayerTree& model, WeightMap& weights, Warnings& warnings) {
  bool any = false;
  ForEachLayer(model, [&](const LayerTree& layer) {
    const std::string mode = QuantizationMode(*layer.options);
    if (mode.empty()) return;
    any = true;
    if (mode != "int8") {
      throw Error(fmt::format(
          "Layer \"{}\" ({}) is quantized to {}, and Kerf reads only int8. Use the model from "
          "before it was quantized.",
          layer.name, layer.class_name, mode));
    }
    if (IsOneOf(layer.class_name, "Dense EinsumDense Embedding")) DequantizeLayer(layer, weights);
    layer.options->Set("dtype", "float32");
    layer.options->Take("quantization_config");
  });
  if (!any) return;
  warnings.emplace_back(
      "The model's int8 weights are converted to float32. Keras also rounds the inputs of such "
      "layers to int8, so its results differ slightly.");
}

void InlineVocabularies(const LayerTree& model, WeightMap& weights, const MemberReader& read) {
  ForEachLayer(model, [&](const LayerTree& layer) {
    if (layer.class_name != "IntegerLookup") return;
    if (const auto idf = weights.extract(IdfPath(layer))) {
      layer.options->Set("idf_weights", idf.mapped().ToVector<float>());
    }
    const auto text = read ? read("assets/" + layer.path + "vocabulary.txt") : std::nullopt;
    if (!text) return;
    Config::List tokens;
    for (const std::string_view line :
         absl::StrSplit(AsText(*text), '\n', absl::SkipWhitespace())) {
      int64_t token = 0;
      if (!absl::SimpleAtoi(line, &token)) {
        throw Error(fmt::format("The vocabulary of \"{}\" is not a list of integers.", layer.name));
      }
      tokens.emplace_back(token);
    }
    layer.options->Set("vocabulary", std::move(tokens));
  });
}

void AddIdfWeights(const LayerTree& model, WeightMap& weights) {
  ForEachLayer(model, [&](const LayerTree& layer) {
    const Config& idf = (*layer.options)["idf_weights"];
    if (layer.class_name != "IntegerLookup" || !idf.is_list()) return;
    weights[IdfPath(layer)] = Array({std::ssize(idf.items())}, idf.As<std::vector<float>>());
  });
}

}  // namespace kerf::formats
