#include "formats/keras/keras_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <set>

#include "formats/file.h"
#include "formats/keras/foreign_files.h"
#include "formats/keras/stored_weights.h"
#include "formats/keras/upgrade/compilation.h"
#include "formats/keras/upgrade/extensions.h"
#include "formats/keras/upgrade/layer_tree.h"
#include "formats/keras/upgrade/model.h"
#include "formats/keras/upgrade/resources.h"
#include "formats/keras/upgrade/revisions.h"
#include "formats/keras/upgrade/weight_values.h"
#include "formats/keras/upgrade/weights.h"
#include "formats/zip_archive.h"

namespace kerf::formats {
namespace {

constexpr char kConfigMember[] = "config.json";
constexpr char kMetadataMember[] = "metadata.json";
constexpr char kWeightsMember[] = "model.weights.h5";
constexpr char kNpzMember[] = "model.weights.npz";

// The release whose dialect Kerf writes.
constexpr char kKerasVersion[] = "3.15.1";

// All that a file of any kind holds, as it is stored.
struct Contents {
  Config config{};
  Config metadata{};
  std::string keras_version{};
  bool is_hdf5_model = false;
  std::optional<StoredWeights> weights{};
  MemberReader read_member{};
};

bool IsJson(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  const size_t start = bytes.find_first_not_of(" \t\r\n");
  return start != std::string_view::npos && bytes[start] == '{';
}

Config CheckedModel(Config config) {
  if (!config["class_name"].is_string() || !config.Has("config")) {
    throw Error("Its JSON is not a Keras model, which has the keys \"class_name\" and \"config\".");
  }
  return config;
}

Contents DecodeMembers(const MemberReader& read, std::string_view container) {
  const std::optional<Array> config = read(kConfigMember);
  if (!config) {
    throw Error(fmt::format("It is a {}, but not a .keras one: it has no config.json.", container));
  }
  Contents contents = {.config = CheckedModel(Config::FromJson(AsText(*config))),
                       .read_member = read};
  if (const auto metadata = read(kMetadataMember)) {
    contents.metadata = Config::FromJson(AsText(*metadata));
    contents.keras_version = contents.metadata.Get("keras_version", "");
  }
  if (const auto hdf5 = read(kWeightsMember)) {
    contents.weights = DecodeWeights(DecodeHdf5(*hdf5));
  } else if (const auto npz = read(kNpzMember)) {
    contents.weights = DecodeNpzWeights(*npz);
  } else {
    throw Error(fmt::format("It has no member \"{}\".", kWeightsMember));
  }
  contents.weights->keras_version = contents.keras_version;
  return contents;
}

Contents DecodeArchive(const Array& bytes) {
  const auto archive = std::make_shared<ZipReader>(bytes);
  if (!archive->Has(kConfigMember)) RefuseForeignArchive(archive->Names());
  const auto read = [archive](const std::string& name) {
    return archive->Has(name) ? std::optional(archive->View(name)) : std::nullopt;
  };
  return DecodeMembers(read, "zip archive");
}

Contents DecodeFolder(const std::string& path) {
  const auto read = [path](const std::string& name) {
    // Parts of a name come from the config.
    if (name.find("..") != std::string::npos || name.find('\0') != std::string::npos) {
      throw Error(fmt::format("It refers to \"{}\", which is outside it.", name));
    }
    const std::string member = path + '/' + name;
    return Exists(member) ? std::optional(ReadPlainFile(member)) : std::nullopt;
  };
  return DecodeMembers(read, "folder");
}

Contents DecodeHdf5File(const Array& bytes) {
  const Hdf5Tree tree = DecodeHdf5(bytes);
  Contents contents = {.metadata = DecodeMetadata(tree),
                       .keras_version = tree.Text("", "keras_version"),
                       .weights = DecodeWeights(tree)};
  if (const std::string model = tree.Text("", "model_config"); !model.empty()) {
    contents.is_hdf5_model = true;
    contents.config = CheckedModel(Config::FromJson(model));
    if (const std::string training = tree.Text("", "training_config"); !training.empty()) {
      contents.config.Set("compile_config", Config::FromJson(training));
    }
  }
  return contents;
}

Contents DecodeJson(const std::string& path, const Array& bytes) {
  Config json = Config::FromJson(AsText(bytes));
  if (json.Has("weight_map")) {
    return {.weights = ReadShards(json, path.substr(0, path.rfind('/') + 1))};
  }
  Contents contents = {.keras_version = json.Get("keras_version", "")};
  DropKeys(json, "keras_version backend");
  contents.config = CheckedModel(std::move(json));
  return contents;
}

template <typename Function>
auto Blaming(const std::string& path, const std::string& weights, Function function) {
  try {
    return function();
  } catch (const Error& cause) {
    throw Error(fmt::format("Cannot read \"{}\"{}. {}", path,
                            weights.empty() ? "" : " with \"" + weights + '"', cause.what()));
  }
}

Contents ReadContents(const std::string& path, std::string_view wanted) {
  if (!Exists(path + '/' + kConfigMember)) Blaming(path, "", [&] { RefuseForeignPath(path); });
  if (Exists(path + "/.")) return Blaming(path, "", [&] { return DecodeFolder(path); });
  return ParseFile(path, [&](const Array& bytes) {
    if (IsZip(AsText(bytes))) return DecodeArchive(bytes);
    if (IsHdf5(AsText(bytes))) return DecodeHdf5File(bytes);
    if (IsJson(AsText(bytes))) return DecodeJson(path, bytes);
    RefuseForeignFile(path, AsText(bytes));
    throw Error(fmt::format("It is not {}: neither a .keras archive, HDF5 nor JSON.", wanted));
  });
}

Contents ReadWeightsContents(const std::string& path) {
  Contents contents = ReadContents(path, "a file of weights");
  if (contents.weights) return contents;
  throw Error(fmt::format("Cannot read \"{}\". It is a JSON config, which has no weights.", path));
}

// Keras stores a group for an activation that is a layer, as the old hard_sigmoid is.
bool MayBeForNewHardSigmoids(const StoredWeights& stored) {
  const auto& names = stored.by_path.layer_names;
  return !stored.is_marked_by_kerf && !names.empty() &&
         std::ranges::none_of(names, [](const auto& layer) {
           return layer.first.ends_with("activation/layers/rescaling");
         });
}

KerasFile Upgrade(Contents contents, const ReadOptions& options) {
  KerasFile file = {.config = FromStoredForm(std::move(contents.config)),
                    .metadata = std::move(contents.metadata)};
  const bool is_old = MajorVersion(file.config, contents.keras_version) < 3;
  if (is_old) {
    UpgradeModel(file.config, file.warnings);
  } else if (contents.is_hdf5_model) {
    RestoreModules(file.config);
  }
  if (is_old || contents.is_hdf5_model) {
    if (!options.training) file.config.Take("compile_config");
    try {
      UpgradeCompileConfig(file.config, is_old ? contents.keras_version : kKerasVersion);
    } catch (const Error& cause) {
      file.warnings.push_back(fmt::format("The compile options are left out. {}", cause.what()));
    }
  }
  MarkRevisions(file.config, contents.keras_version);
  if (!contents.weights) return file;

  const StoredWeights& stored = *contents.weights;
  if (!NeedsArranging(stored, is_old)) {
    file.weights = stored.by_path;
    if (!options.weights.empty() && MayBeForNewHardSigmoids(stored))
      FitToOldHardSigmoids(file.config, *file.weights);
  } else {
    const ArrangedWeights arranged = ArrangeWeights(file.config, stored, /*by_name=*/false);
    file.weights = arranged.weights;
    if (options.weights.empty()) {
      UpgradeOptimizerState(file.config, stored, arranged, *file.weights, file.warnings);
    }
  }
  const LayerTree tree = DescribeLayers(file.config);
  file.weights->groups = GroupsByName(tree);
  InlineVocabularies(tree, *file.weights, contents.read_member);
  return file;
}

// For "model.weights.h5" or "model_weights.h5" that is "model.json", or else "config.json".
std::optional<std::string> ConfigBeside(std::filesystem::path weights) {
  std::string stem = weights.stem();
  constexpr std::string_view kWeights = "weights";
  if (stem.ends_with(kWeights)) stem.erase(stem.size() - kWeights.size());
  stem.erase(stem.find_last_not_of("._-") + 1);
  for (const std::string& name :
       {(stem.empty() ? "model" : stem) + ".json", std::string(kConfigMember)}) {
    if (Exists(weights.replace_filename(name))) return weights;
  }
  return std::nullopt;
}

std::string Now() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  char text[32];
  return {text, std::strftime(text, sizeof text, "%Y-%m-%d@%H:%M:%S", localtime_r(&now, &local))};
}

}  // namespace

KerasFile ReadKerasFile(const std::string& path, const ReadOptions& options) {
  Contents contents = ReadContents(path, "a Keras model");
  if (contents.config.is_null()) {
    if (const auto config = ConfigBeside(path); config && options.weights.empty())
      return ReadKerasFile(*config, {path, options.training});
    throw Error(
        fmt::format("Cannot read \"{}\". It holds weights but no model, and no JSON of its name is "
                    "beside it. Open the model's JSON config, and give "
                    "this file as its weights.",
                    path));
  }
  if (!options.weights.empty()) {
    Contents other = ReadWeightsContents(options.weights);
    contents.weights = std::move(other.weights);
    if (contents.metadata.is_null()) contents.metadata = std::move(other.metadata);
  }
  return Blaming(path, options.weights, [&] { return Upgrade(std::move(contents), options); });
}

void WriteKerasFile(const std::string& path, const KerasFile& file) {
  Config metadata = file.metadata;
  metadata.Set("keras_version", kKerasVersion);
  metadata.Set("date_saved", Now());
  Config config = file.config;
  WeightMap weights = file.weights.value_or(WeightMap());
  AddIdfWeights(DescribeLayers(config), weights);
  const FileImage archive = EncodeZip({
      {kMetadataMember, FileImage(metadata.ToJson())},
      {kConfigMember, FileImage(ToStoredForm(config).ToJson())},
      {kWeightsMember, EncodeWeights(weights)},
  });
  ReplaceFile(path, archive);
}

Config ToStoredForm(Config config) {
  EncodeExtensions(config);
  return config;
}

Config FromStoredForm(Config config) {
  DecodeExtensions(config);
  return config;
}

void FitToOldHardSigmoids(Config model, WeightMap& weights) {
  std::set<std::string> seen;  // A shared layer is visited at each of its places.
  ForEachLayer(DescribeLayers(model), [&](const LayerTree& layer) {
    if (!seen.insert(layer.path).second) return;
    std::vector<Array> arrays;
    while (weights.contains(layer.PathOfWeight(arrays.size())))
      arrays.push_back(weights.at(layer.PathOfWeight(arrays.size())));
    AttenuateHardSigmoids(layer, arrays);
    for (size_t i = 0; i < arrays.size(); ++i) weights[layer.PathOfWeight(i)] = arrays[i];
  });
}

WeightMap ReadWeightsFile(const std::string& path, const WeightsTarget& target) {
  const StoredWeights stored = ReadWeightsContents(path).weights.value_or(StoredWeights());
  if (!NeedsArranging(stored, /*is_model_old=*/false)) {
    WeightMap weights = stored.by_path;
    try {
      if (target.config && !target.by_name && MayBeForNewHardSigmoids(stored))
        FitToOldHardSigmoids(target.config(), weights);
    } catch (const Error&) {
      return stored.by_path;  // A model that has no config came from no old file.
    }
    return weights;
  }
  return Blaming(path, "", [&] {
    if (!target.config) throw Error("Its weights are in an old layout, which needs their model.");
    Config model = target.config();
    return ArrangeWeights(model, stored, target.by_name).weights;
  });
}

void WriteWeightsFile(const std::string& path, const WeightMap& weights, const Config& metadata) {
  ReplaceFile(path, EncodeWeights(weights, metadata));
}

}  // namespace kerf::formats
