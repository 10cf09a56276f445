#include "formats/keras_file.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <ctime>

#include "formats/file.h"
#include "formats/hdf5_image.h"
#include "formats/zip_archive.h"

namespace kerf::formats {
namespace {

constexpr char kConfigMember[] = "config.json";
constexpr char kMetadataMember[] = "metadata.json";
constexpr char kWeightsMember[] = "model.weights.h5";
constexpr std::string_view kOwnVariables = "/vars";

// The release whose dialect Kerf writes.
constexpr char kKerasVersion[] = "3.15.1";

constexpr char kResaveRemedy[] =
    "Load it in Keras 3, and save it with model.save(\"model.keras\").";

bool IsJson(std::string_view bytes) {
  const size_t start = bytes.find_first_not_of(" \t\r\n");
  return start != std::string_view::npos && bytes[start] == '{';
}

[[noreturn]] void RefuseUnknown(std::string_view bytes, std::string_view wanted) {
  if (bytes.empty()) throw Error("The file is empty.");
  if (bytes.starts_with("version https://git-lfs")) {
    throw Error("It is a Git LFS pointer, not the file itself. Fetch it with \"git lfs pull\".");
  }
  if (bytes.size() > 4 && bytes.substr(4).starts_with("TFL3")) {
    throw Error("It is a TensorFlow Lite model. Use the Keras model that it was converted from.");
  }
  throw Error(fmt::format("It is not {}.", wanted));
}

void RefuseFolder(const std::string& path) {
  struct stat status{};
  if (stat((path + "/saved_model.pb").c_str(), &status) == 0) {
    throw Error(fmt::format(
        "Cannot read \"{}\". It is a TensorFlow SavedModel. Use the Keras model that it was "
        "exported from, saved with model.save(\"model.keras\").",
        path));
  }
}

void RefuseLegacy(const Hdf5Reader& file) {
  if (file.HasRootAttribute("model_config")) {
    throw Error(
        fmt::format("It is a legacy HDF5 model, which Kerf does not read yet. {}", kResaveRemedy));
  }
  if (file.HasRootAttribute("layer_names") || file.HasRootAttribute("layer_names0")) {
    throw Error(
        "It holds legacy HDF5 weights, which Kerf does not read yet. Load them in Keras 3, and "
        "save them with model.save_weights(\"model.weights.h5\").");
  }
}

// Keras 2 gives a layer of the same name another meaning here and there, so its files cannot be
// read as if they were Keras 3's.
void RefuseOldVersion(const Config& holder) {
  const std::string version = holder.Get("keras_version", kKerasVersion);
  if (version.starts_with("1.") || version.starts_with("2.")) {
    throw Error(
        fmt::format("It was written by Keras {}, and Kerf reads only Keras 3's files yet. {}",
                    version, kResaveRemedy));
  }
}

WeightMap DecodeWeights(const Array& bytes) {
  const Hdf5Reader file(bytes);
  RefuseLegacy(file);
  const Hdf5Tree tree = file.ReadTree();
  WeightMap weights(tree.datasets.begin(), tree.datasets.end());
  for (const auto& [path, name] : tree.group_names) {
    if (!path.ends_with(kOwnVariables)) continue;
    weights.layer_names[path.substr(0, path.size() - kOwnVariables.size())] = name;
  }
  return weights;
}

Array EncodeWeights(const WeightMap& weights) {
  Hdf5Tree tree = {.datasets = weights};
  for (const auto& [path, name] : weights.layer_names) {
    if (!path.empty()) tree.group_names[path + std::string(kOwnVariables)] = name;
  }
  return EncodeHdf5(tree);
}

Config DecodeModelConfig(const Array& bytes) {
  Config config = Config::FromJson(AsText(bytes));
  if (!config["class_name"].is_string() || !config.Has("config")) {
    throw Error("Its JSON is not a Keras model, which has the keys \"class_name\" and \"config\".");
  }
  RefuseOldVersion(config);
  return config;
}

KerasFile DecodeArchive(const Array& bytes) {
  const ZipReader archive(bytes);
  if (!archive.Has(kConfigMember)) {
    throw Error("It is a zip archive, but not a .keras one: it has no config.json.");
  }
  KerasFile file;
  if (archive.Has(kMetadataMember)) {
    file.metadata = Config::FromJson(AsText(archive.Read(kMetadataMember)));
    RefuseOldVersion(file.metadata);
  }
  file.config = DecodeModelConfig(archive.Read(kConfigMember));
  file.weights = DecodeWeights(archive.Read(kWeightsMember));
  return file;
}

std::string Now() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  char text[32];
  return {text, std::strftime(text, sizeof text, "%Y-%m-%d@%H:%M:%S", localtime_r(&now, &local))};
}

}  // namespace

KerasFile ReadKerasFile(const std::string& path) {
  RefuseFolder(path);
  return ParseFile(path, [](const Array& bytes) -> KerasFile {
    if (IsZip(AsText(bytes))) return DecodeArchive(bytes);
    if (IsJson(AsText(bytes))) return {.config = DecodeModelConfig(bytes)};
    if (IsHdf5(AsText(bytes))) {
      RefuseLegacy(Hdf5Reader(bytes));
      throw Error(
          "It holds weights but no model. Open the model's JSON config, and give this file as its "
          "weights.");
    }
    RefuseUnknown(AsText(bytes), "a Keras model: neither a .keras archive nor a JSON config");
  });
}

void WriteKerasFile(const std::string& path, const KerasFile& file) {
  Config metadata = file.metadata;
  metadata.Set("keras_version", kKerasVersion);
  metadata.Set("date_saved", Now());
  const Array archive = EncodeZip({
      {kMetadataMember, metadata.ToJson()},
      {kConfigMember, file.config.ToJson()},
      {kWeightsMember, AsText(EncodeWeights(file.weights.value_or(WeightMap())))},
  });
  ReplaceFile(path, AsText(archive));
}

WeightMap ReadWeightsFile(const std::string& path) {
  return ParseFile(path, [](const Array& bytes) {
    if (IsHdf5(AsText(bytes))) return DecodeWeights(bytes);
    if (IsZip(AsText(bytes))) return DecodeWeights(ZipReader(bytes).Read(kWeightsMember));
    RefuseUnknown(AsText(bytes), "a file of weights: neither .weights.h5 nor a .keras archive");
  });
}

void WriteWeightsFile(const std::string& path, const WeightMap& weights) {
  ReplaceFile(path, AsText(EncodeWeights(weights)));
}

}  // namespace kerf::formats
