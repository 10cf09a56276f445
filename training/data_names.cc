#include "training/data_names.h"

namespace kerf::training {

void WriteNames(const Schema& names, formats::KerasFile& file) {
  const Config stored = names.GetConfig();
  for (const auto& [key, value] : stored.members()) file.metadata.Set(key, value);

  if (!file.config["config"]["input_layers"].is_object()) return;
  // Kerf's maps are sorted, so this puts the keys back as they were written.
  Config& inputs = file.config.At("config").At("input_layers");
  for (const std::string& key : names.input_keys) {
    if (inputs.Has(key)) inputs.Set(key, inputs.Take(key));
  }
}

Schema ReadNames(const formats::KerasFile& file, const LoadOptions& options, const Model& model) {
  Config stored = model.names.GetConfig();
  if (file.metadata.is_object()) {
    for (const auto& [key, value] : file.metadata.members()) stored.Set(key, value);
  }
  Schema names = Schema::FromConfig(stored);

  if (!model.is_graph()) return names;
  if (const Config& inputs = file.config["config"]["input_layers"];
      inputs.is_object() && model.input().is_map()) {
    for (const auto& [key, end] : inputs.members()) names.input_keys.push_back(key);
    if (std::ranges::is_sorted(names.input_keys)) names.input_keys.clear();
  }
  // A cut model keeps the names only if it has as many of each, as when it stops at its logits.
  const auto is_one_row_of = [](const std::vector<Tensor>& ends, size_t size) {
    return ends.size() == 1 && ends[0].rank() == 2 && std::cmp_equal(ends[0].shape(1), size);
  };
  if (!options.inputs.empty() && !is_one_row_of(model.inputs(), names.features.size()))
    names = {.classes = names.classes,
             .input_keys = names.input_keys,
             .targets = names.targets,
             .thresholds = names.thresholds};
  if (!options.outputs.empty() &&
      (names.classes.size() != 1 || !is_one_row_of(model.outputs(), names.classes[0].size()))) {
    names.classes.clear();
    names.targets.clear();
  }
  return names;
}

}  // namespace kerf::training
