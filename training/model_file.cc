// A whole model to and from a file.
#include <fmt/format.h>

#include <mutex>
#include <set>

#include "base/wording.h"
#include "formats/keras/cut.h"
#include "formats/keras/keras_file.h"
#include "formats/keras/upgrade/extensions.h"
#include "formats/keras/upgrade/revisions.h"
#include "formats/onnx/onnx_file.h"
#include "graph/keras_values.h"
#include "graph/round_trip.h"
#include "graph/weight_paths.h"
#include "kerf/graph/registry.h"
#include "kerf/layers/feature_space.h"
#include "kerf/training/model.h"
#include "layers/random_crop.h"
#include "tensor/ranks.h"
#include "training/compile_config.h"
#include "training/data_names.h"
#include "training/divergence.h"
#include "training/imported_model.h"

namespace kerf {
namespace {

// A graph in a file becomes a Model, which can be trained, rather than a bare Network.
[[maybe_unused]] const bool kRegistered = [] {
  RegisterLayer("Functional", FromConfig<Model>);
  RegisterLayer("Model", FromConfig<Model>);
  return true;
}();

Config DescribeOutput(const Config& config) {
  const Tensor output = DeserializeLayer(config).As<Network>()->outputs().at(0);
  return {{"shape", graph::ShapeToConfig(output.shape())}, {"dtype", DTypeName(output.dtype())}};
}

// A checkpoint is saved again and again.
void WarnOnce(const std::string& warning) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::lock_guard lock(mutex);
  if (given.insert(warning).second) fmt::print(stderr, "Warning: {}\n", warning);
}

void CutAsAsked(formats::KerasFile& file, const LoadOptions& options) {
  if (options.inputs.empty() && options.outputs.empty() && options.input_shapes.empty()) return;
  formats::Cut cut = {options.inputs, options.outputs, {}, DescribeOutput};
  for (const auto& [name, shape] : options.input_shapes) {
    cut.input_shapes[name] = graph::ShapeToConfig(shape);
  }
  formats::CutModel(file.config, cut);
  if (file.weights) file.weights->has_spares = true;
}

}  // namespace

void Model::Save(const std::string& path) const {
  const bool is_onnx = formats::HasOnnxEnding(path);
  if (!is_onnx && !path.ends_with(".keras")) {
    throw Error(fmt::format(
        "Cannot write \"{}\". Keras opens a model only if its name ends in \".keras\".", path));
  }
  if (!tensor::IsChief()) return;
  training::RefuseToReplaceWithDiverged(*this, path);
  if (is_onnx) {
    Export(path);
    return;
  }
  formats::KerasFile file = {.config = graph::SerializeFaithfully(*this),
                             .weights = graph::ExportWeights(*this)};
  training::WriteCompilation(*this, file);
  training::WriteNames(names, file);
  formats::WriteKerasFile(path, file);
  for (const std::string& warning : formats::FindLostMeanings(file.config)) WarnOnce(warning);
}

void Model::CompileFromConfig(const Config& config) {
  Compile(training::ReadKnownCompileOptions(formats::WithOwnRevisions(config)));
}

void Model::SaveWeights(const std::string& path) const {
  if (!built()) return Network::SaveWeights(path);  // It says why not.
  training::RefuseToReplaceWithDiverged(*this, path);
  formats::WeightMap weights = graph::ExportWeights(*this);
  training::WriteOptimizerState(*this, weights);
  formats::WriteWeightsFile(path, weights, names.GetConfig());
}

void Model::LoadWeights(const std::string& path, const LoadWeightsOptions& options) {
  const formats::WeightMap weights = graph::LoadWeights(*this, path, options);
  if (!options.by_name && !options.skip_mismatch) training::ReadOptimizerState(weights, *this);
}

Ref<Model> LoadModel(const std::string& path, const LoadOptions& options) {
  if (formats::IsOnnxFile(path)) {
    const Ref<Model> model = Make<training::ImportedModel>(path, options);
    if (!options.weights.empty()) model->LoadWeights(options.weights);
    return model;
  }
  if (!options.freeze.empty()) {
    throw Error(
        fmt::format("\"{}\" is no ONNX model, so nothing in it is frozen by name. Make its layers "
                    "not trainable.",
                    path));
  }
  formats::KerasFile file =
      formats::ReadKerasFile(path, {.weights = options.weights, .training = options.compile});
  for (const std::string& warning : file.warnings) fmt::print(stderr, "Warning: {}\n", warning);
  try {
    if (!file.weights && !options.allow_fresh_weights) {
      throw Error("It is a JSON config, which has no weights. Give their file too.");
    }
    CutAsAsked(file, options);
    const Ref<Layer> layer = DeserializeLayer(file.config);
    const auto space = layer.As<layers::FeatureSpace>();
    const Ref<Model> model =
        space ? Make<Model>(space->inputs(), space->encoded_features()) : layer.As<Model>();
    if (!model) throw Error("It holds a layer, and not a model.");
    if (file.weights && file.weights->HasGroup("layers/") && !model->built() &&
        model->class_name() == "Sequential" && model->weights().empty()) {
      throw Error(fmt::format(
          "It does not say what shape the model's input has. Give that as in {}.",
          ForInterface("--inputs input=None,28,28",
                       R"(inputs=["input"], input_shapes={"input": (None, 28, 28)})",
                       ".inputs = {\"input\"}, .input_shapes = {{\"input\", {kNone, 28, 28}}}")));
    }
    if (file.weights) graph::ImportWeights(*layer, *file.weights);
    layers::SettleRandomCrops(*model);
    if (options.compile) training::ReadCompilation(file, *model);
    model->names = training::ReadNames(file, options, *model);
    return model;
  } catch (const Error& cause) {
    const std::string weights = options.weights.empty() ? "" : " with \"" + options.weights + '"';
    throw Error(fmt::format("Cannot load \"{}\"{}. {}", path, weights, cause.what()));
  }
}

}  // namespace kerf
