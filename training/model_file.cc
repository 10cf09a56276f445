// A whole model to and from a .keras file.
#include <fmt/format.h>

#include "formats/keras_file.h"
#include "graph/weight_paths.h"
#include "kerf/graph/registry.h"
#include "kerf/training/model.h"
#include "training/compile_config.h"

namespace kerf {
namespace {

// A graph in a file becomes a Model, which can be trained, rather than a bare Network.
[[maybe_unused]] const bool kRegistered = [] {
  RegisterLayer("Functional", FromConfig<Model>);
  RegisterLayer("Model", FromConfig<Model>);
  return true;
}();

}  // namespace

void Model::Save(const std::string& path) const {
  if (!path.ends_with(".keras")) {
    throw Error(fmt::format(
        "Cannot write \"{}\". Keras opens a model only if its name ends in \".keras\".", path));
  }
  formats::KerasFile file = {.config = SerializeLayer(*this),
                             .weights = graph::ExportWeights(*this)};
  training::WriteCompilation(*this, file);
  formats::WriteKerasFile(path, file);
}

Ref<Model> LoadModel(const std::string& path, const LoadOptions& options) {
  formats::KerasFile file = formats::ReadKerasFile(path);
  if (!options.weights.empty()) file.weights = formats::ReadWeightsFile(options.weights);
  try {
    if (!file.weights && !options.allow_fresh_weights) {
      throw Error("It is a JSON config, which has no weights. Give their file too.");
    }
    const Ref<Model> model = DeserializeLayer(file.config).As<Model>();
    if (!model) throw Error("It holds a layer, and not a model.");
    if (file.weights) graph::ImportWeights(*model, *file.weights);
    if (options.compile) training::ReadCompilation(file, *model);
    return model;
  } catch (const Error& cause) {
    const std::string weights = options.weights.empty() ? "" : " with \"" + options.weights + '"';
    throw Error(fmt::format("Cannot load \"{}\"{}. {}", path, weights, cause.what()));
  }
}

}  // namespace kerf
