#include "formats/upgrade/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "formats/upgrade/layer_options.h"
#include "formats/upgrade/tensorflow_ops.h"

namespace kerf::formats {
namespace {

bool AnyObject(const Config& config, const std::function<bool(const Config&)>& test) {
  if (config.is_list()) {
    return std::ranges::any_of(config.items(), [&](auto& item) { return AnyObject(item, test); });
  }
  return config.is_object() &&
         (test(config) || std::ranges::any_of(config.members(), [&](auto& member) {
            return AnyObject(member.second, test);
          }));
}

// Whether the object says how it shares a layer, rather than an initializer or the like.
bool IsLayer(const Config& object) {
  return object["config"].Has("trainable") || object["config"].Has("layers");
}

// The options of a Rescaling.
Config Amplification() { return {{"scale", kHardSigmoidGain}, {"offset", 0.0}}; }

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
  return const_cast<Config&>(options.At("layers")).items();
}

bool StartsWithMerge(const Config::List& layers) {
  return !layers.empty() && ClassOf(layers[0]) == "Merge" && layers[0]["config"].Has("layers");
}

// In Keras 1 a Sequential may start with a Merge of other Sequentials. This adds its layers to an
// old Functional, in the order of their weights, and returns the reference to its output.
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
    if (sources.is_null()) functional.Find("input_layers")->Append(reference);
    functional.Find("layers")->Append(layer);
    sources = Config::List(1, reference);
  }
  return sources[size_t{0}];
}

// Rewrites the nodes of an old Functional, and the layers that Keras 3 writes as several.
class GraphUpgrade {
 public:
  explicit GraphUpgrade(Config& options) : options_(options), old_(options.Take("layers")) {
    for (Config& layer : old_.items()) {
      names_.insert(NameOf(layer));
      if (IsFunctional(layer) || ClassOf(layer) == "Sequential") models_[NameOf(layer)] = &layer;
    }
  }

  Config::List& old_layers() { return old_.items(); }

  void Run(const std::vector<Adaptations>& adaptations, Warnings& warnings) {
    for (size_t i = 0; i < old_.size(); ++i) {
      Config& layer = old_.items()[i];
      Config::List nodes;
      for (const Config& node : layer.Get("inbound_nodes", Config::List())) {
        nodes.push_back(UpgradeNode(node, layer, adaptations[i]));
      }
      layer.Set("inbound_nodes", std::move(nodes));
    }
    RecountCallsOfModels();
    for (size_t i = 0; i < old_.size(); ++i)
      Add(std::move(old_.items()[i]), adaptations[i], warnings);
    Redirect();
    options_.Set("layers", std::move(layers_));
    DropUnusedOperations();
  }

 private:
  // An entry is [layer, node, output, kwargs], and each repeats the same kwargs.
  Config ReadEntries(const Config& nest, Config& kwargs) const {
    if (IsReference(nest)) {
      if (nest.size() > 3 && nest[3].is_object()) kwargs = nest[3];
      return nest[size_t{0}] == "_CONSTANT_VALUE" ? nest[2] : TensorAt(nest);
    }
    Config read = nest;
    if (read.is_object()) {
      for (auto& [key, item] : read.members()) item = ReadEntries(item, kwargs);
    } else {
      for (Config& item : read.items()) item = ReadEntries(item, kwargs);
    }
    return read;
  }

  void ReadReferences(Config& kwargs) const {
    ForEachEnd(kwargs, [&](Config& reference) {
      if (reference[size_t{0}] == "_CONSTANT_VALUE") {
        reference = reference[2];
      } else if (names_.contains(reference[size_t{0}].As<std::string>())) {
        reference = TensorAt(reference);
      }
    });
  }

  Config UpgradeNode(const Config& entries, const Config& layer,
                     const Adaptations& adaptations) const {
    Config kwargs = Config::Object();
    Config input = ReadEntries(entries, kwargs);
    ReadReferences(kwargs);
    if (!IsReference(entries) && input.is_list() && input.size() == 1) input = input[size_t{0}];
    const bool is_recurrent = layer["config"].Has("return_state") ||
                              layer["config"].Has("return_sequences") ||
                              ClassOf(layer) == "Bidirectional";
    if (is_recurrent && input.is_list() && input.size() > 1) {
      kwargs.Set("initial_state", Config::List(input.items().begin() + 1, input.items().end()));
      input = input[size_t{0}];
    }
    if (adaptations.causal) kwargs.Set("use_causal_mask", true);
    if (kwargs["training"].is_null()) kwargs.Take("training");
    const bool binds = kwargs.Has("training") && !IsTensorFlowOp(layer);
    Config node = {{"args", Config::List(1, input)}, {"kwargs", std::move(kwargs)}};
    if (binds) node.Set("binding_training", true);
    return node;
  }

  // Old files count a nested model's calls from 1 if it has inputs of its own, and otherwise from
  // 0. Keras 3 counts from 1 only among the outputs, and there only a Functional's.
  void RecountCallsOfModels() {
    const auto for_each_reference = [&](const std::function<void(Config&, bool is_end)>& visit) {
      for (Config& layer : old_.items()) {
        ForEachTensor(*layer.Find("inbound_nodes"), [&](Config& tensor) {
          visit(*OptionsOf(tensor).Find("keras_history"), false);
        });
      }
      ForEachEnd(*options_.Find("output_layers"), [&](Config& end) { visit(end, true); });
    };
    std::set<std::string> from_zero;
    for_each_reference([&](Config& reference, bool /*is_end*/) {
      if (reference[1] == 0) from_zero.insert(reference[size_t{0}].As<std::string>());
    });
    for_each_reference([&](Config& reference, bool is_end) {
      const auto model = models_.find(reference[size_t{0}].As<std::string>());
      if (model == models_.end()) return;
      const int call = reference[1].As<int>() - (from_zero.contains(model->first) ? 0 : 1);
      reference.items()[1] = call + (is_end && IsFunctional(*model->second) ? 1 : 0);
    });
  }

  std::string FreshName(const std::string& wanted) {
    std::string name = wanted;
    for (int n = 1; !names_.insert(name).second; ++n) name = fmt::format("{}_{}", wanted, n);
    return name;
  }

  Config AddStep(Config layer) {
    layers_.push_back(std::move(layer));
    return FirstOutputOf(NameOf(layers_.back()));
  }

  Config SwapBatchAndTime(const std::string& name, const Config& tensor) {
    return AddStep(
        CalledOperation("Swapaxes", FreshName(name), {{"axis1", 0}, {"axis2", 1}}, AsList(tensor)));
  }

  void Add(Config layer, const Adaptations& adaptations, Warnings& warnings) {
    const std::string name = NameOf(layer);
    if (IsTensorFlowOp(layer)) {
      const auto fresh_name = [&] { return FreshName(name + "_part"); };
      return TranslateTensorFlowOp(layer, fresh_name, layers_, warnings);
    }
    if (IsOneOf(ClassOf(layer), "AddLoss AddMetric")) return Attach(layer);
    for (size_t call = 0; Config& node : layer.Find("inbound_nodes")->items()) {
      Config& input = node.Find("args")->items()[0];
      if (adaptations.amplified) {
        input = AddStep(
            CalledLayer("Rescaling", FreshName(name + "_gain"), Amplification(), AsList(input)));
      }
      if (adaptations.time_major) {
        input = SwapBatchAndTime(name + "_batch_major", input);
        for (int output = 0; output < CountSequences(layer); ++output) {
          sequences_.emplace_back(Config::List{name, call, output});
        }
      }
      ++call;
    }
    layers_.push_back(std::move(layer));
  }

  static int CountSequences(const Config& rnn) {
    const Config& options = rnn["config"];
    if (ClassOf(rnn) != "Bidirectional") return options.Get("return_sequences", false) ? 1 : 0;
    const bool is_pair = options.Has("merge_mode") && options["merge_mode"].is_null();
    return CountSequences(options["layer"]) * (is_pair ? 2 : 1);
  }

  // Puts a swap between each sequence of a time-major layer and all that use it.
  void Redirect() {
    for (const Config& sequence : sequences_) {
      const size_t users = layers_.size();
      const Config swapped = SwapBatchAndTime(sequence[size_t{0}].As<std::string>() + "_time_major",
                                              TensorAt(sequence));
      for (size_t i = 0; i < users; ++i) {
        ForEachTensor(*layers_[i].Find("inbound_nodes"), [&](Config& tensor) {
          if (ReferenceOf(tensor) == sequence) tensor = swapped;
        });
      }
      for (const std::string_view key : Words("output_layers attached")) {
        if (!options_.Has(key)) continue;
        ForEachEnd(*options_.Find(key), [&](Config& end) {
          if (end == sequence) end = ReferenceOf(swapped);
        });
      }
    }
  }

  // Keras 2 records add_loss and add_metric as layers that lead nowhere.
  void Attach(const Config& layer) {
    const Config& options = layer["config"];
    const std::string kind = ClassOf(layer) == "AddLoss" ? "loss" : "mean";
    if (!options_.Has("attached")) options_.Set("attached", Config::List());
    for (const Config& node : layer["inbound_nodes"].items()) {
      options_.Find("attached")
          ->Append({{"kind", kind},
                    {"name", options.Get("metric_name", "")},
                    {"tensor", ReferenceOf(node["args"][size_t{0}])}});
    }
  }

  // Such as tf.shape, once the reshape that used it does without.
  void DropUnusedOperations() {
    const std::vector<size_t> order = LoadedOrder(options_);
    const std::set<size_t> used(order.begin(), order.end());
    size_t position = 0;
    std::erase_if(options_.Find("layers")->items(), [&](const Config& layer) {
      return !used.contains(position++) && (IsOperation(layer) || IsUntranslated(layer));
    });
  }

  Config& options_;
  Config old_;
  std::set<std::string> names_;
  std::map<std::string, const Config*> models_;
  Config::List layers_;
  Config::List sequences_;
};

class ModelUpgrade {
 public:
  ModelUpgrade(const Config& model, Warnings& warnings)
      : warnings_(warnings), has_masks_(AnyObject(model, [](const Config& object) {
          return object["class_name"] == "Masking" || object["mask_zero"] == true;
        })) {}

  Adaptations Upgrade(Config& layer) {
    if (ClassOf(layer) == "Sequential" && StartsWithMerge(LayersOfSequential(layer))) {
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
      adaptations = UpgradeLayerOptions(layer, warnings_);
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
        adaptations.amplified |= inner.amplified;
      }
    }
    if (adaptations.time_major && has_masks_) {
      Refuse(layer, "It has the option \"time_major\" in a model with masks.");
    }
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
        Refuse(layer, "Only in a Functional model is \"time_major\" or \"causal\" rewritten.");
      }
      if (adaptations.amplified) {
        Config& gain = upgraded.emplace_back(
            CalledLayer("Rescaling", NameOf(layer) + "_gain", Amplification(), {}));
        DropKeys(gain, "name inbound_nodes");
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
      Config& ends = *options.Find(key);
      if (ends.is_list() && ends.size() == 1) ends = ends[size_t{0}];
    }
    GraphUpgrade graph(options);
    std::vector<Adaptations> adaptations;
    for (Config& layer : graph.old_layers()) {
      layer.Set("name", NameOf(layer));
      adaptations.push_back(UpgradeInner(layer));
    }
    graph.Run(adaptations, warnings_);
  }

  Warnings& warnings_;
  bool has_masks_;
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
    model.Set("module", CalledOperation(class_name, "", nullptr, {})["module"]);
  }
}

Warnings FindLostMeanings(const Config& model) {
  Warnings warnings;
  AnyObject(model, [&](const Config& object) {
    const Config& nodes = object["inbound_nodes"];
    const auto binds = [](const Config& node) { return node["binding_training"] == true; };
    if (nodes.is_list() && std::ranges::any_of(nodes.items(), binds)) {
      warnings.push_back(fmt::format(
          "Layer \"{}\" is called with a fixed \"training\" flag. Kerf keeps to it, but Keras 3 "
          "lets fit and predict override it, and so may give other results.",
          NameOf(object)));
    }
    if (object.Has("output_layers") && object.Has("attached")) {
      warnings.push_back(fmt::format(
          "Model \"{}\" has losses or metrics added to its graph, which Keras 3 cannot express. "
          "Only Kerf will open the file.",
          NameOf(object)));
    }
    return false;
  });
  return warnings;
}

}  // namespace kerf::formats
