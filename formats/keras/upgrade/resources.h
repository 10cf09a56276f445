// Vocabularies, which a Keras 3 file keeps in a form of its own, put among their layers' options.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "formats/keras/upgrade/layer_tree.h"
#include "formats/keras/weight_map.h"

namespace kerf::formats {

// Gives the content of a member of a .keras archive or folder, if it has it.
using MemberReader = std::function<std::optional<Array>(const std::string& name)>;

// For each lookup that was adapted. `read` may be null.
void InlineVocabularies(const LayerTree& model, WeightMap& weights, const MemberReader& read);
// Keras looks for them among the weights, even if the options have them.
void AddIdfWeights(const LayerTree& model, WeightMap& weights);

}  // namespace kerf::formats
