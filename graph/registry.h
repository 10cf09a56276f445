// Layers to and from Keras's configs, by the class names under which they are registered.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <typeinfo>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/graph/layer.h"

namespace kerf {

// Makes a layer from its options: the "config" in Keras's {"class_name": ..., "config": ...}.
using LayerFactory = std::function<Ref<Layer>(const Config& options)>;

// Replaces any earlier factory of that name. Objects of class `type`, if given, are saved under it.
KERF_API void RegisterLayer(const std::string& class_name, LayerFactory factory,
                            const std::type_info* type = nullptr);

// The inverse of Layer::GetConfig, for a class that can be constructed without arguments.
template <typename T>
Ref<T> FromConfig(const Config& options) {
  const Ref<T> layer(std::make_shared<T>());
  static_cast<Layer&>(*layer).Configure(options);
  return layer;
}

// Lets files that hold a T be opened: RegisterLayer<Scale>("Scale").
template <typename T>
void RegisterLayer(const std::string& class_name) {
  RegisterLayer(class_name, FromConfig<T>, &typeid(T));
}

// Stands in for the layer of this name in any file, whatever its class. The result takes over the
// name and the weights.
//
//   RegisterReplacement("lambda_1", [](const Config&) { return layers::Rescaling(1 / 255.0); });
KERF_API void RegisterReplacement(const std::string& layer_name, LayerFactory factory);

// The same with a T that is constructed without arguments.
template <typename T>
void RegisterReplacement(const std::string& layer_name) {
  RegisterReplacement(layer_name, [](const Config&) -> Ref<Layer> { return Make<T>(); });
}

// Loads a shared library for good, so that its static initializers register what it has. This runs
// the library's code.
KERF_API void LoadPlugin(const std::string& path);

// Sorted.
KERF_API std::vector<std::string> RegisteredLayers();

// {"module", "class_name", "config", "registered_name", "build_config"}, as Keras 3 writes them.
KERF_API Config SerializeLayer(const Layer& layer);
// The layer has fresh weights. If classes are unknown, one Error lists them all.
KERF_API Ref<Layer> DeserializeLayer(const Config& serialized);

}  // namespace kerf
