// `kerf run` predicts, with a model, a library or IR.
#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/library_runs.h"
#include "cli/open_program.h"
#include "cli/outputs.h"
#include "cli/predictions.h"
#include "cli/samples.h"
#include "data/array_files.h"
#include "formats/file.h"
#include "kerf/formats/array_file.h"
#include "kerf/inspect/layers.h"
#include "kerf/tensor/predictor.h"
#include "kerf/training/model_data.h"
#include "tensor/compiled.h"

namespace kerf::cli {
namespace {

template <typename Work>
std::vector<Array> Blaming(const Flags& flags, const Work& work) try {
  return work();
} catch (const Error& cause) {
  throw Error(fmt::format("Cannot run \"{}\". {}", flags.model, cause.what()));
}

// One call on whole arrays, for a program that has no samples.
void RunOnce(const Flags& flags, const Ports& ports,
             const std::function<std::vector<Array>(const Arrays&)>& call) {
  if (!flags.output.ends_with(".npz"))
    throw Error(fmt::format("\"{}\" is no model, and runs whole, from one .npz file to another.",
                            flags.model));
  const Arrays inputs = data::ReadArguments(flags.data, ports);
  WritePredictions(flags.output, Blaming(flags, [&] { return call(inputs); }), {}, {});
}

void RunLibrary(const Flags& flags, const DataFile& file) {
  Library library(flags);
  if (!library.names().Get("has_batches", true) && !library.names().Has("time_axes"))
    return RunOnce(flags, PortsOf(library),
                   [&](const Arrays& x) { return library.Predict(x.Flatten()); });
  Schema schema = SchemaOf(library);
  const Reading inputs = file.Read(DataUse::kPredict, PortsOf(library), schema);
  PrintNotes(inputs.notes);
  CheckPredictions(flags.output, library.signature(false).output_count, inputs);
  WritePredictions(
      flags.output,
      Blaming(flags, [&] { return PredictAll(library, inputs.data, flags.batch_size); }), inputs,
      schema);
}

void RunAllLayers(Flags flags, const DataFile& file) {
  if (!flags.output.ends_with(".npz"))
    throw Error("--outputs all makes an array for each layer. Write an .npz file.");
  flags.cut_outputs.clear();
  const Ref<Model> model = OpenModel(flags, {.needs_weights = true});
  const Reading inputs = ReadData(*model, file);
  PrintNotes(inputs.notes);
  const Arrays outputs =
      inspect::Activations(*model)->PredictAll(inputs.data, {.batch_size = flags.batch_size});
  NamedArrays named;
  for (const std::string& key : outputs.keys()) named.emplace(key, outputs[key]);
  SaveNpz(flags.output, named);
}

void RunModel(const Flags& flags, const DataFile& file) {
  const Ref<Model> model =
      OpenModel(flags, {.needs_weights = true, .keeps_compilation = NamesTable(flags.output)});
  const Reading inputs = ReadData(*model, file);
  PrintNotes(inputs.notes);
  CheckPredictions(flags.output, model->outputs().size(), inputs);
  Schema schema = model->names;
  if (model->compiled() && !schema.classes.empty()) {
    schema.thresholds.clear();
    for (const Ports::Output& output : kerf::PortsOf(*model).outputs)
      schema.thresholds.push_back(output.threshold);
  }
  WritePredictions(flags.output,
                   model->PredictAll(inputs.data, {.batch_size = flags.batch_size}).Flatten(),
                   inputs, schema);
}

}  // namespace

void Run(const Flags& flags) {
  CheckOutputs(flags);
  if (flags.output != "-") formats::CheckReplaceable(flags.output);
  if (!flags.reading.kept.empty() && !NamesTable(flags.output))
    throw Error("--keep copies columns into a table. Give an --output that ends in .csv.");
  const DataFile file(flags.data, flags.reading);
  if (NamesIr(flags.model)) {
    const Program program = OpenProgram(flags, {});
    return RunOnce(flags, PortsOf(program), [&](const Arrays& x) {
      return Predictor(program, tensor::SpecsOf(x))(x).Flatten();
    });
  }
  if (flags.cut_outputs == std::vector<std::string>{"all"}) return RunAllLayers(flags, file);
  NamesLibrary(flags.model) ? RunLibrary(flags, file) : RunModel(flags, file);
}

}  // namespace kerf::cli
