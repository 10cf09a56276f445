#include "formats/keras/stored_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "formats/file.h"
#include "formats/keras/pickled_arrays.h"
#include "formats/zip_archive.h"

namespace kerf::formats {
namespace {

constexpr char kFormatAttribute[] = "kerf_format";
constexpr char kMetadataAttribute[] = "kerf_metadata";

constexpr std::string_view kOwnVariables = "/vars";

// Keras 2 on Windows joins paths with backslashes.
std::string WithSlashes(std::string path) {
  std::ranges::replace(path, '\\', '/');
  return path;
}

std::string Join(const std::string& group, const std::string& name) {
  if (name.starts_with('/')) return name.substr(1);
  return group.empty() ? name : group + '/' + name;
}

// A long list is split into `name`0, `name`1 and so on.
std::vector<std::string> NameList(const Hdf5Tree& tree, const std::string& group,
                                  const std::string& name) {
  if (const auto* whole = tree.FindTexts(group, name)) return *whole;
  std::vector<std::string> names;
  for (int i = 0; const auto* part = tree.FindTexts(group, name + std::to_string(i)); ++i) {
    names.insert(names.end(), part->begin(), part->end());
  }
  return names;
}

std::vector<NamedArray> ReadGroup(const Hdf5Tree& tree, const std::string& group) {
  std::vector<NamedArray> weights;
  for (const std::string& name : NameList(tree, group, "weight_names")) {
    const auto found = tree.datasets.find(Join(group, name));
    if (found == tree.datasets.end()) {
      throw Error(
          fmt::format("It lists the array \"{}\", but does not hold it.", Join(group, name)));
    }
    weights.push_back({name, found->second});
  }
  return weights;
}

bool ListsLayers(const Hdf5Tree& tree, const std::string& group) {
  return tree.FindTexts(group, "layer_names") != nullptr ||
         tree.FindTexts(group, "layer_names0") != nullptr;
}

StoredWeights DecodeLegacy(const Hdf5Tree& tree) {
  const std::string root = ListsLayers(tree, "") ? "" : "model_weights";
  const auto about = [&](const std::string& key) {
    return tree.Text("", key).empty() ? tree.Text(root, key) : tree.Text("", key);
  };
  StoredWeights stored = {.by_position = std::vector<LayerGroup>(),
                          .optimizer = ReadGroup(tree, "optimizer_weights"),
                          .keras_version = about("keras_version"),
                          .backend = about("backend")};
  for (const std::string& name : NameList(tree, root, "layer_names")) {
    stored.by_position->push_back({name, ReadGroup(tree, Join(root, name))});
  }
  for (int i = 0; const NamedArray& own : ReadGroup(tree, Join(root, "top_level_model_weights"))) {
    stored.by_path[fmt::format("vars/{}", i++)] = own.array;
  }
  return stored;
}

// Only such a name is opened, and only in the index's own folder.
bool IsShardName(std::string_view name) {
  constexpr std::string_view kSuffix = ".weights.h5";
  constexpr std::string_view kSeparators = {"/\\\0", 3};
  if (!name.ends_with(kSuffix) || name.find_first_of(kSeparators) != std::string_view::npos) {
    return false;
  }
  name.remove_suffix(kSuffix.size());
  const size_t last = name.find_last_not_of("0123456789");
  return last != std::string_view::npos && last + 1 < name.size() && name[last] == '_';
}

}  // namespace

bool IsLegacy(const Hdf5Tree& tree) {
  return ListsLayers(tree, "") || tree.FindTexts("", "model_config") != nullptr ||
         ListsLayers(tree, "model_weights");
}

StoredWeights DecodeWeights(const Hdf5Tree& tree) {
  if (IsLegacy(tree)) return DecodeLegacy(tree);
  StoredWeights stored = {.is_marked_by_kerf = !tree.Text("", kFormatAttribute).empty()};
  for (const auto& [path, array] : tree.datasets) stored.by_path[WithSlashes(path)] = array;
  for (const auto& [group, attributes] : tree.texts) {
    std::string path = WithSlashes(group);
    if (!path.ends_with(kOwnVariables) || !attributes.contains("name")) continue;
    path.resize(path.size() - kOwnVariables.size());
    stored.by_path.layer_names[path] = tree.Text(group, "name");
  }
  return stored;
}

StoredWeights DecodeNpzWeights(const Array& bytes) {
  const ZipReader archive(bytes);
  StoredWeights stored;
  for (const std::string& member : archive.Names()) {
    const std::string path = member.substr(0, member.rfind(".npy"));
    const std::string group = path == "__root__" ? "vars" : path + "/vars";
    for (const auto& [key, array] : DecodePickledArrays(archive.Read(member))) {
      stored.by_path[WithSlashes(Join(group, key))] = array;
    }
  }
  return stored;
}

StoredWeights ReadShards(const Config& index, const std::string& folder) {
  std::set<std::string> names;
  for (const auto& [path, files] : index.At("weight_map").members()) {
    for (const Config& file : files.is_list() ? files.items() : Config::List(1, files)) {
      if (!IsShardName(file.As<std::string>())) {
        throw Error(fmt::format(
            "It names the shard {}. A shard must be in the same folder, under a name such as "
            "\"model_00000.weights.h5\".",
            file.ToJson()));
      }
      names.insert(file.As<std::string>());
    }
  }
  StoredWeights stored;
  for (const std::string& name : names) {
    StoredWeights shard = ParseFile(
        folder + name, [](const Array& bytes) { return DecodeWeights(DecodeHdf5(bytes)); },
        ReadPlainFile);
    stored.by_path.merge(shard.by_path);
    stored.by_path.layer_names.merge(shard.by_path.layer_names);
  }
  return stored;
}

FileImage EncodeWeights(const WeightMap& weights, const Config& metadata) {
  Hdf5Tree tree = {.datasets = weights};
  for (const auto& [path, name] : weights.layer_names) {
    if (!path.empty()) tree.texts[path + std::string(kOwnVariables)]["name"] = {name};
  }
  tree.texts[""][kFormatAttribute] = {"2"};
  if (metadata.is_object() && metadata.size() > 0)
    tree.texts[""][kMetadataAttribute] = {metadata.ToJson()};
  return EncodeHdf5(tree);
}

Config DecodeMetadata(const Hdf5Tree& tree) {
  const std::string json = tree.Text("", kMetadataAttribute);
  return json.empty() ? Config() : Config::FromJson(json);
}

}  // namespace kerf::formats
