#include "formats/keras/upgrade/extensions.h"

#include <fmt/format.h>

#include <algorithm>

namespace kerf::formats {
namespace {

constexpr std::string_view kExtraOptions = "kerf_config";
// An argument that no layer of Keras takes.
constexpr std::string_view kAlwaysTraining = "always_training";

bool IsExtra(std::string_view key) {
  return key.starts_with("legacy_") || key.starts_with("revised_");
}
bool ChangesPredictions(std::string_view key) {
  return IsOneOf(key, "legacy_masked_rows legacy_resizing");
}

std::vector<std::string> ExtraOptionsOf(const Config& object) {
  std::vector<std::string> keys;
  if (!object.Has("class_name") || !object["config"].is_object()) return keys;
  for (const auto& [key, value] : object["config"].members()) {
    if (IsExtra(key)) keys.push_back(key);
  }
  return keys;
}

// Leaves Keras's name for the activation, and notes Kerf's in `moved`.
void MoveRevisedSparsemax(Config& object, Config& moved) {
  if (!object.Has("class_name") || !object["config"].is_object()) return;
  for (const std::string_view key : Words(kActivationOptions)) {
    if (object["config"][key] != kRevisedSparsemax) continue;
    OptionsOf(object).Set(key, "sparsemax");
    moved.Set(key, kRevisedSparsemax);
  }
}

bool AddsLosses(const Config& model) {
  return AnyObject(model["config"]["attached"], [](auto& item) { return item["kind"] == "loss"; });
}

// Whether a call of the layer does anything else in training than in inference.
bool HasModes(const Config& layer) {
  return AnyObject(layer, [](const Config& inner) {
    if (!inner["class_name"].is_string()) return false;
    const Config& options = inner["config"];
    if (ClassOf(inner) == "BatchNormalization") return options["trainable"] != false;
    const auto is_set = [&](auto key) { return options[key].is_number() && options[key] != 0; };
    return (options.Has("trainable") &&
            (ClassOf(inner).starts_with("Random") || IsAuthors(inner))) ||
           ClassOf(inner) == "SpectralNormalization" ||
           std::ranges::any_of(
               Words("rate dropout recurrent_dropout drop_path_rate legacy_dropout"), is_set) ||
           (ClassOf(inner) == "GaussianNoise" && is_set("stddev"));
  });
}

bool Binds(const Config& node, bool training) {
  return node["binding_training"] == true && node["kwargs"]["training"] == training;
}

bool IsEverBound(const Config& layer, bool training) {
  const Config& nodes = layer["inbound_nodes"];
  return nodes.is_list() &&
         std::ranges::any_of(nodes.items(), [&](auto& node) { return Binds(node, training); }) &&
         HasModes(layer);
}

// Keras's fit and predict override a call's training flag, but not one in a Lambda's arguments.
// Only a layer without weights goes into one, since the paths of the weights would change.
bool FitsInLambda(const Config& layer) {
  if (layer["module"] != "keras.layers" || layer.Has("shared_object_id")) return false;
  if (!IsEverBound(layer, true) && !IsEverBound(layer, false)) return false;
  const std::string class_name = ClassOf(layer);
  const Config::List& nodes = layer["inbound_nodes"].items();
  return (class_name.find("Dropout") != std::string::npos || class_name == "GaussianNoise" ||
          class_name.starts_with("Random")) &&
         std::ranges::all_of(nodes, [&](const Config& node) {
           return node["binding_training"] == true && node["kwargs"].size() == 1 &&
                  node["kwargs"] == nodes[0]["kwargs"];
         });
}

void PutInLambda(Config& layer) {
  Config nodes = layer.Take("inbound_nodes");
  const Config name = layer.Take("name");
  const Config options = {{"name", name},
                          {"dtype", layer["config"]["dtype"]},
                          {"function", layer},
                          {"arguments", nodes[size_t{0}]["kwargs"]}};
  for (Config& node : nodes.items()) node = {{"args", node["args"]}, {"kwargs", Config::Object()}};
  layer = {
      {"module", "keras.layers"},   {"class_name", "Lambda"}, {"config", options},
      {"registered_name", nullptr}, {"name", name},           {"inbound_nodes", std::move(nodes)}};
}

void TakeOutOfLambda(Config& lambda) {
  const Config& arguments = lambda["config"]["arguments"];
  Config layer = lambda["config"]["function"];
  if (layer["module"] != "keras.layers" || !layer["config"].is_object() || arguments.size() != 1 ||
      !arguments["training"].is_bool() || !lambda["inbound_nodes"].is_list()) {
    return;
  }
  layer.Set("name", NameOf(lambda));
  OptionsOf(layer).Set("name", NameOf(lambda));
  for (Config& node : layer.Set("inbound_nodes", lambda["inbound_nodes"]).items()) {
    node.Set("kwargs", arguments);
    node.Set("binding_training", true);
  }
  lambda = std::move(layer);
}

}  // namespace

void EncodeExtensions(Config& model) {
  ForEachObject(model, [](Config& object) {
    if (AddsLosses(object)) {
      object.Set("module", "kerf");
      object.Set("registered_name", "Kerf>ModelWithAddedLosses");
    }
    Config moved;
    for (const std::string& key : ExtraOptionsOf(object)) {
      if (!ChangesPredictions(key)) moved.Set(key, OptionsOf(object).Take(key));
    }
    MoveRevisedSparsemax(object, moved);
    if (!moved.is_null()) object.Set(kExtraOptions, std::move(moved));
    if (FitsInLambda(object)) {
      PutInLambda(object);
    } else if (IsEverBound(object, true)) {
      for (Config& node : object.At("inbound_nodes").items()) {
        if (Binds(node, true)) node.At("kwargs").Set(kAlwaysTraining, true);
      }
    }
  });
}

void DecodeExtensions(Config& model) {
  ForEachObject(model, [](Config& object) {
    if (object["class_name"] == "Lambda") TakeOutOfLambda(object);
    if (Binds(object, true)) object.At("kwargs").Take(kAlwaysTraining);
    if (!object[kExtraOptions].is_object() || !object["config"].is_object()) return;
    const Config moved = object.Take(kExtraOptions);
    for (const auto& [key, value] : moved.members()) OptionsOf(object).Set(key, value);
  });
}

Warnings FindLostMeanings(const Config& model) {
  Warnings warnings;
  AnyObject(model, [&](const Config& object) {
    const auto only_for_kerf = [&](std::string_view cause) {
      warnings.push_back(
          fmt::format("\"{}\" {}, which Keras 3 cannot express. Only Kerf will open the file.",
                      NameOf(object), cause));
    };
    const bool loses_flag = !FitsInLambda(object);
    if (loses_flag && IsEverBound(object, true))
      only_for_kerf("is always called with training=True");
    if (AddsLosses(object)) only_for_kerf("has losses added to its graph");
    if (object["class_name"] == "ResizeLike") only_for_kerf("resizes to another tensor's size");
    if (loses_flag && IsEverBound(object, false)) {
      warnings.push_back(fmt::format(
          "\"{}\" is called with training=False. Kerf keeps to that, but Keras 3's fit would not.",
          NameOf(object)));
    }
    if (std::ranges::any_of(ExtraOptionsOf(object), ChangesPredictions)) {
      only_for_kerf("predicts as an earlier Keras did");
    }
    return false;
  });
  return warnings;
}

}  // namespace kerf::formats
