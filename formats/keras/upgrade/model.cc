#include "formats/keras/upgrade/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "formats/keras/upgrade/graph.h"
#include "formats/keras/upgrade/layer_options.h"
#include "formats/keras/upgrade/masks.h"
#include "formats/keras/upgrade/tensorflow_ops.h"

namespace kerf::formats {
namespace {

// Whether the object says how it shares a layer, rather than an initializer or the like.
bool IsLayer(const Config& object) {
  return object["config"].Has("trainable") || object["config"].Has("layers");
}

void ReplaceNames(Config& config, const std::map<std::string, std::string>& names) {
  if (config.is_string() && names.contains(config.As<std::string>())) {
    config = names.at(config.As<std::string>());
  } else if (config.is_list()) {
    for (Config& item : config.items()) ReplaceNames(item, names);
  } else if (config.is_object()) {
    for (auto& [key, item] : config.members()) {
      if (names.contains(key)) key = names.at(key);
      ReplaceNames(item, names);
    }
  }
}

// A name also stands in references, and as a key among the losses and metrics.
void RemoveSlashesFromNames(Config& model) {
  std::set<std::string> taken;
  AnyObject(model, [&](const Config& object) {
    if (object["name"].is_string()) taken.insert(object.Get<std::string>("name"));
    return false;
  });
  std::map<std::string, std::string> names;
  for (const std::string& name : std::vector(taken.begin(), taken.end())) {
    std::string allowed = WithoutSlashes(name);
    if (allowed == name) continue;
    while (!taken.insert(allowed).second) allowed += '_';
    names[name] = allowed;
  }
  if (!names.empty()) ReplaceNames(model, names);
}

Config InputLayer(const std::string& name, const Config& shape, const std::string& dtype) {
  return {{"class_name", "InputLayer"},
          {"config", {{"batch_input_shape", shape}, {"dtype", dtype}, {"name", name}}}};
}

// An old Sequential has no InputLayer, and its first layer says what it takes.
void AddInputLayer(Config::List& layers) {
  if (layers.empty() || ClassOf(layers[0]) == "InputLayer") return;
  const Config& first = layers[0]["config"];
  if (!first["batch_input_shape"].is_list()) return;
  const Config& dtype = first.Has("input_dtype") ? first["input_dtype"] : first["dtype"];
  layers.insert(layers.begin(),
                InputLayer(NameOf(layers[0]) + "_input", first["batch_input_shape"],
                           dtype.is_string() ? dtype.As<std::string>() : "float32"));
}

Config::List& LayersOfSequential(Config& model) {
  Config& options = OptionsOf(model);
  if (options.is_list()) options = {{"name", model.Get("name", "sequential")}, {"layers", options}};
  return options.At("layers").items();
}

bool StartsWithMerge(const Config::List& layers) {
  return !layers.empty() && ClassOf(layers[0]) == "Merge" && layers[0]["config"].Has("layers");
}

// In Keras 1 a Sequential may start with a Merge of other Sequentials. And only a graph can hold
// the operations that stand for time_major, or that restate a mask.
bool NeedsGraph(const Config::List& layers) {
  const auto is_time_major = [](const Config& options) { return options["time_major"] == true; };
  return StartsWithMerge(layers) ||
         (!layers.empty() && layers[0]["config"]["batch_input_shape"].is_list() &&
          (AnyObject(layers, is_time_major) || HasMasksToRestate(layers)));
}

// Adds a Sequential's layers to an old Functional, in the order of their weights, and returns the
// reference to its output.
Config Unroll(Config& sequential, Config& functional) {
  Config::List& layers = LayersOfSequential(sequential);
  Config sources;
  if (StartsWithMerge(layers)) {
    Config branches = OptionsOf(layers[0]).Take("layers");
    for (Config& branch : branches.items()) sources.Append(Unroll(branch, functional));
  } else {
    AddInputLayer(layers);
  }
  for (Config& layer : layers) {
    const Config reference = Config::List{NameOf(layer), 0, 0};
    layer.Set("name", NameOf(layer));
    layer.Set("inbound_nodes", sources.is_null() ? Config::List() : Config::List(1, sources));
    if (sources.is_null()) functional.At("input_layers").Append(reference);
    functional.At("layers").Append(layer);
    sources = Config::List(1, reference);
  }
  return sources[size_t{0}];
}

class ModelUpgrade {
 public:
  ModelUpgrade(const Config& model, Warnings& warnings)
      : warnings_(warnings),
        has_masks_(MakesMasks(model)),
        has_integers_(AnyObject(model, [](const Config& object) {
          return object["dtype"].is_string() &&
                 object.Get("dtype", "").find("int") != std::string::npos;
        })) {}

  Adaptations Upgrade(Config& layer) {
    if (ClassOf(layer) == "Sequential" && NeedsGraph(LayersOfSequential(layer))) {
      Config graph = {
          {"name", NameOf(layer)}, {"layers", Config::List()}, {"input_layers", Config::List()}};
      const Config output = Unroll(layer, graph);
      graph.Set("output_layers", output);
      layer.Set("config", std::move(graph));
      layer.Set("class_name", "Functional");
    }
    if (ClassOf(layer) == "Sequential") {
      UpgradeSequential(layer);
    } else if (IsFunctional(layer)) {
      UpgradeFunctional(layer);
    } else if (!IsTensorFlowOp(layer)) {
      return UpgradeLayer(layer);
    }
    return {};
  }

 private:
  [[noreturn]] static void Refuse(const Config& layer, std::string_view cause) {
    throw Error(fmt::format("Layer \"{}\" ({}) cannot be upgraded to Keras 3. {}", NameOf(layer),
                            ClassOf(layer), cause));
  }

  Adaptations UpgradeLayer(Config& layer) {
    Adaptations adaptations;
    try {
      adaptations = UpgradeLayerOptions(layer);
    } catch (const Error& cause) {
      Refuse(layer, cause.what());
    }
    for (auto& [key, value] : OptionsOf(layer).members()) {
      if (key == "cells" && value.is_list()) {
        for (Config& cell : value.items()) UpgradeInner(cell);
      } else if (IsOneOf(key, "layer backward_layer cell") && value.Has("class_name")) {
        const Adaptations inner = UpgradeInner(value);
        if (inner.causal || (inner.time_major && ClassOf(layer) != "Bidirectional")) {
          Refuse(layer, "It wraps a layer that has the option \"time_major\" or \"causal\".");
        }
        adaptations.time_major |= inner.time_major;
        adaptations.takes_floats |= inner.takes_floats;
      }
    }
    if (adaptations.time_major && has_masks_) {
      Refuse(layer, "It has the option \"time_major\" in a model with masks.");
    }
    adaptations.takes_floats &= has_integers_;
    return adaptations;
  }

  // The model round a layer builds it.
  Adaptations UpgradeInner(Config& layer) {
    layer.Take("build_config");
    return Upgrade(layer);
  }

  void UpgradeSequential(Config& model) {
    model.Set("module", "keras");
    Config::List& layers = LayersOfSequential(model);
    AddInputLayer(layers);
    Config::List upgraded;
    for (Config& layer : layers) {
      const Adaptations adaptations = UpgradeInner(layer);
      if (adaptations.time_major || adaptations.causal) {
        Refuse(layer, "Its option \"time_major\" or \"causal\" needs a model with an Input.");
      }
      if (adaptations.takes_floats) {
        Config& cast = upgraded.emplace_back(
            CalledLayer("Rescaling", NameOf(layer) + "_floats", UnitScale(), {}));
        DropKeys(cast, "name inbound_nodes");
      }
      upgraded.push_back(std::move(layer));
    }
    layers = std::move(upgraded);
  }

  void UpgradeFunctional(Config& model) {
    if (IsOneOf(ClassOf(model), "Model Functional")) {
      model.Set("class_name", "Functional");
      model.Set("module", "keras.src.models.functional");
      model.Set("registered_name", "Functional");
    }
    Config& options = OptionsOf(model);
    if (options["trainable"].is_null()) options.Set("trainable", true);
    // Keras 2 took a list of one tensor for the tensor, and Keras 3 does not.
    for (const std::string_view key : Words("input_layers output_layers")) {
      Config& ends = options.At(key);
      if (ends.is_list() && ends.size() == 1) ends = ends[size_t{0}];
    }
    std::vector<Adaptations> adaptations;
    for (Config& layer : options.At("layers").items()) {
      layer.Set("name", NameOf(layer));
      adaptations.push_back(UpgradeInner(layer));
    }
    UpgradeGraph(options, adaptations, warnings_);
  }

  Warnings& warnings_;
  bool has_masks_, has_integers_;
};

}  // namespace

int MajorVersion(const Config& model, const std::string& version) {
  if (version.starts_with("0.") || version.starts_with("1.")) return 1;
  if (!version.empty()) return version.starts_with("2.") ? 2 : 3;
  const bool is_old = AnyObject(model, [](const Config& object) {
    const Config& nodes = object["inbound_nodes"];
    return object.Has("batch_input_shape") ||
           (object["class_name"] == "Sequential" && object["config"].is_list()) ||
           (nodes.is_list() && nodes.size() > 0 && nodes[size_t{0}].is_list());
  });
  return is_old ? 2 : 3;
}

void UpgradeModel(Config& model, Warnings& warnings) {
  UnwrapValues(model);
  RemoveSlashesFromNames(model);
  ModelUpgrade(model, warnings).Upgrade(model);
  RestateMasks(model);
}

void UnwrapValues(Config& config) {
  const Config& class_name = config["class_name"];
  if (config["type"] == "ndarray") {
    config = config["value"];
  } else if (class_name.is_string() &&
             IsOneOf(class_name.As<std::string>(), "__tuple__ __numpy__ __tensor__ TensorShape")) {
    const Config& content = config.Has("items") ? config["items"] : config["config"];
    config = content.Has("value") ? content["value"] : content;
  }
  if (config.is_list()) {
    for (Config& item : config.items()) UnwrapValues(item);
  } else if (config.is_object()) {
    if (!IsLayer(config)) config.Take("shared_object_id");
    for (auto& [key, item] : config.members()) UnwrapValues(item);
  }
}

void RestoreModules(Config& model) {
  if (model.is_list()) {
    for (Config& item : model.items()) RestoreModules(item);
  }
  if (!model["config"].is_object() || !model["class_name"].is_string()) return;
  for (auto& [key, value] : OptionsOf(model).members()) {
    if (IsOneOf(key, "layers layer backward_layer cell cells activation")) RestoreModules(value);
  }
  if (model.Has("module")) return;
  const std::string class_name = ClassOf(model);
  if (class_name == "Functional") {
    model.Set("module", "keras.src.models.functional");
  } else if (class_name == "Sequential") {
    model.Set("module", "keras");
  } else if (class_name == "InputLayer" || IsLayer(model) || !model.Has("inbound_nodes")) {
    model.Set("module", "keras.layers");
  } else {
    model.Set("module", kOperationModule);
  }
}

}  // namespace kerf::formats
