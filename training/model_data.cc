#include "kerf/training/model_data.h"

#include "data/array_files.h"
#include "data/columns.h"
#include "tensor/compiled.h"
#include "training/imported_model.h"
#include "training/outputs.h"

namespace kerf {
namespace {

Ports InputsOf(const Model& model) { return {tensor::SpecsOf(model.input()), model.input_names()}; }

Ports::Output Describe(const training::Output& output) {
  const Config loss = output.loss ? output.loss.GetConfig() : Config();
  const std::string kind = loss.Get("class_name", "");
  const bool is_unbounded =
      kind == "Hinge" || kind == "SquaredHinge" || loss["config"].Get("from_logits", false);
  return {.name = output.name,
          .shape = output.shape,
          .has_loss = !!output.loss,
          .has_metrics = !output.metrics.empty() || !output.weighted_metrics.empty(),
          .is_categorical = kind.starts_with("Categorical"),
          .class_count = output.classes ? std::optional(output.classes->count) : std::nullopt,
          .ignored_class = output.classes ? output.classes->ignored : std::nullopt,
          .threshold = is_unbounded ? 0 : 0.5};
}

}  // namespace

Ports PortsOf(const Model& model) {
  Ports ports = InputsOf(model);
  if (model.compiled()) {
    std::ranges::transform(
        training::DescribeOutputs(model, tensor::SpecsOf(model.output()), model.compile_options()),
        std::back_inserter(ports.outputs), Describe);
    return ports;
  }
  const std::vector<Tensor> outputs = model.outputs();
  for (const std::string& name : model.output_names())
    ports.outputs.push_back({name, outputs[ports.outputs.size()].shape()});
  return ports;
}

Reading ReadData(Model& model, const DataFile& file, DataUse use) {
  if (use != DataUse::kPredict) return file.Read(use, PortsOf(model), model.names);
  // An ONNX model need have no axis of samples.
  if (file.holds_named_arrays() && training::ImportedModel::Of(model) != nullptr) {
    const Program program = model;
    return {Samples{data::ReadArguments(file.path(), {program.inputs(), program.input_names()})}};
  }
  return file.Read(use, InputsOf(model), model.names);
}

std::vector<size_t> MatchColumns(const Model& model, const std::vector<std::string>& columns,
                                 bool are_listed) {
  return data::MatchColumns(InputsOf(model), model.names.features, columns, are_listed);
}

Arrays InputsFrom(const Table& table, const Model& model) {
  return data::InputsFrom(table, InputsOf(model));
}

}  // namespace kerf
