#include "tests/fuzz/mutation.h"

#include <cctype>
#include <ranges>
#include <vector>

#include "formats/file.h"
#include "formats/keras/hdf5_image.h"
#include "formats/zip_archive.h"
#include "kerf/base/config.h"
#include "tests/fuzz/choices.h"

namespace kerf::fuzz {
namespace {

struct Place {
  std::string_view key;  // Its own, or that of the nearest object round it.
  Config* value;
};

void Collect(std::string_view key, Config& value, std::vector<Place>& places) {
  places.push_back({key, &value});
  if (value.is_list()) {
    for (Config& item : value.items()) Collect(key, item, places);
  } else if (value.is_object()) {
    for (auto& [name, member] : value.members()) Collect(name, member, places);
  }
}

// Most of a config's text, and so most of the time that it takes to read.
bool IsDull(const Config::Member& member) {
  const auto& [name, value] = member;
  return value.is_null() || name.ends_with("_initializer") || name == "build_config" ||
         (name == "trainable" && value == true) || (name == "module" && value == "keras.layers") ||
         (name == "dtype" && value["config"]["name"] == "float32") ||
         ((name == "sparse" || name == "ragged" || name == "optional") && value == false);
}

void Prune(Config& value) {
  if (value.is_list()) std::ranges::for_each(value.items(), Prune);
  if (!value.is_object()) return;
  std::erase_if(value.members(), IsDull);
  for (auto& [name, member] : value.members()) Prune(member);
}

std::string MutateJson(std::string_view json, std::string_view donor, std::minstd_rand& random) {
  Config root = Config::FromJson(json), other;
  std::vector<Place> places, foreign;
  Collect("", root, places);
  if (donor != json) Collect("", other = Config::FromJson(donor), foreign);
  const std::vector<Place>& donated = foreign.empty() ? places : foreign;
  const auto& [key, value] = OneOf(places, random);
  if (random() % 3 == 0) {
    std::vector<Place> alike;
    std::ranges::copy_if(donated, std::back_inserter(alike), [&](const Place& p) {
      return p.key == key && p.value->is_list() == value->is_list();
    });
    *value = *OneOf(alike.empty() || random() % 4 == 0 ? donated : alike, random).value;
  } else if (random() % 8 == 0) {
    const Config::List any = {
        nullptr, true, "", 0.5, 1e300, Config::List(), Config::Object(), Config::List(1, *value)};
    *value = OneOf(any, random);
  } else if (value->is_list()) {
    Rearrange(value->items(), random);
  } else if (value->is_object() && random() % 2 == 0) {
    const Place& place = OneOf(donated, random);
    value->Set(std::string(place.key), *place.value);
  } else if (value->is_object()) {
    Rearrange(value->members(), random);
  } else if (value->is_bool()) {
    *value = !value->As<bool>();
  } else if (value->is_string()) {
    auto text = value->As<std::string>();
    Rearrange(text, random);
    *value = text;
  } else {
    *value = OneOf(kAwkwardNumbers, random);
  }
  return root.ToJson();
}

std::pair<std::string_view, std::string_view> SplitLines(std::string_view lines) {
  const size_t end = lines.find('\n');
  return {lines.substr(0, end), end == std::string_view::npos ? "" : lines.substr(end + 1)};
}

bool IsInWord(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '%' || c == '_' || c == '-';
}

std::vector<std::string_view> Words(std::string_view text) {
  std::vector<std::string_view> words = {text.substr(0, 0)};
  for (auto at = text.begin(); (at = std::find_if(at, text.end(), IsInWord)) != text.end();) {
    at = words.emplace_back(at, std::find_if_not(at, text.end(), IsInWord)).end();
  }
  return words;
}

}  // namespace

std::string DescribeKerasFile(std::string_view bytes, bool is_brief) {
  Config model;
  formats::Hdf5Tree tree;
  if (formats::IsZip(bytes)) {
    const formats::ZipReader archive(formats::AsBytes(bytes));
    model = Config::FromJson(formats::AsText(archive.Read("config.json")));
    tree = formats::DecodeHdf5(archive.Read("model.weights.h5"));
  } else {
    tree = formats::DecodeHdf5(formats::AsBytes(bytes));
    model = Config::FromJson(tree.Text("", "model_config"));
    model.Set("keras_version", tree.Text("", "keras_version"));
    if (const std::string training = tree.Text("", "training_config"); !training.empty()) {
      model.Set("compile_config", Config::FromJson(training));
    }
    tree.texts[""].erase("model_config");
    tree.texts[""].erase("training_config");
  }
  if (is_brief) {
    Prune(model);
    return model.ToJson();
  }
  Config datasets = Config::Object(), texts = Config::Object();
  for (const auto& [path, array] : tree.datasets) datasets.Set(path, array.shape());
  for (const auto& [group, attributes] : tree.texts) {
    texts.Set(group, Config::Object(attributes.begin(), attributes.end()));
  }
  return model.ToJson() + '\n' + Config({{"datasets", datasets}, {"texts", texts}}).ToJson();
}

std::string MutateJsonLines(std::string_view lines, std::string_view donor,
                            std::minstd_rand& random) {
  const auto [config, weights] = SplitLines(lines);
  const auto [donated_config, donated_weights] = SplitLines(donor);
  if (weights.empty() || random() % 4 == 0)  // Weights hold a config back.
    return MutateJson(config, donated_config, random);
  if (random() % 2 == 0)
    return MutateJson(config, donated_config, random) + '\n' + std::string(weights);
  return std::string(config) + '\n' + MutateJson(weights, donated_weights, random);
}

std::string MutateTokens(std::string_view text, std::string_view donor, std::minstd_rand& random) {
  const std::vector<std::string_view> words = Words(text), donated = Words(donor);
  const std::string_view word = OneOf(words, random);
  const auto kind = [](std::string_view w) {
    return w.starts_with('%') ? 0 : w.find_first_of("-0123456789") == 0 ? 1 : 2;
  };
  std::string_view other = OneOf(donated, random);
  while (kind(other) != kind(word) && random() % 16 != 0) other = OneOf(donated, random);
  const std::string replacement =
      kind(word) == 1 ? std::to_string(OneOf(kAwkwardNumbers, random)) : std::string(other);

  // A size or a type must often change everywhere for the program to hold.
  const bool everywhere = random() % 2 == 0;
  std::string result(text);
  for (const std::string_view each : std::views::reverse(words)) {
    if (everywhere ? each != word : each.data() != word.data()) continue;
    result.replace(each.data() - text.data(), each.size(), replacement);
  }
  return result;
}

}  // namespace kerf::fuzz
