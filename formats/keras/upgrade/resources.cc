#include "formats/keras/upgrade/resources.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include "formats/file.h"

namespace kerf::formats {
namespace {

std::string IdfPath(const LayerTree& lookup) { return lookup.path + "vars/idf_weights"; }

}  // namespace

void InlineVocabularies(const LayerTree& model, WeightMap& weights, const MemberReader& read) {
  ForEachLayer(model, [&](const LayerTree& layer) {
    if (layer.class_name != "IntegerLookup") return;
    if (const auto idf = weights.extract(IdfPath(layer))) {
      layer.options->Set("idf_weights", idf.mapped().ToVector<float>());
    }
    const auto text = read ? read("assets/" + layer.path + "vocabulary.txt") : std::nullopt;
    if (!text) return;
    Config::List tokens;
    for (const std::string_view line :
         absl::StrSplit(AsText(*text), '\n', absl::SkipWhitespace())) {
      int64_t token = 0;
      if (!absl::SimpleAtoi(line, &token)) {
        throw Error(fmt::format("The vocabulary of \"{}\" is not a list of integers.", layer.name));
      }
      tokens.emplace_back(token);
    }
    layer.options->Set("vocabulary", std::move(tokens));
  });
}

void AddIdfWeights(const LayerTree& model, WeightMap& weights) {
  ForEachLayer(model, [&](const LayerTree& layer) {
    const Config& idf = (*layer.options)["idf_weights"];
    if (layer.class_name != "IntegerLookup" || !idf.is_list()) return;
    weights[IdfPath(layer)] = Array({std::ssize(idf.items())}, idf.As<std::vector<float>>());
  });
}

}  // namespace kerf::formats
