#include "kerf/graph/registry.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/limits.h"
#include "base/wording.h"
#include "formats/keras/upgrade/serialized.h"
#include "graph/catalog.h"
#include "graph/graph_config.h"
#include "graph/layer_state.h"
#include "graph/naming.h"
#include "graph/operation.h"

namespace kerf {
namespace {

using LayerCatalog = graph::Catalog<LayerFactory>;

std::string AsSpelled(const std::string& name) { return name; }

LayerCatalog& Classes() {
  // training/ replaces the Network with a Model.
  static LayerCatalog catalog(
      AsSpelled, {{"InputLayer", FromConfig<InputLayer>}, {"Functional", FromConfig<Network>}});
  return catalog;
}

// By the names of layers.
LayerCatalog& Replacements() {
  static LayerCatalog catalog(AsSpelled);
  return catalog;
}

thread_local graph::SharingScope* outermost_scope = nullptr;

// Only the module tells the op Add from the layer Add.
bool IsOperation(const Config& serialized) {
  const std::string module = serialized.Get("module", "");
  return module.starts_with("keras.src.ops.") || module.starts_with("keras.ops");
}

// Old operations have no name among their options.
std::string NameIn(const Config& serialized) {
  return serialized.Get("name", serialized["config"].Get("name", ""));
}

void Name(Layer& layer, const std::string& name) {
  if (name.empty()) return;
  layer.set_name(name);
  graph::ReserveName(name);
}

LayerFactory FindReplacement(const Config& serialized) {
  const std::string name = NameIn(serialized);
  const auto found = Replacements().Find(name);
  if (!found) return nullptr;
  return [name, make = found->factory](const Config& options) {
    const Ref<Layer> layer = make(options);
    if (!layer) throw Error(fmt::format("The replacement for \"{}\" is a null layer.", name));
    Name(*layer, name);
    if (options["trainable"] == false) layer->set_trainable(false);
    return layer;
  };
}

LayerFactory FindFactory(const Config& serialized) {
  if (LayerFactory replacement = FindReplacement(serialized)) return replacement;
  const auto class_name = serialized.Get<std::string>("class_name");
  if (IsOperation(serialized)) {
    if (!graph::Operation::Exists(class_name)) return nullptr;
    return [class_name, name = NameIn(serialized)](const Config& options) -> Ref<Layer> {
      const Ref<Layer> operation = Make<graph::Operation>(class_name, options);
      Name(*operation, name);
      return operation;
    };
  }
  // A legacy file has a registered name, such as "Package>Class", in place of the class's.
  for (const std::string& name : {serialized.Get("registered_name", class_name), class_name,
                                  class_name.substr(class_name.rfind('>') + 1)}) {
    if (const auto found = Classes().Find(name)) return found->factory;
  }
  return nullptr;
}

constexpr const char* kKeysOfInnerLayers[] = {"layers", "layer", "cell", "cells"};

// The names of the layers of each unknown class, at any depth of nesting.
using UnknownLayers = std::map<std::string, std::vector<std::string>>;

// Takes a serialized layer, a list of them, or a model's own config.
void FindUnknown(const Config& serialized, UnknownLayers& unknown) {
  if (serialized.is_list()) {
    for (const Config& item : serialized.items()) FindUnknown(item, unknown);
  }
  const bool is_layer = serialized["class_name"].is_string();
  if (is_layer && FindFactory(serialized) == nullptr) {
    const std::string prefix = IsOperation(serialized) ? "the op " : "";
    unknown[prefix + serialized.Get<std::string>("class_name")].push_back(NameIn(serialized));
  }
  if (!serialized.is_object() || (is_layer && FindReplacement(serialized) != nullptr)) return;
  const Config& options = is_layer ? serialized["config"] : serialized;
  for (const char* key : kKeysOfInnerLayers) FindUnknown(options[key], unknown);
}

void RefuseUnknown(const UnknownLayers& unknown) {
  if (unknown.empty()) return;
  std::string list;
  for (const auto& [class_name, names] : unknown) {
    list += fmt::format("{}{} (\"{}\")", list.empty() ? "" : ", ", class_name,
                        fmt::join(names, "\", \""));
  }
  const auto& [class_name, names] = *unknown.begin();
  const bool is_class = class_name != "Lambda" && !class_name.starts_with("the op ");
  throw Error(fmt::format(
      "The model has layers that Kerf does not implement: {}.{} In Python, run Keras on Kerf: "
      "import kerf.keras, and then call keras.saving.load_model. Or write each in C++ and, {}, "
      "call kerf::RegisterLayer<YourLayer>(\"{}\") for a whole class or "
      "kerf::RegisterReplacement<YourLayer>(\"{}\") for one layer. Or cut them off with {}.",
      list, unknown.contains("Lambda") ? " A Lambda is Python code." : "",
      ForInterface("in a library that you give to --plugin",
                   "in a library that you list in `plugins`", "before loading"),
      is_class ? class_name : "ClassName", names[0], WithOptionNames("--inputs and --outputs")));
}

// How many calls of layers one call of `serialized` comes to. `by_id` has those of shared layers,
// whose later mentions may leave their insides out.
int64_t CountCalls(const Config& serialized, std::map<int64_t, int64_t>& by_id) {
  const bool is_layer = serialized["class_name"].is_string();
  const Config& id = serialized["shared_object_id"];
  if (id.is_integer() && by_id.contains(id.As<int64_t>())) return by_id[id.As<int64_t>()];
  int64_t calls = 1;
  const auto add = [&](const Config& part) {
    if (!part.is_object()) return;
    const auto uses = static_cast<int64_t>(std::max<size_t>(part["inbound_nodes"].size(), 1));
    if ((calls += uses * CountCalls(part, by_id)) <= limits::kLayerCalls) return;
    throw Error(fmt::format(
        "With its nested models spelled out, \"{}\" calls more layers than the limit of {}.",
        NameIn(serialized), limits::kLayerCalls));
  };
  for (const char* key : kKeysOfInnerLayers) {
    const Config& inner = (is_layer ? serialized["config"] : serialized)[key];
    inner.is_list() ? void(std::ranges::for_each(inner.items(), add)) : add(inner);
  }
  if (id.is_integer()) by_id[id.As<int64_t>()] = calls;
  return calls;
}

// Keras finds its own classes by their module, and any other by its registered name.
Config ModuleOf(const Layer& layer) {
  if (const auto* op = dynamic_cast<const graph::Operation*>(&layer)) return op->module_name();
  const std::string class_name = layer.class_name();
  if (class_name == "Functional") return "keras.src.models.functional";
  if (class_name == "Sequential") return "keras";
  const bool own = class_name == "InputLayer" ||
                   graph::QualifiedName(typeid(layer)).starts_with("kerf::layers::");
  if (!own) return nullptr;
  if (class_name == "FeatureSpace") return "keras.utils";
  if (class_name == "CustomScaleLayer") return "keras.src.applications.inception_resnet_v2";
  if (class_name == "LayerScale" || class_name == "StochasticDepth") {
    return "keras.src.applications.convnext";
  }
  if (class_name == "RandomHeight" || class_name == "RandomWidth") return "keras._legacy.layers";
  return "keras.layers";
}

Config SpecsToConfig(const TensorSpecs& specs, Config (*write)(const TensorSpec&)) {
  if (specs.is_leaf()) return write(specs.leaf());
  Config config;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs.is_map()) {
      config.Set(specs.keys()[i], SpecsToConfig(specs.at(i), write));
    } else {
      config.Append(SpecsToConfig(specs.at(i), write));
    }
  }
  return config;
}

// Keras stores no types here. Kerf does, since a subclass may take integers.
Config BuildConfig(const TensorSpecs& specs) {
  const auto shape = [](const TensorSpec& spec) { return graph::ShapeToConfig(spec.shape); };
  const auto dtype = [](const TensorSpec& spec) { return Config(DTypeName(spec.dtype)); };
  return {{"input_shape", SpecsToConfig(specs, shape)},
          {"input_dtype", SpecsToConfig(specs, dtype)}};
}

TensorSpecs SpecsFromConfig(const Config& shapes, const Config& dtypes) {
  if (shapes.is_object()) {
    TensorSpecs map;
    for (const auto& [key, item] : shapes.members())
      map.Set(key, SpecsFromConfig(item, dtypes[key]));
    return map;
  }
  const auto is_size = [](const Config& item) { return item.is_null() || item.is_number(); };
  if (std::ranges::all_of(shapes.items(), is_size)) {
    return TensorSpec{
        graph::ShapeFromConfig(shapes),
        graph::DTypeFromName(dtypes.is_null() ? "float32" : dtypes.As<std::string>())};
  }
  std::vector<TensorSpecs> list;
  for (size_t i = 0; i < shapes.size(); ++i) {
    list.push_back(SpecsFromConfig(shapes[i], dtypes.is_list() ? dtypes[i] : dtypes));
  }
  return list;
}

}  // namespace

namespace graph {

bool IsBuiltIn(const Layer& layer) { return !ModuleOf(layer).is_null(); }

SharingScope::SharingScope(const Layer& root) {
  if (outermost_scope != nullptr) return;
  std::vector<const Module*> modules = {&root};
  for (const Ref<Module>& module : root.submodules()) modules.push_back(module.get());
  std::unordered_map<const Module*, int> owner_counts;
  for (const Module* owner : modules) {
    for (const Member& member : OwnMembers(*owner)) {
      const auto layer = member.module.As<Layer>();
      if (layer && ++owner_counts[layer.get()] == 2) ids.emplace(layer.get(), ids.size() + 1);
    }
  }
  outermost_scope = this;
}

SharingScope::SharingScope(const Config& config) {
  if (outermost_scope != nullptr) return;
  UnknownLayers unknown;
  FindUnknown(config, unknown);
  RefuseUnknown(unknown);
  std::map<int64_t, int64_t> calls_by_id;
  CountCalls(config, calls_by_id);
  outermost_scope = this;
}

SharingScope::~SharingScope() {
  if (is_outermost()) outermost_scope = nullptr;
}

bool SharingScope::is_outermost() const { return outermost_scope == this; }

}  // namespace graph

void RegisterLayer(const std::string& class_name, LayerFactory factory,
                   const std::type_info* type) {
  if (type != nullptr) graph::SetClassName(*type, class_name);
  Classes().Add({class_name, std::move(factory), /*is_built_in=*/false});
}

void RegisterReplacement(const std::string& layer_name, LayerFactory factory) {
  Replacements().Add({layer_name, std::move(factory), /*is_built_in=*/false});
}

std::vector<std::string> RegisteredLayers() {
  std::vector<std::string> names;
  for (const auto& [key, name] : Classes().Names()) names.push_back(name);
  return names;
}

Config SerializeLayer(const Layer& layer) {
  const graph::SharingScope scope(layer);
  const graph::Topology* topology = graph::Topology::Of(layer);
  if (topology != nullptr && !topology->attached().empty() && layer.class_name() == "Sequential") {
    throw graph::LayerError(layer,
                            "has added losses or metrics, which a Sequential's config cannot hold. "
                            "Add them inside a layer, or use a Model.");
  }
  const Config module = ModuleOf(layer);
  const bool is_public =
      module == "keras" || module == "keras.layers" || module == "keras._legacy.layers";
  Config serialized = {{"module", module}, {"class_name", layer.class_name()}};
  // The one class that Keras exports, and so writes, under another name.
  if (layer.class_name() == "GroupedQueryAttention") {
    serialized.Set("class_name", "GroupQueryAttention");
  }
  serialized.Set("config", layer.GetConfig());
  serialized.Set("registered_name", is_public ? Config() : Config(layer.class_name()));
  // Any other layer is built when the model round it calls it, and a graph by its config. But Keras
  // 3.16 builds a Sequential from this alone.
  const bool needs_build =
      layer.class_name() == "Sequential" || (scope.is_outermost() && topology == nullptr);
  if (needs_build && !layer.build_specs().empty()) {
    serialized.Set("build_config", BuildConfig(layer.build_specs()));
  }
  if (const auto id = outermost_scope->ids.find(&layer); id != outermost_scope->ids.end()) {
    serialized.Set("shared_object_id", id->second);
  }
  return serialized;
}

Ref<Layer> DeserializeLayer(const Config& serialized) {
  const graph::SharingScope scope(serialized);
  const auto id = serialized.Get<std::optional<int64_t>>("shared_object_id");
  if (id && outermost_scope->layers.contains(*id)) return outermost_scope->layers[*id];

  const LayerFactory factory = FindFactory(serialized);
  if (factory == nullptr) {
    UnknownLayers unknown;
    FindUnknown(serialized, unknown);
    RefuseUnknown(unknown);
  }
  const Ref<Layer> layer = factory(serialized.At("config"));
  // People call their own layers Attention or LayerNormalization too.
  const auto class_name = serialized.Get<std::string>("class_name");
  if (formats::IsAuthors(serialized) && !ModuleOf(*layer).is_null() &&
      !graph::IsOperation(*layer) && !layer.As<Network>() &&
      layer->class_name() == class_name.substr(class_name.rfind('>') + 1) &&
      FindReplacement(serialized) == nullptr) {
    RefuseUnknown({{class_name, {layer->name()}}});
  }
  if (id) outermost_scope->layers[*id] = layer;
  const Config& build = serialized["build_config"];
  if (scope.is_outermost() && !layer->built() && !build["input_shape"].is_null() &&
      layer->argument_names().empty()) {
    layer->BuildFor(SpecsFromConfig(build["input_shape"], build["input_dtype"]));
  }
  return layer;
}

}  // namespace kerf
