#include "cli/slips.h"

#include <absl/strings/match.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kerf/layers/recurrent.h"

namespace kerf::cli {

std::vector<std::string> NoteOutputsThatAreNoProbabilities(const Flags& flags, Model& model,
                                                           const Data& data) {
  const auto is_crossentropy = [](const std::string& name) {
    return absl::StrContainsIgnoreCase(name, "crossentropy") || name == "bce";
  };
  // Predicting would change a state, and ranks would have to agree on it.
  if (flags.from_logits || std::ranges::none_of(flags.losses, is_crossentropy) ||
      flags.distribute || !layers::KeptStates(model).empty())
    return {};
  const std::vector<Array> outputs = model.PredictAll(data, {.steps = 1}).Flatten();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_crossentropy(flags.losses[std::min(i, flags.losses.size() - 1)])) continue;
    for (const double score : outputs[i].ToVector<double>()) {
      if (std::isnan(score) || (score > -0.001 && score < 1.001)) continue;
      return {
          fmt::format("Warning: the model gives {:.3g}, and a cross-entropy takes probabilities. "
                      "For logits add "
                      "--from-logits, and to predict a quantity use --loss mse.",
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
