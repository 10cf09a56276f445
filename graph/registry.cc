#include "kerf/graph/registry.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "graph/graph_config.h"
#include "graph/layer_state.h"
#include "graph/naming.h"
#include "graph/operation.h"

namespace kerf {
namespace {

struct Registry {
  std::mutex mutex;
  // training/ replaces the Network with a Model.
  std::map<std::string, LayerFactory> factories = {{"InputLayer", FromConfig<InputLayer>},
                                                   {"Functional", FromConfig<Network>}};
};

Registry& ProcessRegistry() {
  static Registry registry;
  return registry;
}

thread_local graph::SharingScope* outermost_scope = nullptr;

// Only the module tells the op Add from the layer Add.
bool IsOperation(const Config& serialized) {
  const std::string module = serialized.Get("module", "");
  return module.starts_with("keras.src.ops.") || module.starts_with("keras.ops");
}

LayerFactory FindFactory(const Config& serialized) {
  const auto class_name = serialized.Get<std::string>("class_name");
  if (IsOperation(serialized)) {
    if (!graph::Operation::Exists(class_name)) return nullptr;
    return [class_name](const Config& options) -> Ref<Layer> {
      if (options["name"].is_string()) graph::ReserveName(options.Get<std::string>("name"));
      return Make<graph::Operation>(class_name, options);
    };
  }
  Registry& registry = ProcessRegistry();
  const std::lock_guard lock(registry.mutex);
  for (const std::string& name : {serialized.Get("registered_name", class_name), class_name}) {
    const auto found = registry.factories.find(name);
    if (found != registry.factories.end()) return found->second;
  }
  return nullptr;
}

// The names of the layers of each unknown class, at any depth of nesting.
using UnknownLayers = std::map<std::string, std::vector<std::string>>;

// Takes a serialized layer, or a model's own config.
void FindUnknown(const Config& serialized, UnknownLayers& unknown) {
  const bool is_layer = serialized.Has("class_name");
  if (is_layer && FindFactory(serialized) == nullptr) {
    const std::string prefix = IsOperation(serialized) ? "the op " : "";
    unknown[prefix + serialized.Get<std::string>("class_name")].push_back(
        serialized["config"].Get("name", "?"));
  }
  const Config& layers = (is_layer ? serialized["config"] : serialized)["layers"];
  if (!layers.is_list()) return;
  for (const Config& layer : layers.items()) {
    if (layer.Has("class_name")) FindUnknown(layer, unknown);
  }
}

void RefuseUnknown(const UnknownLayers& unknown) {
  if (unknown.empty()) return;
  std::string list;
  for (const auto& [class_name, names] : unknown) {
    list += fmt::format("{}{} (\"{}\"", list.empty() ? "" : ", ", class_name, names[0]);
    for (size_t i = 1; i < names.size(); ++i) list += fmt::format(", \"{}\"", names[i]);
    list += ")";
  }
  throw Error(fmt::format(
      "The model has layers that Kerf does not implement: {}. To open it from C++, write each as a "
      "kerf::Layer and call kerf::RegisterLayer<YourClass>(\"ClassName\") first.",
      list));
}

// Keras finds its own classes by their module, and any other by its registered name.
Config ModuleOf(const Layer& layer) {
  if (const auto* op = dynamic_cast<const graph::Operation*>(&layer)) return op->module_name();
  const std::string class_name = layer.class_name();
  if (class_name == "Functional") return "keras.src.models.functional";
  if (class_name == "Sequential") return "keras";
  const bool own = class_name == "InputLayer" ||
                   graph::QualifiedName(typeid(layer)).starts_with("kerf::layers::");
  return own ? Config("keras.layers") : Config();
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
  const std::lock_guard lock(ProcessRegistry().mutex);
  ProcessRegistry().factories[class_name] = std::move(factory);
}

std::vector<std::string> RegisteredLayers() {
  const std::lock_guard lock(ProcessRegistry().mutex);
  std::vector<std::string> names;
  for (const auto& [name, factory] : ProcessRegistry().factories) names.push_back(name);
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
  const bool is_public = module == "keras" || module == "keras.layers";
  Config serialized = {{"module", module}, {"class_name", layer.class_name()}};
  serialized.Set("config", layer.GetConfig());
  serialized.Set("registered_name", is_public ? Config() : Config(layer.class_name()));
  // Any other layer is built when the model round it calls it.
  if (scope.is_outermost() && topology == nullptr && !layer.build_specs().empty()) {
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
  if (id) outermost_scope->layers[*id] = layer;
  const Config& build = serialized["build_config"];
  if (scope.is_outermost() && !layer->built() && !build["input_shape"].is_null() &&
      layer->argument_names().empty()) {
    layer->BuildFor(SpecsFromConfig(build["input_shape"], build["input_dtype"]));
  }
  return layer;
}

}  // namespace kerf
