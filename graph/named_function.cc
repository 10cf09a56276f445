#include "kerf/graph/named_function.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "formats/keras/upgrade/serialized.h"
#include "graph/catalog.h"
#include "graph/keras_values.h"
#include "graph/naming.h"
#include "kerf/graph/registry.h"
#include "kerf/tensor/nn.h"

namespace kerf {
namespace {

thread_local bool registering_built_ins = false;

template <typename Kind>
struct Maker {
  typename NamedFunction<Kind>::Factory make;
  bool is_class;
};

template <typename Kind>
graph::Catalog<Maker<Kind>>& Functions() {
  static graph::Catalog<Maker<Kind>> catalog(
      [](const std::string& name) { return graph::SnakeCase(name); });
  return catalog;
}

template <typename Kind>
auto Find(const std::string& name, bool is_users_own) {
  // A name that Keras registered for a package reads "package>name".
  auto found = Functions<Kind>().Find(name, /*is_users_own=*/true);
  if (!found) found = Functions<Kind>().Find(name.substr(name.rfind('>') + 1), is_users_own);
  if (found) return *found;
  if (is_users_own) {
    throw Error(fmt::format(
        "The {} \"{}\" is its author's own code. Write it in C++, and register it under that "
        "name before loading.",
        Kind::kName, name));
  }
  const auto known = Functions<Kind>().Names();
  throw Error(fmt::format("Kerf has no {} \"{}\". Register it, or use one of: {}.", Kind::kName,
                          name, fmt::join(std::views::keys(known), ", ")));
}

}  // namespace

graph::BuiltInScope::BuiltInScope() { registering_built_ins = true; }
graph::BuiltInScope::~BuiltInScope() { registering_built_ins = false; }

template <typename Kind>
NamedFunction<Kind>::NamedFunction(const Config& config) {
  if (config.is_null()) return;
  const bool is_function = config["class_name"] == "function" && config["config"].is_string();
  bool is_users_own = formats::IsAuthors(config);
  if constexpr (std::is_same_v<Kind, ActivationKind>) {
    if (config["module"] == "keras.layers") {  // As in Keras, a layer may serve as an activation.
      function_ = [layer = DeserializeLayer(config)](const Tensor& x) { return layer(x); };
      config_ = config;
      return;
    }
    // Unlike the activation of that name, the op approximates.
    if (is_function && config["config"] == "gelu" &&
        config.Get("module", "").starts_with("keras.ops")) {
      function_ = [](const Tensor& x) { return Gelu(x, /*approximate=*/true); };
      config_ = config;
      return;
    }
    // Keras writes an activation of its own as a plain name.
    is_users_own |= is_function && !config.Get("module", "").starts_with("keras");
  }
  const Config& name =
      config.is_string() ? config : config.At(is_function ? "config" : "class_name");
  const auto entry = Find<Kind>(name.As<std::string>(), is_users_own);
  Config written = Config::Object();
  OptionList options(is_function ? nullptr : &config["config"], &written);
  function_ = entry.factory.make(options);
  options.RefuseOthers();
  if (entry.factory.is_class) {
    config_ = {{"module", entry.is_built_in ? fmt::format("keras.{}s", Kind::kName) : Config()},
               {"class_name", entry.name},
               {"config", std::move(written)},
               {"registered_name", entry.is_built_in ? Config() : entry.name}};
  } else if (is_users_own) {
    config_ = config;
  } else if (!entry.is_built_in && Functions<Kind>().FindBuiltIn(entry.name)) {
    config_ = "Custom>" + entry.name;  // The plain name would be read as Keras's function.
  } else {
    config_ = entry.name;
  }
}

template <typename Kind>
void NamedFunction<Kind>::Register(const std::string& name, Function function) {
  const auto make = [function = std::move(function)](OptionList&) { return function; };
  Functions<Kind>().Add({name, {make, false}, registering_built_ins});
}

template <typename Kind>
void NamedFunction<Kind>::RegisterClass(const std::string& class_name, Factory factory,
                                        const std::vector<std::string>& aliases) {
  Functions<Kind>().Add({class_name, {std::move(factory), true}, registering_built_ins}, aliases);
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
