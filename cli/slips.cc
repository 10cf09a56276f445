#include "cli/slips.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/logits.h"
#include "kerf/layers/recurrent.h"

namespace kerf::cli {
namespace {

bool EndsInProbabilities(const Model& model) {
  if (model.outputs().size() != 1 || model.layers().empty()) return false;
  const Ref<Layer> last = model.layers().back();
  // Not every layer has a config: an ONNX graph has none.
  if (last->class_name() != "Dense") return last->class_name() == "Softmax";
  const Config activation = last->GetConfig()["activation"];
  return activation == "softmax" || activation == "sigmoid";
}

}  // namespace

std::vector<std::string> NoteOutputsThatAreNoProbabilities(const Flags& flags, Model& model,
                                                           const Data& data) {
  const std::vector<Loss> losses(flags.losses.begin(), flags.losses.end());
  if (flags.from_logits || std::ranges::none_of(losses, IsCrossentropyOfProbabilities) ||
      EndsInProbabilities(model))
    return {};
  // Predicting would change a state, ranks would have to agree on it, and a NaN is to be found in
  // the step that it spoils.
  if (!layers::KeptStates(model).empty() || flags.distribute || flags.runtime.check_finite)
    return {};
  const std::vector<Array> outputs = model.PredictAll(data, {.steps = 1}).Flatten();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!IsCrossentropyOfProbabilities(losses[std::min(i, losses.size() - 1)])) continue;
    for (const double score : outputs[i].ToVector<double>()) {
      if (std::isnan(score) || (score > -0.001 && score < 1.001)) continue;
      return {
          fmt::format("Warning: the model gives {:.3g}, and a cross-entropy takes probabilities. "
                      "For logits add --from-logits, and to predict a quantity use --loss mse.",
                      score)};
    }
  }
  return {};
}

std::vector<std::string> NoteUnadaptedLayers(const Model& model) {
  const auto holds_only = [](const Variable& weight, double number) {
    const std::vector<double> values = weight.value().ToVector<double>();
    return std::ranges::count(values, number) == std::ssize(values);
  };
  for (const Ref<Layer>& layer : model.layers()) {
    if (layer->class_name() != "Normalization") continue;
    const std::vector<Variable> weights = layer->weights();
    if (weights.size() > 1 && holds_only(weights[0], 0) && holds_only(weights[1], 1)) {
      return {
          fmt::format("Warning: {:?} has no mean and variance, and so does nothing. Add --adapt.",
                      layer->name())};
    }
  }
  return {};
}

}  // namespace kerf::cli
