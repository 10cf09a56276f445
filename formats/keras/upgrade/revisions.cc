#include "formats/keras/upgrade/revisions.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <vector>

#include "formats/keras/upgrade/extensions.h"
#include "formats/keras/upgrade/masks.h"
#include "formats/keras/upgrade/serialized.h"

namespace kerf::formats {
namespace {

bool IsAtLeast(const std::string& version, std::pair<int, int> release) {
  const std::vector<std::string_view> parts = absl::StrSplit(version, '.');
  std::pair<int, int> own;
  return parts.size() >= 2 && absl::SimpleAtoi(parts[0], &own.first) &&
         absl::SimpleAtoi(parts[1], &own.second) && own >= release;
}

// Keras 3.16 records in a node only what the user passed. So a training flag is binding, and a mask
// is the one that the input has at run time.
void ReviseCall(Config& node, bool has_masks) {
  if (node["kwargs"]["training"].is_bool()) node.Set("binding_training", true);
  if (has_masks) node.Set("mask_at_run_time", true);
}

void ReviseOptions(const std::string& class_name, Config& options) {
  if (class_name == "TimeDistributed" ||
      (class_name != "Bidirectional" && options["return_sequences"] == true)) {
    options.Set("revised_drops_mask", true);
  }
  if (IsOneOf(class_name, "Attention AdditiveAttention")) options.Set("revised_masked_rows", true);
  const bool smooths =
      IsOneOf(class_name, "CategoricalCrossentropy CategoricalFocalCrossentropy") &&
      options.Get("label_smoothing", 0.0) != 0 && options.Get("axis", -1) != -1;
  if (smooths || IsOneOf(class_name, "Tversky R2Score")) options.Set("revised_formula", true);
  for (const std::string_view key : Words(kActivationOptions)) {
    const Config& activation = options[key];
    const Config& name = activation["class_name"] == "function" ? activation["config"] : activation;
    if (name == "sparsemax" && !IsAuthors(activation)) options.Set(key, kRevisedSparsemax);
  }
}

}  // namespace

void MarkRevisions(Config& model, const std::string& keras_version) {
  if (!IsAtLeast(keras_version, {3, 16})) return;
  const bool has_masks = MakesMasks(model);
  ForEachObject(model, [&](Config& object) {
    if (!object["class_name"].is_string() || !object["config"].is_object()) return;
    if (IsOperation(object)) {
      if (ClassOf(object) == "Sparsemax") OptionsOf(object).Set("revised_formula", true);
      return;
    }
    if (!IsAuthors(object)) ReviseOptions(ClassOf(object), OptionsOf(object));
    if (!object["inbound_nodes"].is_list()) return;
    for (Config& node : object.At("inbound_nodes").items()) ReviseCall(node, has_masks);
  });
}

Config WithOwnRevisions(Config objects) {
  ForEachObject(objects, [](Config& object) {
    if (!object.Has("class_name") || !object.Has("keras_version")) return;
    MarkRevisions(object, object.Take("keras_version").As<std::string>());
  });
  return objects;
}

}  // namespace kerf::formats
