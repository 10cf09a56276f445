// The classes of one kind that a file can name, and the form in which Keras names them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graph/catalog.h"
#include "kerf/base/config.h"

namespace kerf::training {

// "mse", or {"class_name": "Huber", "config": {"delta": 2.0}}, taken apart.
struct Identifier {
  explicit Identifier(const Config& config);

  std::string name;
  Config options = Config::Object();
  // Given by a name alone, as functions are.
  bool is_bare = true;
  // The file says that the class or function is its author's own, whatever its name.
  bool is_custom = false;
};

// The inverse, for a class. It is Keras's own if `module` is given.
Config Serialize(const std::string& class_name, Config options, const char* module);

// Makes "mean_squared_error", "MeanSquaredError" and "mse" one key.
std::string CatalogKey(const std::string& name);

[[noreturn]] void ThrowUnknown(const std::string& kind, const std::string& name,
                               const std::vector<std::string>& known);

template <typename Factory>
class Catalog {
 public:
  using Entry = typename graph::Catalog<Factory>::Entry;

  Catalog(std::string kind, const std::vector<Entry>& built_in)
      : kind_(std::move(kind)), entries_(CatalogKey, built_in) {}

  void Register(const std::string& name, Factory factory) {
    entries_.Add({name, std::move(factory), false});
  }

  Entry Find(const Identifier& identifier) const {
    if (const auto found = entries_.Find(identifier.name, identifier.is_custom)) return *found;
    std::vector<std::string> known;
    for (const auto& [key, name] : entries_.Names()) known.push_back(name);
    ThrowUnknown(kind_, identifier.name, identifier.is_custom ? decltype(known)() : known);
  }

 private:
  std::string kind_;
  graph::Catalog<Factory> entries_;
};

}  // namespace kerf::training
