#include "graph/weight_paths.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/layer_state.h"
#include "graph/naming.h"
#include "kerf/graph/registry.h"
#include "kerf/tensor/ops.h"

namespace kerf::graph {
namespace {

// A module and its group in the file, which is "" for the root and otherwise ends in a slash.
struct Group {
  const Module* module;
  std::string path;
};

// Keras takes attributes in alphabetical order, with private ones last.
std::string AttributeOrder(const std::string& name) {
  return name.starts_with('_') ? '~' + name : name;
}

std::vector<Member> Children(const Module& module) {
  std::vector<Member> children =
      module.Flatten({.recursive = false, .key = AttributeOrder, .with_path = true});
  std::erase_if(children, [](const Member& member) { return !member.module; });
  const auto* network = dynamic_cast<const Network*>(&module);
  if (network == nullptr) return children;
  // Every Keras model has the attribute `layers`, which so claims the members that sort after it.
  std::erase_if(children, [](const Member& member) { return member.path[0] == "layers"; });
  std::vector<Member> layers;
  for (const Ref<Layer>& layer : network->layers()) layers.push_back({{"layers", ""}, {}, layer});
  const auto place = std::ranges::find_if(children, [&](const Member& member) {
    return network->is_graph() || AttributeOrder(member.path[0]) > "layers";
  });
  children.insert(place, layers.begin(), layers.end());
  return children;
}

// Versions of Keras differ in which attributes are private, such as MultiHeadAttention's.
std::string AttributeGroup(const formats::WeightMap& stored, const std::string& owner,
                           const std::string& name) {
  const std::string group = owner + name + '/';
  const std::string other = owner + (name.starts_with('_') ? name.substr(1) : '_' + name) + '/';
  return !stored.HasGroup(group) && stored.HasGroup(other) ? other : group;
}

// A member's group has its name. In a list or a map it has that of its class, numbered, and a
// shared layer uses up a number even where it is not stored.
void FindGroups(const Module& module, const std::string& path, const formats::WeightMap& stored,
                std::unordered_set<const Module*>& seen, std::vector<Group>& groups) {
  if (!seen.insert(&module).second) return;
  groups.push_back({&module, path});
  std::unordered_map<std::string, int> counts;
  std::unordered_map<std::string, std::string> containers;
  const auto numbered = [&](const std::string& name) {
    return Numbered(name, counts[name]++) + '/';
  };
  for (const Member& child : Children(module)) {
    std::string group = AttributeGroup(stored, path, child.path[0]);
    for (size_t level = 1; level + 1 < child.path.size(); ++level) {
      std::string& container = containers[group + child.path[level]];
      if (container.empty()) container = numbered(group + "container");
      group = container;
    }
    if (child.path.size() > 1) {
      // A class may be registered as "Package>Class".
      const std::string class_name = child.module->class_name();
      group = numbered(group + SnakeCase(class_name.substr(class_name.rfind('>') + 1)));
      // An input that a cut has made has the name of the layer that it replaces.
      const auto known = stored.groups.find({path, child.module->name()});
      if (known != stored.groups.end() && !child.module.As<InputLayer>()) group = known->second;
    }
    FindGroups(*child.module, group, stored, seen, groups);
  }
}

std::vector<Group> GroupsOf(const Layer& root, const formats::WeightMap& stored) {
  std::unordered_set<const Module*> seen;
  std::vector<Group> groups;
  FindGroups(root, "", stored, seen, groups);
  return groups;
}

bool IsQuantized(const Module& module) {
  const auto* layer = dynamic_cast<const Layer*>(&module);
  return layer != nullptr && LayerState::Of(*layer).is_quantized();
}

const LowRankUpdate* LoraOf(const Module& module) {
  const auto* layer = dynamic_cast<const Layer*>(&module);
  if (layer == nullptr) return nullptr;
  const std::optional<LowRankUpdate>& lora = LayerState::Of(*layer).lora;
  return lora ? &*lora : nullptr;
}

// In a file's order. A kernel comes before its bias, even if it is quantized or frozen for LoRA.
std::vector<Variable> StoredWeightsOf(const Module& module) {
  const LowRankUpdate* lora = LoraOf(module);
  if (!IsQuantized(module) && lora == nullptr) return OwnWeights(module);
  std::vector<Variable> own;
  for (const Member& member : OwnMembers(module)) {
    const bool is_factor =
        lora != nullptr && (member.variable.Is(lora->a) || member.variable.Is(lora->b));
    if (member.variable && !is_factor) own.push_back(member.variable);
  }
  return own;
}

std::string DatasetPath(const std::string& group, size_t position) {
  return fmt::format("{}vars/{}", group, position);
}

std::vector<Array> StoredIn(const formats::WeightMap& weights, const std::string& group) {
  std::vector<Array> stored;
  for (auto found = weights.end();
       (found = weights.find(DatasetPath(group, stored.size()))) != weights.end();) {
    stored.push_back(found->second);
  }
  return stored;
}

// Empty if the arrays fit.
std::string Misfit(const std::vector<Variable>& own, const std::vector<Array>& stored) {
  if (own.size() != stored.size()) {
    return fmt::format("has {} weights, but the file has {} for it", own.size(), stored.size());
  }
  for (size_t i = 0; i < own.size(); ++i) {
    if (own[i].shape() != stored[i].shape()) {
      return fmt::format("has a {} of shape {}, but the file's is {}", own[i].name(),
                         ShapeToString(own[i].shape()), ShapeToString(stored[i].shape()));
    }
  }
  return "";
}

// Weights for a layer that the model lacks mean that the file is another model's.
void RefuseLeftovers(const std::vector<Group>& groups, const formats::WeightMap& weights) {
  std::unordered_set<std::string_view> known;
  for (const Group& group : groups) known.insert(group.path);
  for (const auto& [path, array] : weights) {
    const std::string group = path.substr(0, path.rfind("vars/"));
    if (group.starts_with("layers/") && group.find('/', 7) + 1 == group.size() &&
        !known.contains(group)) {
      throw Error(
          fmt::format("There are weights for more layers than the model has, such as \"{}\". To "
                      "load a part, use by_name or skip_mismatch.",
                      path));
    }
  }
}

size_t CommonSuffix(const std::vector<std::string>& a, const std::vector<std::string>& b) {
  return std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
}

// The name of the layer in each group, after those of the layers round it but for the root.
std::map<std::string, std::vector<std::string>> Lineages(
    const std::map<std::string, std::string>& names) {
  std::map<std::string, std::vector<std::string>> lineages;
  for (const auto& [group, name] : names) {
    for (size_t end = 0; end != std::string::npos && !group.empty();) {
      end = group.find('/', end + 1);
      const auto outer = names.find(group.substr(0, end));
      if (outer != names.end()) lineages[group + '/'].push_back(outer->second);
    }
  }
  return lineages;
}

std::map<std::string, std::string> NamesOf(const std::vector<Group>& groups) {
  std::map<std::string, std::string> names;
  for (const auto& [module, path] : groups) {
    names[path.substr(0, path.empty() ? 0 : path.size() - 1)] = module->name();
  }
  return names;
}

// Points each group at the file's layer of the same name, and drops those that have none. Among
// namesakes, as inside attention layers, the names of the layers round them must agree too.
void MatchByName(std::vector<Group>& groups, const formats::WeightMap& weights) {
  if (weights.layer_names.empty()) {
    throw Error("It records no layer names, as Keras does since 3.6. Load it by order.");
  }
  const auto own = Lineages(NamesOf(groups));
  std::unordered_multimap<std::string, std::pair<std::string, std::vector<std::string>>> stored;
  for (const auto& entry : Lineages(weights.layer_names))
    stored.emplace(entry.second.back(), entry);
  std::erase_if(groups, [&](Group& group) {
    if (group.path.empty()) return StoredIn(weights, "").empty();
    const std::vector<std::string>& lineage = own.at(group.path);
    const auto [begin, end] = stored.equal_range(lineage.back());
    size_t best = 0;
    for (auto candidate = begin; candidate != end; ++candidate) {
      const auto& [path, other] = candidate->second;
      const size_t common = CommonSuffix(lineage, other);
      // A model may have been nested since, or taken out of another.
      if (common == std::min(lineage.size(), other.size()) && common > best) {
        best = common;
        group.path = path;
      }
    }
    return best == 0;
  });
  if (groups.empty()) throw Error("None of its layers has the name of one of the model's.");
}

}  // namespace

Tensor LowRankUpdate::Merged() const { return kernel + scale * Matmul(a, b); }

formats::WeightMap ExportWeights(const Layer& root) {
  const tensor::TracePause pause;
  const std::vector<Group> groups = GroupsOf(root, {});
  formats::WeightMap weights;
  weights.layer_names = NamesOf(groups);
  for (const auto& [module, path] : groups) {
    for (size_t position = 0; const Variable& weight : StoredWeightsOf(*module)) {
      weights[DatasetPath(path, position++)] = tensor::StateOf(weight).storage()->contents();
    }
    if (const LowRankUpdate* lora = LoraOf(*module))
      weights[DatasetPath(path, 0)] = lora->Merged().ToArray();
  }
  return weights;
}

void ImportWeights(const Layer& root, const formats::WeightMap& weights,
                   const LoadWeightsOptions& options) {
  constexpr int kMostToList = 10;
  std::vector<Group> groups = GroupsOf(root, weights);
  if (weights.is_matched_by_name) {
    std::erase_if(groups,
                  [&](const Group& group) { return StoredIn(weights, group.path).empty(); });
  } else if (options.by_name) {
    MatchByName(groups, weights);
  }

  std::vector<std::pair<Variable, Array>> assignments;
  std::string misfits;
  int misfit_count = 0;
  for (const auto& [module, path] : groups) {
    const std::vector<Variable> own = StoredWeightsOf(*module);
    const std::vector<Array> stored = StoredIn(weights, path);
    if (const std::string misfit = Misfit(own, stored); misfit.empty()) {
      for (size_t i = 0; i < own.size(); ++i) assignments.emplace_back(own[i], stored[i]);
      if (const LowRankUpdate* lora = LoraOf(*module))
        assignments.emplace_back(lora->b, Array::Zeros(lora->b.shape()));
    } else if (++misfit_count <= kMostToList) {
      misfits += fmt::format(" \"{}\" ({}) {}.", module->name(), module->class_name(), misfit);
    }
  }
  if (misfit_count == 0 && !options.by_name && !options.skip_mismatch && !weights.has_spares) {
    RefuseLeftovers(groups, weights);
  }
  if (misfit_count > 0 && !options.skip_mismatch) {
    throw Error(fmt::format("The weights do not fit {} of the model's layers.{}{}", misfit_count,
                            misfits, misfit_count > kMostToList ? " And so on." : ""));
  }
  for (const auto& [weight, value] : assignments) {
    tensor::StateOf(weight).Adopt(value.AsType(weight.dtype()));
  }
}

formats::WeightMap LoadWeights(const Layer& root, const std::string& path,
                               const LoadWeightsOptions& options) {
  if (!root.built()) {
    throw LayerError(root, "must be built before it loads weights. Call it, or use BuildFor.");
  }
  formats::WeightMap weights = formats::ReadWeightsFile(
      path, {.config = [&] { return SerializeLayer(root); }, .by_name = options.by_name});
  try {
    ImportWeights(root, weights, options);
  } catch (const Error& error) {
    throw Error(fmt::format("Cannot load \"{}\". {}", path, error.what()));
  }
  return weights;
}

}  // namespace kerf::graph
