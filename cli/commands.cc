#include "cli/commands.h"

#include <fmt/format.h>

#include "cli/open_model.h"
#include "cli/open_program.h"
#include "cli/outputs.h"
#include "cli/samples.h"
#include "cli/slips.h"
#include "formats/file.h"
#include "formats/keras/keras_file.h"
#include "formats/onnx/onnx_file.h"
#include "inspect/file_summary.h"
#include "kerf/training/model_data.h"
#include "tensor/ranks.h"
#include "training/imported_model.h"

namespace kerf::cli {

void PrintNotes(const std::vector<std::string>& notes) {
  if (!tensor::IsChief()) return;
  for (const std::string& note : notes) fmt::println(stderr, "{}", note);
}

void Evaluate(const Flags& flags) {
  const Ref<Model> model = OpenModel(flags, {.needs_weights = true, .needs_loss = true});
  const Reading reading = ReadData(*model, {flags.data, flags.reading}, DataUse::kEvaluate);
  PrintNotes(reading.notes);
  PrintNotes(NoteOutputsThatAreNoProbabilities(flags, *model, reading.data));
  const Logs logs = model->Evaluate(reading.data, {.batch_size = flags.batch_size});

  if (flags.json)
    return fmt::println("{}", Config(Config::Object(logs.begin(), logs.end())).ToJson());
  for (const auto& [key, value] : logs) fmt::println("{}: {:.6g}", key, value);
}

void Compile(const Flags& flags) {
  if (flags.runtime.backend != Backend::kAuto && flags.runtime.backend != Backend::kLlvm) {
    throw Error(
        "A library holds generated kernels alone, so its --backend can only be auto or llvm.");
  }
  CheckOutputs(flags);
  const Program program =
      OpenProgram(flags, {.needs_weights = true, .needs_loss = flags.library.train});
  ExportOptions options = flags.library;
  options.inputs = FlaggedShapes(flags, program);
  const auto [code, weights, workspace, state, arrays] = Export(program, flags.output, options);
  if (formats::HasOnnxEnding(flags.output)) return;
  const auto kib = [](int64_t bytes) {
    return fmt::format("{:.1f} KiB", static_cast<double>(bytes) / 1024);
  };
  fmt::println("Flash or disk: {} (code {}, weights {})", kib(code + weights), kib(code),
               kib(weights));
  fmt::println("RAM: {} (workspace {}, state {}), and {} of inputs and outputs",
               kib(workspace + state), kib(workspace), kib(state), kib(arrays));
}

void Convert(const Flags& flags) {
  CheckOutputs(flags, flags.state.empty() ? ModelOutput::kCopy : ModelOutput::kUpdate);
  const std::string& path = flags.output;
  const auto open = [&] {
    const bool trained = !flags.state.empty();
    Ref<Model> model =
        OpenModel(flags, {.needs_weights = true, .needs_loss = trained, .keeps_compilation = true});
    if (trained) model->LoadTrainedState(flags.state);
    return model;
  };
  if (!flags.shapes.empty()) {
    if (!formats::HasOnnxEnding(path))
      throw Error("--shape is for an --output that ends in \".onnx\".");
    const Program program = *open();
    Export(program, path, {FlaggedShapes(flags, program)});
  } else if (path.ends_with(".keras") || formats::HasOnnxEnding(path)) {
    open()->Save(path);
  } else if (path.ends_with(".weights.h5")) {
    open()->SaveWeights(path);
  } else if (path.ends_with(".json")) {
    formats::ReplaceFile(path, OpenModel(flags, {})->ToJson() + '\n');
  } else {
    throw Error(fmt::format(
        "--output \"{}\" must end in \".keras\", \".onnx\", \".weights.h5\" or \".json\", which "
        "says what to write.",
        path));
  }
}

void Summary(const Flags& flags) {
  Ref<Model> model;
  try {
    model = OpenModel(flags, {});
  } catch (const Error&) {
    const bool is_cut = !flags.cut_inputs.empty() || !flags.cut_outputs.empty();
    const std::string table =
        is_cut ? "" : inspect::SummarizeUnrunnable(flags.model, flags.weights);
    if (table.empty()) throw;
    return fmt::print("{}", table);
  }
  if (const auto* imported = training::ImportedModel::Of(*model))
    return fmt::print("{}", imported->onnx().Summary());
  model->Summary({.expand_nested = flags.expand_nested});
}

}  // namespace kerf::cli
