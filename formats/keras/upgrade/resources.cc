#include "formats/keras/upgrade/resources.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "formats/file.h"

namespace kerf::formats {
namespace {

// A TextVectorization has its weights twice.
std::vector<std::string> IdfPaths(const LayerTree& layer) {
  std::vector<std::string> paths;
  if (IsOneOf(layer.class_name, "IntegerLookup StringLookup TextVectorization"))
    paths.push_back(layer.path + "vars/idf_weights");
  if (layer.class_name == "TextVectorization")
    paths.push_back(layer.path + "_lookup_layer/vars/idf_weights");
  return paths;
}

// A token is a line, so the token "\n" is two empty ones.
std::vector<std::string_view> TokensIn(std::string_view text) {
  const bool is_from_windows = std::ranges::count(text, '\r') >= std::ranges::count(text, '\n');
  const std::vector<std::string_view> lines = absl::StrSplit(text, is_from_windows ? "\r\n" : "\n");
  std::vector<std::string_view> tokens;
  for (size_t i = 0; i < lines.size(); ++i) {
    const bool is_newline =
        i > 0 && i + 1 < lines.size() && lines[i].empty() && lines[i + 1].empty();
    tokens.push_back(is_newline ? "\n" : lines[i]);
    if (is_newline) ++i;
  }
  return tokens;
}

Config::List ReadVocabulary(std::string_view text, const LayerTree& layer) {
  std::vector<std::string_view> tokens = TokensIn(text);
  const auto size = layer.options->Get<std::optional<size_t>>("vocabulary_size");
  if (tokens.back().empty() && tokens.size() != size) tokens.pop_back();
  if (size && tokens.size() != *size) {
    throw Error(
        fmt::format("The vocabulary of \"{}\" has {} lines for {} tokens, so a token holds a line "
                    "break. Give the "
                    "layer its vocabulary as an option, and save it again.",
                    layer.name, tokens.size(), *size));
  }
  if (layer.class_name != "IntegerLookup") return {tokens.begin(), tokens.end()};
  Config::List numbers;
  for (const std::string_view token : tokens) {
    int64_t number = 0;
    if (!absl::SimpleAtoi(token, &number))
      throw Error(fmt::format("The vocabulary of \"{}\" is not a list of integers.", layer.name));
    numbers.emplace_back(number);
  }
  return numbers;
}

}  // namespace

void InlineVocabularies(const LayerTree& model, WeightMap& weights, const MemberReader& read) {
  ForEachLayer(model, [&](const LayerTree& layer) {
    if (IdfPaths(layer).empty()) return;
    Config& options = *layer.options;
    const auto text = read ? read("assets/" + layer.path + "vocabulary.txt") : std::nullopt;
    if (text) options.Set("vocabulary", ReadVocabulary(AsText(*text), layer));
    for (const std::string& path : IdfPaths(layer)) {
      // Those of a given vocabulary are among the options, and match it.
      if (const auto idf = weights.extract(path); idf && text)
        options.Set("idf_weights", idf.mapped().ToVector<float>());
    }
    if (!options["vocabulary"].is_list()) return;
    for (Config& token : options.At("vocabulary").items()) {
      if (token["class_name"] == "__bytes__") token = Config(token["config"]["value"]);
    }
  });
}

void AddIdfWeights(const LayerTree& model, WeightMap& weights) {
  ForEachLayer(model, [&](const LayerTree& layer) {
    const Config& options = *layer.options;
    if (!options["idf_weights"].is_list()) return;
    auto idf = options.Get<std::vector<float>>("idf_weights");
    if (options["pad_to_max_tokens"] == true) idf.resize(options.Get<size_t>("max_tokens"));
    for (const std::string& path : IdfPaths(layer)) weights[path] = Array({std::ssize(idf)}, idf);
  });
}

}  // namespace kerf::formats
