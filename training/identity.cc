#include "training/identity.h"

#include <fmt/format.h>

#include <filesystem>
#include <map>
#include <set>

#include "data/samples.h"
#include "formats/checksum.h"
#include "kerf/data/image_folder.h"
#include "kerf/graph/registry.h"

namespace kerf::training {
namespace {

using formats::Crc32;

constexpr int64_t kSamplesToProbe = 64;

bool IsIncidental(const std::string& key) {
  static const std::set<std::string> keys = {"name",
                                             "seed",
                                             "module",
                                             "build_config",
                                             "compile_config",
                                             "registered_name",
                                             "shared_object_id"};
  return keys.contains(key) || key.ends_with("_initializer");
}

bool HoldsObjects(const Config& config) {
  return config.is_object() ||
         (config.is_list() && std::ranges::any_of(config.items(), HoldsObjects));
}

// A graph refers to its layers by name, and default names depend on what the process has made
// before. This has it refer to them by position.
void NumberLayers(Config& config, const std::map<std::string, size_t>& outer, bool is_reference) {
  if (is_reference && config.is_string()) {
    if (const auto found = outer.find(config.As<std::string>()); found != outer.end())
      config = found->second;
  } else if (config.is_list()) {
    for (Config& item : config.items()) NumberLayers(item, outer, is_reference);
  } else if (config.is_object()) {
    std::map<std::string, size_t> own;
    for (size_t i = 0; config.Has("input_layers") && i < config["layers"].size(); ++i)
      own[config["layers"][i].Get("name", "")] = i;
    for (auto& [key, value] : config.members()) {
      const bool refers = key == "keras_history" || key == "input_layers" ||
                          key == "output_layers" || key == "tensor";
      NumberLayers(value, own.empty() ? outer : own, is_reference || refers);
    }
  }
}

// A subclass may have no config. Then its parts are all that is known of it.
Config Describe(const Layer& layer) {
  try {
    return SerializeLayer(layer);
  } catch (const Error&) {
    Config parts = Config::List();
    for (const Member& member : layer.Flatten({.recursive = false})) {
      if (const Ref<Layer> part = member.module.As<Layer>()) parts.Append(Describe(*part));
    }
    return {{"class_name", layer.class_name()}, {"parts", std::move(parts)}};
  }
}

template <typename T, typename Describer>
Config DescribeEach(const PerOutput<T>& values, Describer describe) {
  Config list = Config::List();
  if (values.for_all) list.Append(describe(*values.for_all));
  for (const T& value : values.in_order) list.Append(describe(value));
  for (const auto& [output, value] : values.by_name) list.Append(describe(value));
  return list;
}

// Each image's class and name, and the size of its file.
uint32_t ChecksumOfListing(const ImageFolder& folder) {
  uint32_t sum = 0;
  for (int64_t i = 0; i < folder.size(); ++i) {
    const std::filesystem::path path = folder.path(i);
    std::error_code unreadable;
    sum = Crc32(fmt::format("{} {} {}", folder.label(i), path.filename().string(),
                            std::filesystem::file_size(path, unreadable)),
                sum);
  }
  return sum;
}

// Should two names have one checksum, both identities merge those traits alike.
std::map<uint32_t, uint32_t> ValuesByName(std::span<const int64_t> packed) {
  std::map<uint32_t, uint32_t> values;
  for (const uint64_t word : packed) values[word >> 32] += static_cast<uint32_t>(word);
  return values;
}

}  // namespace

void Identity::AddBytes(const std::string& name, std::string_view bytes) {
  traits_.push_back({name, Crc32(bytes)});
}

void Identity::AddArrays(const std::string& name, const Arrays& arrays) {
  traits_.push_back({name, Checksum(arrays)});
}

void Identity::AddConfig(const std::string& name, const Config& config) {
  if (!HoldsObjects(config)) return AddBytes(name, config.ToJson());
  AddBytes(name, config.is_list() ? fmt::format("{} items", config.size()) : "options");
  if (config.is_list()) {
    for (size_t i = 0; i < config.size(); ++i) AddConfig(fmt::format("{}[{}]", name, i), config[i]);
    return;
  }
  for (const auto& [key, value] : config.members()) {
    if (!IsIncidental(key)) AddConfig(name + '.' + key, value);
  }
}

void Identity::Add(const Identity& other) {
  std::ranges::copy(other.traits_, std::back_inserter(traits_));
}

void Identity::AddArchitecture(const Model& model) {
  Config config = Describe(model);
  NumberLayers(config, {}, /*is_reference=*/false);
  AddConfig("model", config);
  if (!model.names.features.empty()) AddConfig("names of columns", model.names.features);
  if (!model.names.classes.empty()) AddConfig("names of classes", model.names.classes);
}

void Identity::AddOptimizer(const Optimizer& optimizer) {
  Config options = optimizer.GetConfig();
  if (options["learning_rate"].is_number()) options.Set("learning_rate", "variable");
  AddBytes("optimizer's class", optimizer.class_name());
  AddConfig("optimizer", options);
}

void Identity::AddObjective(const Model& model) {
  const CompileOptions& options = model.compile_options();
  AddConfig("losses",
            DescribeEach(options.loss, [](const Loss& loss) { return loss.GetConfig(); }));
  AddConfig("loss weights", DescribeEach(options.loss_weights, [](double w) { return Config(w); }));
  if (options.optimizer) AddOptimizer(*options.optimizer);
}

void Identity::AddData(const std::string& name, const Data& data) {
  if (const auto* samples = std::get_if<Samples>(&data.source)) {
    AddArrays(name + " inputs", samples->x);
    AddArrays(name + " targets", samples->y);
    AddArrays(name + " sample weights", samples->sample_weight);
  } else if (const auto* dataset = std::get_if<std::shared_ptr<Dataset>>(&data.source)) {
    if (*dataset) AddDataset(name, **dataset);
  }
}

void Identity::AddDataset(const std::string& name, Dataset& dataset) {
  AddConfig(name + " samples", dataset.size());
  if (const auto* folder = dynamic_cast<const ImageFolder*>(&dataset))
    traits_.push_back({name + " images", ChecksumOfListing(*folder)});
  const auto probe = [&] {
    std::vector<Trait> parts = {{name + " dataset's inputs", 0},
                                {name + " dataset's targets", 0},
                                {name + " dataset's sample weights", 0}};
    const int64_t count = std::min(dataset.size(), kSamplesToProbe);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = i * dataset.size() / count;
      const Samples sample = dataset.Get({&index, 1});
      for (auto part = parts.begin();
           const Arrays& arrays : {sample.x, sample.y, sample.sample_weight}) {
        part->value = Checksum(arrays, part->value);
        ++part;
      }
    }
    return parts;
  };
  // What differs from one reading to the next, as augmented images do, identifies nothing.
  const std::vector<Trait> first = probe(), second = probe();
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i].value == second[i].value) traits_.push_back(first[i]);
  }
}

std::vector<int64_t> Identity::Pack() const {
  std::vector<int64_t> words;
  for (const auto& [name, value] : traits_)
    words.push_back(static_cast<int64_t>(uint64_t{Crc32(name)} << 32 | value));
  return words;
}

std::optional<std::string> Identity::FindDifference(std::span<const int64_t> packed) const {
  const std::map<uint32_t, uint32_t> ours = ValuesByName(Pack()), theirs = ValuesByName(packed);
  for (const Trait& trait : traits_) {
    const auto other = theirs.find(Crc32(trait.name));
    if (other != theirs.end() && other->second != ours.at(other->first)) return trait.name;
  }
  return std::nullopt;
}

}  // namespace kerf::training
