#include "training/model_program.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/columns.h"
#include "export/state.h"
#include "formats/file.h"
#include "formats/onnx/onnx_file.h"
#include "training/identity.h"
#include "training/imported_model.h"
#include "training/trainer.h"

namespace kerf {
namespace training {
namespace {

// The weights that a state holds come back from it, so there they may differ.
Identity IdentityOf(const Model& model, bool with_optimizer, const aot::StoredState& state = {}) {
  Identity identity;
  identity.AddArchitecture(model);
  if (with_optimizer) identity.AddOptimizer(*model.optimizer());
  for (size_t i = 0; const Variable& weight : model.weights()) {
    if (state.values.empty() || !state.values[i])
      identity.AddArrays(fmt::format("weight {}", i), tensor::StorageOf(weight)->contents());
    ++i;
  }
  return identity;
}

}  // namespace

ModelSource::ModelSource(Model& model) : model_(model) {
  name = model.name();
  title = fmt::format("Model \"{}\"", name);
  if (model.is_graph()) {
    inputs = tensor::SpecsOf(model.input());
    input_names = model.input_names();
    output_names = model.output_names();
  }
  schema = model.names.GetConfig();
  const ImportedModel* imported = ImportedModel::Of(model);
  takes_batches = imported == nullptr || imported->has_batch_axis();
  if (imported != nullptr) {
    output_names = imported->onnx().output_names();
    std::vector<TensorSpec> declared;
    for (const formats::OnnxPort& input : imported->onnx().file().graph.inputs) {
      declared.push_back({input.shape.value(), input.dtype.value()});
      size_names.push_back(input.size_names);
    }
    inputs = inputs.Unflatten(declared);
  }
  options = model.runtime_options();
}

tensor::TracedFunction ModelSource::TracePrediction(const TensorSpecs& x) const {
  x.ForEach([&](const TensorSpec& spec) {
    if (ElementCount(spec.shape) != kNone) return;
    throw Error(fmt::format("{} cannot be compiled for the shape {}. Give all its sizes.", title,
                            ShapeToString(spec.shape)));
  });
  return tensor::TraceFunction(Prediction(), x);
}

tensor::TracedFunction ModelSource::TraceTraining(const TensorSpecs& batch, bool gives_logs) const {
  return gives_logs ? tensor::TraceFunction(Training(batch), batch)
                    : Trainer::Of(*model_).Trace(Mode::kTrain, batch);
}

TensorFunction ModelSource::Training(const TensorSpecs& batch) const {
  return [this, step = Trainer::Of(*model_).TrainOnBatchStep(batch)](const Tensors& parts) {
    return step({Filled(parts.at(0)), parts.at(1), parts.at(2)});
  };
}

TensorFunction ModelSource::Prediction() const {
  return [this, step = Trainer::Of(*model_).StepFor(Mode::kPredict)](const Tensors& x) {
    return step({Filled(x), {}, {}});
  };
}

Tensors ModelSource::Filled(const Tensors& x) const {
  return model_->names.fills.empty() ? x : data::FillGaps(x, model_->names);
}

TensorSpecs ModelSource::TargetsFor(const TensorSpecs& x) const {
  return Trainer::Of(*model_).TargetsFor(x);
}

std::vector<Variable> ModelSource::Variables(bool for_training) const {
  std::vector<Variable> all = model_->weights();
  if (for_training) std::ranges::copy(model_->optimizer()->variables(), std::back_inserter(all));
  return all;
}

std::vector<int64_t> ModelSource::Fingerprint(bool for_training) const {
  return IdentityOf(*model_, for_training).Pack();
}

Variable ModelSource::LearningRate() const {
  const Optimizer& optimizer = *model_->optimizer();
  return optimizer.GetConfig()["learning_rate"].is_number() ? optimizer.variables().at(1)
                                                            : Variable();
}

}  // namespace training

Model::operator Program() const {
  return Program(std::make_shared<training::ModelSource>(const_cast<Model&>(*this)));
}

void Model::LoadTrainedState(const std::string& path) {
  if (const Ref<Optimizer> own = optimizer(); own && !own->built()) own->Build(trainable_weights());
  formats::ParseFile(path, [&](const Array& bytes) {
    const bool with_optimizer = !!optimizer();
    const aot::Variables variables =
        tensor::StoragesOf(training::ModelSource(*this).Variables(with_optimizer));
    const aot::StoredState state = aot::ReadState(formats::AsText(bytes), variables);
    if (const auto trait =
            training::IdentityOf(*this, with_optimizer, state).FindDifference(state.identity)) {
      throw Error(fmt::format(
          "It is the state of another model, which differs in its {}. Use the model, and the "
          "optimizer, that the library was made from.",
          *trait));
    }
    for (size_t i = 0; i < variables.size(); ++i) {
      if (const std::optional<std::string_view>& value = state.values[i])
        std::ranges::copy(*value, reinterpret_cast<char*>(variables[i]->Write()));
    }
  });
}

}  // namespace kerf
