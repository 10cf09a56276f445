#include "kerf/graph/named_function.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "graph/keras_values.h"
#include "graph/naming.h"
#include "kerf/graph/registry.h"

namespace kerf {
namespace {

template <typename Kind>
struct Registry {
  struct Entry {
    std::string name;
    bool is_class;
    typename NamedFunction<Kind>::Factory factory;
  };

  static Registry& Get() {
    static Registry registry;
    return registry;
  }

  void Add(const Entry& entry, const std::vector<std::string>& aliases = {}) {
    const std::lock_guard lock(mutex);
    for (const std::string& alias : aliases) entries[graph::SnakeCase(alias)] = entry;
    entries[graph::SnakeCase(entry.name)] = entry;
  }

  Entry Find(const std::string& name) {
    const std::lock_guard lock(mutex);
    // A name that Keras registered for a package reads "package>name".
    const auto found = entries.find(graph::SnakeCase(name.substr(name.rfind('>') + 1)));
    if (found != entries.end()) return found->second;
    std::string known;
    for (const auto& [key, entry] : entries) known += (known.empty() ? "" : ", ") + key;
    throw Error(fmt::format("Kerf has no {} \"{}\". Register it, or use one of: {}.", Kind::kName,
                            name, known));
  }

  std::mutex mutex;
  std::map<std::string, Entry> entries;
};

}  // namespace

template <typename Kind>
NamedFunction<Kind>::NamedFunction(const Config& config) {
  if (config.is_null()) return;
  if constexpr (std::is_same_v<Kind, ActivationKind>) {
    if (config["module"] == "keras.layers") {  // As in Keras, a layer may serve as an activation.
      function_ = [layer = DeserializeLayer(config)](const Tensor& x) { return layer(x); };
      config_ = config;
      return;
    }
  }
  const bool is_function = config["class_name"] == "function" && config["config"].is_string();
  const Config& name =
      config.is_string() ? config : config.At(is_function ? "config" : "class_name");
  const auto entry = Registry<Kind>::Get().Find(name.As<std::string>());
  Config written = Config::Object();
  OptionList options(is_function ? nullptr : &config["config"], &written);
  function_ = entry.factory(options);
  options.RefuseOthers();
  config_ = entry.name;
  if (entry.is_class) {
    config_ = {{"module", fmt::format("keras.{}s", Kind::kName)},
               {"class_name", entry.name},
               {"config", std::move(written)},
               {"registered_name", nullptr}};
  }
}

template <typename Kind>
void NamedFunction<Kind>::Register(const std::string& name, Function function) {
  Registry<Kind>::Get().Add(
      {name, false, [function = std::move(function)](OptionList&) { return function; }});
}

template <typename Kind>
void NamedFunction<Kind>::RegisterClass(const std::string& class_name, Factory factory,
                                        const std::vector<std::string>& aliases) {
  Registry<Kind>::Get().Add({class_name, true, std::move(factory)}, aliases);
}

template <typename Kind>
Config NamedFunction<Kind>::GetConfig() const {
  if (function_ != nullptr && config_.is_null()) {
    throw Error(fmt::format(
        "The {} is a C++ function without a name, so it cannot be saved. Register it, and give the "
        "layer that name.",
        Kind::kName));
  }
  return config_;
}

template class NamedFunction<InitializerKind>;
template class NamedFunction<RegularizerKind>;
template class NamedFunction<ConstraintKind>;
template class NamedFunction<ActivationKind>;

}  // namespace kerf
