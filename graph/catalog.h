// What files can name, of one kind: layers, activations, losses and so on. Threads may share it.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace kerf::graph {

template <typename Factory>
class Catalog {
 public:
  struct Entry {
    std::string name;
    Factory factory;
    bool is_built_in = true;
  };
  // Gives one key for all the spellings of a name.
  using KeyOf = std::string (*)(const std::string& name);

  explicit Catalog(KeyOf key_of, const std::vector<Entry>& entries = {}) : key_of_(key_of) {
    for (const Entry& entry : entries) Add(entry);
  }

  void Add(const Entry& entry, std::vector<std::string> aliases = {}) {
    const std::lock_guard lock(mutex_);
    aliases.push_back(entry.name);
    for (const std::string& name : aliases)
      (entry.is_built_in ? built_in_ : users_)[key_of_(name)] = entry;
  }

  // What a user has registered stands in for Keras's of that name, but never the other way round.
  std::optional<Entry> Find(const std::string& name, bool is_users_own = false) const {
    std::optional<Entry> own = FindIn(users_, name);
    return own || is_users_own ? own : FindBuiltIn(name);
  }
  std::optional<Entry> FindBuiltIn(const std::string& name) const {
    return FindIn(built_in_, name);
  }

  // Each key, with the name of its entry.
  std::map<std::string, std::string> Names() const {
    const std::lock_guard lock(mutex_);
    std::map<std::string, std::string> names;
    for (const Entries* entries : {&built_in_, &users_}) {
      for (const auto& [key, entry] : *entries) names[key] = entry.name;
    }
    return names;
  }

 private:
  using Entries = std::map<std::string, Entry>;

  std::optional<Entry> FindIn(const Entries& entries, const std::string& name) const {
    const std::lock_guard lock(mutex_);
    const auto found = entries.find(key_of_(name));
    return found != entries.end() ? std::optional(found->second) : std::nullopt;
  }

  const KeyOf key_of_;
  mutable std::mutex mutex_;
  Entries built_in_, users_;
};

}  // namespace kerf::graph
