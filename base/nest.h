// One value, or lists and maps of values to any depth: what layers take and give.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "kerf/base/error.h"

namespace kerf {

//   Tensors one = x;
//   Tensors list = {x, y};
//   Tensors map = {{"image", x}, {"extras", {y, z}}};
//
// A map keeps its keys sorted, which is the order in which Keras flattens it.
template <typename T>
class Nest {
 public:
  Nest() = default;  // An empty list.
  template <typename U>
    requires std::is_base_of_v<T, U>
  Nest(U leaf) : leaf_(std::move(leaf)) {}
  Nest(std::initializer_list<Nest> items) : items_(items) {}
  Nest(std::vector<Nest> items) : items_(std::move(items)) {}
  Nest(const std::vector<T>& leaves) : items_(leaves.begin(), leaves.end()) {}
  Nest(std::initializer_list<std::pair<std::string, Nest>> entries) {
    for (const auto& [key, item] : entries) Set(key, item);
  }
  Nest(const std::map<std::string, T>& entries) {
    for (const auto& [key, leaf] : entries) Set(key, leaf);
  }

  bool is_leaf() const { return leaf_.has_value(); }
  bool is_map() const { return !keys_.empty(); }
  bool is_list() const { return !is_leaf() && !is_map(); }
  bool empty() const { return !is_leaf() && items_.empty(); }

  // A list's or map's items, and the latter's keys.
  const std::vector<Nest>& items() const { return items_; }
  const std::vector<std::string>& keys() const { return keys_; }
  std::size_t size() const { return is_leaf() ? 1 : items_.size(); }

  // The only value. A list or map of one value will do.
  const T& leaf() const {
    if (is_leaf()) return *leaf_;
    if (items_.size() == 1) return items_[0].leaf();
    throw Error("Expected one value, but got a list or map of " + std::to_string(size()) + ".");
  }

  // An item that may nest further. A leaf counts as a list of one.
  const Nest& at(std::size_t index) const {
    if (index < size()) return is_leaf() ? *this : items_[index];
    throw Error("There is no item " + std::to_string(index) + " in a list of " +
                std::to_string(size()) + ".");
  }
  const Nest& at(std::string_view key) const {
    std::string known;
    for (std::size_t i = 0; i < keys_.size(); ++i) {
      if (keys_[i] == key) return items_[i];
      known += " \"" + keys_[i] + "\"";
    }
    throw Error("There is no key \"" + std::string(key) + "\"." +
                (is_map() ? " The keys are" + known + "." : " This is not a map."));
  }

  // An item that is one value.
  const T& operator[](std::size_t index) const { return at(index).leaf(); }
  const T& operator[](std::string_view key) const { return at(key).leaf(); }

  // Adds or replaces an entry of a map, which may start out as an empty nest.
  void Set(const std::string& key, Nest item) {
    if (!empty() && !is_map()) throw Error("Cannot set \"" + key + "\": this is not a map.");
    const auto place = std::lower_bound(keys_.begin(), keys_.end(), key);
    const auto index = place - keys_.begin();
    if (place == keys_.end() || *place != key) {
      keys_.insert(place, key);
      items_.emplace(items_.begin() + index);
    }
    items_[index] = std::move(item);
  }

  template <typename Visitor>
  void ForEach(const Visitor& visit) const {
    if (is_leaf()) visit(*leaf_);
    for (const Nest& item : items_) item.ForEach(visit);
  }

  std::vector<T> Flatten() const {
    std::vector<T> leaves;
    ForEach([&](const T& leaf) { leaves.push_back(leaf); });
    return leaves;
  }

  // The same structure round `transform(leaf)`, which is called in flattened order.
  template <typename Transform>
  auto Map(const Transform& transform) const
      -> Nest<std::decay_t<std::invoke_result_t<Transform, const T&>>> {
    decltype(Map(transform)) mapped;
    if (is_leaf()) mapped.leaf_ = transform(*leaf_);
    mapped.keys_ = keys_;
    for (const Nest& item : items_) mapped.items_.push_back(item.Map(transform));
    return mapped;
  }

  // The inverse of Flatten: the same structure round other leaves.
  template <typename U>
  Nest<U> Unflatten(const std::vector<U>& leaves) const {
    std::size_t next = 0;
    return Map([&](const T&) { return leaves.at(next++); });
  }

  bool operator==(const Nest&) const = default;

 private:
  template <typename>
  friend class Nest;

  std::optional<T> leaf_;
  std::vector<Nest> items_;
  std::vector<std::string> keys_;
};

}  // namespace kerf
