#include "kerf/quantize/quantize.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/open_model.h"
#include "cli/outputs.h"
#include "kerf/training/model_data.h"

namespace kerf::cli {
namespace {

// Targets are read as a loss takes them, so a model that has none gets one that suits classes.
Data ReadCalibration(const Flags& flags, Model& model) {
  const DataFile file(flags.data, flags.reading);
  const bool wants_targets =
      flags.quantization.max_drop || !flags.quantization.metrics.empty() || !flags.losses.empty();
  if (!file.HasTargets(PortsOf(model), model.names)) {
    if (!wants_targets) return ReadData(model, file).data;
    throw Error(
        fmt::format("--max-drop, --metric and --loss need targets, and \"{}\" has none. Add them, "
                    "or leave those flags out.",
                    flags.data));
  }
  if (model.compiled()) return ReadData(model, file, DataUse::kEvaluate).data;

  const Ref<Model> twin = Make<Model>(model.input(), model.output());
  twin->names = model.names;
  std::vector<Loss> losses(model.outputs().size());
  const Shape scores = model.outputs()[0].shape();
  losses[0] = scores.size() == 2 && scores[1] > 1 && flags.reading.targets.size() < 2
                  ? "sparse_categorical_crossentropy"
                  : "mse";
  twin->Compile({.loss = losses});
  return ReadData(*twin, file, DataUse::kEvaluate).data;
}

}  // namespace

void Quantize(const Flags& flags) {
  if (flags.data.empty() && flags.quantization.weights_only.empty())
    throw Error(
        "Give --calibrate with a few hundred samples, or --weights-only with int8 or int4.");
  CheckOutputs(flags, ModelOutput::kCopy);
  const Ref<Model> model = OpenModel(
      flags,
      {.needs_weights = true, .needs_loss = !flags.losses.empty(), .keeps_compilation = true});
  const QuantizeReport report = kerf::Quantize(
      *model, flags.output, flags.data.empty() ? Data() : ReadCalibration(flags, *model),
      flags.quantization);
  fmt::print("{}", flags.json ? report.ToJson() + '\n' : report.ToText());
}

}  // namespace kerf::cli
