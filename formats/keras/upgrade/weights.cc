#include "formats/keras/upgrade/weights.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "formats/keras/upgrade/layer_tree.h"
#include "formats/keras/upgrade/weight_values.h"
#include "formats/snake_case.h"

namespace kerf::formats {
namespace {

// What Keras 2.12 to 2.14 call "layers".
constexpr char kOldContainer[] = "_layer_checkpoint_dependencies";

// Some of a layer's weights that are next to each other in any list.
struct Run {
  const LayerTree* layer;
  bool is_learned;
};

// Keras lists a layer's trainable weights, those of its parts included, and then the others.
struct Listing {
  std::vector<Run> trainable;
  std::vector<Run> others;
};

void Extend(std::vector<Run>& runs, const std::vector<Run>& more) {
  runs.insert(runs.end(), more.begin(), more.end());
}

Listing List(const LayerTree& layer, bool as_loaded) {
  Listing listing = {{{&layer, true}}, {{&layer, false}}};
  for (size_t i = 0; i < (as_loaded ? layer.loaded_order.size() : layer.parts.size()); ++i) {
    const LayerTree& part = layer.parts[as_loaded ? layer.loaded_order[i] : i];
    if (part.path.empty()) continue;
    const Listing inner = List(part, as_loaded);
    Extend(listing.trainable, inner.trainable);
    Extend(listing.others, inner.others);
  }
  if (!layer.trainable()) {
    Extend(listing.trainable, listing.others);
    listing.others = std::exchange(listing.trainable, {});
  }
  return listing;
}

std::vector<Run> WithoutRepeats(std::vector<Run> runs) {
  std::set<std::pair<std::string, bool>> seen;
  std::erase_if(
      runs, [&](const Run& run) { return !seen.emplace(run.layer->path, run.is_learned).second; });
  return runs;
}

// Each layer's own arrays, by its path.
using ArraysByLayer = std::map<std::string, std::vector<NamedArray>>;

// Legacy files.

bool IsNamedAfter(const NamedArray& weight, const LayerTree& layer) {
  return !layer.name.empty() &&
         ('/' + weight.name).find('/' + layer.name + '/') != std::string::npos;
}

// Deals a group's arrays out to a layer and its parts, or returns nothing if they do not come out
// even. Only the arrays' names can tell how many a layer of an unknown class has.
std::optional<ArraysByLayer> Deal(const LayerTree& layer, std::span<const NamedArray> arrays,
                                  bool uses_names) {
  Listing listing = List(layer, /*as_loaded=*/false);
  Extend(listing.trainable, listing.others);
  std::map<std::string, std::vector<NamedArray>> dealt;
  for (const auto& [holder, is_learned] : WithoutRepeats(listing.trainable)) {
    size_t count = is_learned ? holder->learned_count : holder->statistic_count;
    if (is_learned && !arrays.empty()) count = StoredCount(*holder, arrays[0].array);
    if (uses_names && !holder->HasWeights() && holder->parts.empty()) {
      while (count < arrays.size() && IsNamedAfter(arrays[count], *holder)) ++count;
    }
    if (count > arrays.size()) return std::nullopt;
    std::vector<NamedArray>& own = dealt[holder->path];
    own.insert(own.end(), arrays.begin(), arrays.begin() + static_cast<ptrdiff_t>(count));
    arrays = arrays.subspan(count);
  }
  return arrays.empty() ? std::optional(std::move(dealt)) : std::nullopt;
}

void DealGroup(const LayerTree& layer, const LayerGroup& group, ArraysByLayer& arrays) {
  std::optional<ArraysByLayer> dealt = Deal(layer, group.weights, /*uses_names=*/false);
  if (!dealt) dealt = Deal(layer, group.weights, /*uses_names=*/true);
  if (dealt) {
    arrays.merge(*dealt);
  } else if (layer.parts.empty()) {
    arrays[layer.path] = group.weights;  // The layer itself knows whether they fit.
  } else {
    throw Error(fmt::format("The {} arrays stored for \"{}\" do not fit layer \"{}\" ({}).",
                            group.weights.size(), group.name, layer.name, layer.class_name));
  }
}

// Early random layers saved their generator's state, which Keras 3 does not.
bool IsRandomState(const NamedArray& weight) {
  return weight.array.dtype() == DType::kInt64 && weight.array.shape() == Shape{3};
}

ArraysByLayer MatchGroups(const LayerTree& model, std::vector<LayerGroup> groups, bool by_name) {
  for (LayerGroup& group : groups) std::erase_if(group.weights, IsRandomState);
  std::erase_if(groups, [](const LayerGroup& group) { return group.weights.empty(); });
  const auto namesake = [&](const LayerTree& layer) {
    return std::ranges::find_if(groups, [&](const LayerGroup& group) {
      return WithoutSlashes(group.name) == WithoutSlashes(layer.name);
    });
  };
  ArraysByLayer arrays;
  if (by_name) {
    for (const LayerTree& layer : model.parts) {
      if (namesake(layer) != groups.end()) DealGroup(layer, *namesake(layer), arrays);
    }
    if (arrays.empty()) throw Error("None of its layers has the name of one of the model's.");
    return arrays;
  }
  const bool all_known =
      std::ranges::count_if(model.parts, &LayerTree::HasWeights) == std::ssize(groups);
  std::vector<const LayerTree*> layers;
  for (const LayerTree& layer : model.parts) {
    if (layer.HasWeights() || (!all_known && namesake(layer) != groups.end())) {
      layers.push_back(&layer);
    }
  }
  if (layers.size() != groups.size()) {
    throw Error(fmt::format("It has weights for {} layers, but the model has {} with weights.",
                            groups.size(), layers.size()));
  }
  for (size_t i = 0; i < groups.size(); ++i) DealGroup(*layers[i], groups[i], arrays);
  return arrays;
}

// Keras 1 records no backend, but only TensorFlow's names end in ":0".
WeightsOrigin OriginOf(const StoredWeights& stored) {
  if (!stored.by_position) return {};
  const bool is_keras1 = stored.keras_version.empty() || stored.keras_version < "2";
  if (!stored.backend.empty()) return {is_keras1, stored.backend == "theano"};
  const auto is_tensorflow = [](const LayerGroup& group) {
    return !group.weights.empty() && group.weights[0].name.ends_with(":0");
  };
  return {is_keras1, is_keras1 && std::ranges::none_of(*stored.by_position, is_tensorflow)};
}

// Keras 2's files by path. Its versions number the groups of a class in three ways, but all keep
// their order, so the n-th layer of a class that has weights takes the n-th such group.
class PathMatcher {
 public:
  explicit PathMatcher(const WeightMap& stored) : stored_(stored) {}

  void Match(const LayerTree& layer, const std::string& group) {
    matched_.insert(layer.path);
    for (const auto& [path, array] : Below(group)) {
      // The inside of a layer of an unknown class is kept as it is.
      if (layer.parts.empty() && !path.starts_with("vars/")) others[layer.path + path] = array;
    }
    for (int i = 0; stored_.contains(fmt::format("{}vars/{}", group, i)); ++i) {
      arrays[layer.path].push_back({"", stored_.at(fmt::format("{}vars/{}", group, i))});
    }
    std::map<std::string, std::vector<std::string>> unclaimed;
    for (const LayerTree& part : layer.parts) {
      if (part.path.empty() || matched_.contains(part.path)) continue;
      if (!part.is_listed) {
        const bool is_private = !stored_.HasGroup(group + part.attribute + '/');
        Match(part, group + (is_private ? "_" : "") + part.attribute + '/');
        continue;
      }
      const auto [entry, is_first] = unclaimed.try_emplace(part.class_name);
      std::vector<std::string>& groups = entry->second;
      if (is_first) groups = GroupsFor(part, group);
      if (groups.empty() || (!AwaitsWeights(part) && IsSurelyEmpty(part, layer))) continue;
      Match(part, groups.front());
      groups.erase(groups.begin());
    }
  }

  ArraysByLayer arrays;
  WeightMap others;

 private:
  std::vector<std::pair<std::string, Array>> Below(const std::string& group) const {
    std::vector<std::pair<std::string, Array>> below;
    for (auto it = stored_.lower_bound(group); it != stored_.end() && it->first.starts_with(group);
         ++it) {
      below.emplace_back(it->first.substr(group.size()), it->second);
    }
    return below;
  }

  std::vector<std::string> GroupsFor(const LayerTree& part, const std::string& owner) const {
    std::string stem = owner + part.attribute + '/';
    if (!stored_.HasGroup(stem)) stem = owner + kOldContainer + '/';
    stem += SnakeCase(part.class_name);
    std::map<int, std::string> numbered;
    for (const auto& [path, array] : Below(stem)) {
      const std::string suffix = path.substr(0, path.find('/'));
      if (int number = 0;
          suffix.empty() || (suffix[0] == '_' && absl::SimpleAtoi(suffix.substr(1), &number))) {
        numbered[number] = stem + suffix + '/';
      }
    }
    std::vector<std::string> groups;
    groups.reserve(numbered.size());
    for (const auto& [number, group] : numbered) groups.push_back(group);
    return groups;
  }

  bool AwaitsWeights(const LayerTree& layer) const {
    if (matched_.contains(layer.path)) return false;
    return layer.learned_count + layer.statistic_count > 0 ||
           std::ranges::any_of(layer.parts, [&](auto& part) { return AwaitsWeights(part); });
  }

  // If another of its class is known to have weights, then the class is known, and this has none.
  static bool IsSurelyEmpty(const LayerTree& layer, const LayerTree& owner) {
    return std::ranges::any_of(owner.parts, [&](const LayerTree& other) {
      return other.class_name == layer.class_name && other.HasWeights();
    });
  }

  const WeightMap& stored_;
  std::set<std::string> matched_;
};

}  // namespace

bool NeedsArranging(const StoredWeights& stored, bool is_model_old) {
  if (stored.by_position) return true;
  if (!stored.keras_version.empty()) return stored.keras_version.starts_with("2.");
  return stored.by_path.HasGroup(kOldContainer) ||
         (is_model_old && stored.by_path.layer_names.empty());
}

ArrangedWeights ArrangeWeights(Config& model, const StoredWeights& stored, bool by_name) {
  const LayerTree tree = DescribeLayers(model);
  ArrangedWeights arranged;
  ArraysByLayer by_layer;
  if (stored.by_position) {
    by_layer = MatchGroups(tree, *stored.by_position, by_name);
    arranged.weights = stored.by_path;
    arranged.weights.is_matched_by_name = by_name;
  } else {
    PathMatcher matcher(stored.by_path);
    matcher.Match(tree, "");
    by_layer = std::move(matcher.arrays);
    arranged.weights = std::move(matcher.others);
  }

  const WeightsOrigin origin = OriginOf(stored);
  ForEachLayer(tree, [&](const LayerTree& layer) {
    if (arranged.weights.contains(layer.PathOfWeight(0))) return;
    std::vector<Array> arrays;
    for (const NamedArray& weight : by_layer[layer.path]) arrays.push_back(weight.array);
    arranged.has_other_layout |= Relayout(layer, origin, arrays);
    if (!stored.keras_version.starts_with("3.")) AmplifyHardSigmoids(layer, arrays);
    for (size_t i = 0; i < arrays.size(); ++i) arranged.weights[layer.PathOfWeight(i)] = arrays[i];
  });

  for (const bool as_loaded : {false, true}) {
    for (const auto& [layer, is_learned] : WithoutRepeats(List(tree, as_loaded).trainable)) {
      const std::vector<NamedArray>& own = by_layer[layer->path];
      const size_t count = layer->HasWeights() ? layer->learned_count : own.size();
      for (size_t i = 0; i < std::min(count, own.size()); ++i) {
        if (as_loaded) {
          arranged.loaded_trainables.push_back(layer->PathOfWeight(i));
        } else {
          arranged.stored_trainables.push_back({layer->PathOfWeight(i), own[i].name});
        }
      }
    }
  }
  return arranged;
}

}  // namespace kerf::formats
