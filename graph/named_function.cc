// Named functions, and the option lists that describe them and layers alike.
#include "kerf/graph/named_function.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "graph/keras_values.h"
#include "graph/naming.h"
#include "kerf/graph/registry.h"

namespace kerf {

OptionList& OptionList::operator()(std::string_view key, Ref<Layer>& layer) {
  if (const Config* value = Consume(key)) {
    layer = value->is_null() ? nullptr : DeserializeLayer(*value);
  }
  if (destination_ != nullptr) destination_->Set(key, layer ? SerializeLayer(*layer) : Config());
  return *this;
}

OptionList& OptionList::Only(std::string_view key, const Config& neutral) {
  const Config* value = Consume(key);
  if (value != nullptr && !value->is_null() && *value != neutral) {
    throw Error(fmt::format("Kerf does not implement the option \"{}\" with the value {}, only {}.",
                            key, value->ToJson(), neutral.ToJson()));
  }
  return *this;
}

OptionList& OptionList::Ignore(std::string_view key) {
  Consume(key);
  return *this;
}

OptionList& OptionList::Require(bool met, std::string_view requirement) {
  if (!met) throw Error(fmt::format("{}.", requirement));
  return *this;
}

void OptionList::RefuseOthers() const {
  if (source_ == nullptr || source_->is_null()) return;
  for (const auto& [key, value] : source_->members()) {
    if (!value.is_null() && std::ranges::find(listed_, key) == listed_.end()) {
      throw Error(fmt::format("Kerf does not implement the option \"{}\", which is set to {:.80}.",
                              key, value.ToJson()));
    }
  }
}

Ints OptionList::ReadInts(const Config& value) { return graph::AxesFromConfig(value); }

const Config* OptionList::Consume(std::string_view key) {
  if (source_ == nullptr) return nullptr;
  listed_.emplace_back(key);
  return source_->Find(key);
}

void OptionList::ThrowForKey(std::string_view key, const Error& cause) {
  throw Error(fmt::format("In the option \"{}\": {}", key, cause.what()));
}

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
