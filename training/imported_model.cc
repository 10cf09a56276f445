#include "training/imported_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "export/library.h"
#include "formats/onnx/onnx_file.h"
#include "ir/dim.h"
#include "kerf/tensor/front_end.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/transforms.h"
#include "tensor/compiled.h"
#include "tensor/ranks.h"
#include "training/callbacks/callback_list.h"
#include "training/divergence.h"

namespace kerf::training {
namespace {

// The size that every input and output declares for its first axis, which may be kNone.
std::optional<int64_t> DeclaredBatch(const OnnxModel& onnx) {
  std::vector<Shape> shapes;
  for (const Program::Input& input : onnx.inputs()) shapes.push_back(input.shape);
  for (const TensorSpec& output : onnx.outputs()) shapes.push_back(output.shape);
  const auto agrees = [&](const Shape& shape) {
    return !shape.empty() && shape[0] == shapes[0][0];
  };
  return std::ranges::all_of(shapes, agrees) ? std::optional(shapes.at(0)[0]) : std::nullopt;
}

bool HasUnknownSize(const Tensor& x) {
  return std::ranges::any_of(x.sizes(), [](const Size& size) { return size.dim().is_unknown(); });
}

class OnnxGraph final : public Layer {
 public:
  explicit OnnxGraph(const OnnxModel& onnx)
      : Layer({.name = "onnx"}), onnx_(onnx), takes_one_sample_(DeclaredBatch(onnx) == 1) {
    Track("weights", onnx.weights());
    set_autocast(false);
  }

  Config GetConfig() const override {
    throw Error(
        "An ONNX graph has no Keras config. Save the model under a name that ends in \".onnx\".");
  }

  // The outputs of the model that is this layer alone.
  Tensors OnOwnInputs(std::vector<Tensor>& inputs) {
    for (const auto& [name, shape, dtype] : onnx_.inputs()) {
      // The Inputs of a model share a batch axis, which a scalar gets too.
      const int64_t batch = takes_one_sample_ ? kNone : DeclaredBatch(onnx_).value_or(kNone);
      inputs.push_back(
          Input({shape.begin() + (shape.empty() ? 0 : 1), shape.end()}, {batch, dtype, name}));
    }
    is_connected_ = false;
    Tensors outputs = Apply(inputs);
    is_connected_ = true;
    return outputs;
  }

 private:
  using Layer::Call;
  Tensors Call(const Tensors& inputs) override {
    std::vector<Tensor> x = inputs.Flatten();
    const bool is_symbolic = !is_connected_ || std::ranges::any_of(x, HasUnknownSize);
    for (size_t i = 0; i < x.size(); ++i) {
      if (!is_symbolic && onnx_.inputs().at(i).shape.empty()) x[i] = Reshape(x[i], {});
    }
    const std::vector<Tensor> y = is_symbolic                                ? Declared(x)
                                  : takes_one_sample_ && !x[0].size(0).Is(1) ? OnEachSample(x)
                                                                             : onnx_(x);
    return y.size() == 1 ? Tensors(y[0]) : Tensors(y);
  }

  // Shape arithmetic cannot be done on unknown sizes.
  std::vector<Tensor> Declared(const std::vector<Tensor>& x) const {
    std::vector<Tensor> outputs;
    for (auto [shape, dtype] : onnx_.outputs()) {
      if (takes_one_sample_) shape[0] = x[0].shape(0);
      outputs.push_back(front_end::Unknown(shape, dtype));
    }
    return outputs;
  }

  std::vector<Tensor> OnEachSample(const std::vector<Tensor>& x) const {
    const auto call = [&](const Tensors& sample) {
      const Tensors batch = sample.Map([](const Tensor& each) { return ExpandDims(each, 0); });
      return Tensors(onnx_(batch.Flatten())).Map([](const Tensor& y) { return Squeeze(y, 0); });
    };
    return tensor::Vmap(call, x, {}).Flatten();
  }

  const OnnxModel onnx_;
  const bool takes_one_sample_;
  bool is_connected_ = true;
};

OnnxModel Open(const std::string& path, const LoadOptions& options) {
  if (!options.inputs.empty() || !options.input_shapes.empty()) {
    throw Error(
        fmt::format("\"{}\" is an ONNX model, which Kerf cuts by its outputs alone. Leave the "
                    "inputs as they are.",
                    path));
  }
  return OnnxModel(path, {options.outputs, options.freeze});
}

}  // namespace

ImportedModel::ImportedModel(const std::string& path, const LoadOptions& options)
    : Model(LayerOptions{.name = std::filesystem::path(path).stem()}),
      onnx_(Open(path, options)),
      is_cut_(!options.outputs.empty()) {
  set_autocast(false);
  try {
    if (onnx_.inputs().empty())
      throw Error("It has no input, and a model needs one. Open it as an OnnxModel.");
    std::vector<Tensor> inputs;
    const Tensors outputs = Make<OnnxGraph>(onnx_)->OnOwnInputs(inputs);
    Connect(inputs.size() == 1 ? Tensors(inputs[0]) : Tensors(inputs), outputs);
    if (const std::string& schema = onnx_.file().schema; !schema.empty())
      names = Schema::FromConfig(Config::FromJson(schema));
    if (is_cut_) {
      names.classes.clear();
      names.targets.clear();
    }
  } catch (const Error& cause) {
    throw Error(fmt::format("Cannot load \"{}\". {}", path, cause.what()));
  }
}

bool ImportedModel::has_batch_axis() const { return DeclaredBatch(onnx_).has_value(); }

bool ImportedModel::TakesInBatches(const std::vector<Array>& x, int64_t batch_size) {
  const std::optional<int64_t> declared = DeclaredBatch(onnx_);
  const auto has_same_rows = [&](const Array& each) {
    return each.rank() > 0 && each.shape()[0] == x[0].shape()[0];
  };
  if (!declared || x.size() != onnx_.inputs().size() || !std::ranges::all_of(x, has_same_rows))
    return false;
  if (declared == 1) return x[0].shape()[0] != 1;
  if (declared != kNone || x[0].shape()[0] <= batch_size) return false;
  std::call_once(is_proof_tried_, [&] {
    const auto trace = [&](int64_t batch) {
      const TensorSpecs specs = tensor::SpecsOf(Arrays(x)).Map(
          [&](TensorSpec spec) { return spec.shape[0] = batch, spec; });
      const auto call = [&](const Tensors& inputs) { return onnx_(inputs.Flatten()); };
      return aot::ExportedStep{tensor::TraceFunction(call, specs).function, {}, batch};
    };
    try {
      aot::CheckSamplesAreIndependent(trace);
      has_independent_samples_ = true;
    } catch (const Error&) {
      has_independent_samples_ = false;
    }
  });
  return has_independent_samples_;
}

Arrays ImportedModel::PredictAll(const Data& data, const PredictOptions& options) {
  const auto* samples = std::get_if<Samples>(&data.source);
  if (samples == nullptr) return Model::PredictAll(data, options);
  std::vector<Array> x = samples->x.Flatten();
  if (samples->x.is_map()) {
    const std::vector<std::string> wanted = input_names();
    if (!std::ranges::is_permutation(samples->x.keys(), wanted) || x.size() != wanted.size()) {
      throw Error(fmt::format("Model \"{}\" has the inputs {}, but got {}.", name(),
                              Config(wanted).ToJson(), Config(samples->x.keys()).ToJson()));
    }
    std::ranges::transform(wanted, x.begin(),
                           [&](const std::string& key) { return samples->x[key]; });
  }
  if (options.steps || TakesInBatches(x, options.batch_size))
    return Model::PredictAll(data, options);

  const CallbackList callbacks(options.callbacks, *this, {.steps = 1});
  callbacks.Call(&Callback::OnPredictBegin);
  callbacks.Call(&Callback::OnPredictBatchBegin, 0);
  const std::vector<Array> y = onnx_.Run(x, runtime_options());
  callbacks.Call(&Callback::OnPredictBatchEnd, 0);
  callbacks.Call(&Callback::OnPredictEnd);
  return y.size() == 1 ? Arrays(y[0]) : Arrays(y);
}

Tensors ImportedModel::PredictStep(const Tensors& x) {
  if (x.is_map() || DeclaredBatch(onnx_) == 1) return Model::PredictStep(x);
  const std::vector<Tensor> y = onnx_(x.Flatten());
  return y.size() == 1 ? Tensors(y[0]) : Tensors(y);
}

void ImportedModel::Save(const std::string& path) const {
  if (!formats::HasOnnxEnding(path)) {
    throw Error(
        fmt::format("Cannot write \"{}\". A model from an ONNX file has no layers for Keras, so "
                    "its name must end in \".onnx\".",
                    path));
  }
  if (is_cut_) return Model::Save(path);
  if (!tensor::IsChief()) return;
  RefuseToReplaceWithDiverged(*this, path);
  const Config schema = names.GetConfig();
  onnx_.SaveWithSchema(path, schema.size() > 0 ? schema.ToJson() : "");
}

}  // namespace kerf::training
