#include "cli/commands.h"

#include <fmt/format.h>

#include "cli/open_model.h"
#include "cli/samples.h"
#include "formats/file.h"
#include "formats/keras_file.h"
#include "kerf/formats/array_file.h"
#include "kerf/graph/random.h"
#include "training/trainer.h"

namespace kerf::cli {

void Run(const Flags& flags) {
  formats::CheckReplaceable(flags.output);
  const Ref<Model> model = OpenModel(flags, {.needs_weights = true});
  const Samples samples = ReadSamples(flags.data, *model, /*with_targets=*/false);
  NamedArrays outputs;
  for (const Array& y : model->PredictAll(samples.x, {.batch_size = flags.batch_size}).Flatten()) {
    outputs.emplace(fmt::format("y{}", outputs.size()), y);
  }
  SaveNpz(flags.output, outputs);
}

void Train(const Flags& flags) {
  // Whatever would stop the results being written should stop the training first.
  if (!flags.output.ends_with(".keras")) {
    throw Error(fmt::format("--output \"{}\" must end in \".keras\".", flags.output));
  }
  if (flags.history == flags.output) throw Error("--history and --output name the same file.");
  formats::CheckReplaceable(flags.output);
  if (!flags.history.empty()) formats::CheckReplaceable(flags.history);

  if (flags.seed) SetRandomSeed(*flags.seed);
  const Ref<Model> model = OpenModel(flags, {.needs_loss = true});
  const Samples samples = ReadSamples(flags.data, *model, /*with_targets=*/true);
  FitOptions options = {.epochs = flags.epochs,
                        .batch_size = flags.batch_size,
                        .validation_split = flags.validation_split,
                        .shuffle = !flags.no_shuffle,
                        .sample_weight = samples.sample_weight,
                        .verbose = !flags.quiet};
  if (!flags.validation_data.empty()) {
    options.validation_data = ReadSamples(flags.validation_data, *model, /*with_targets=*/true);
  }
  const History history = model->Fit(samples.x, samples.y, options);
  model->Save(flags.output);
  if (flags.history.empty()) return;
  const Config json = Config::Object(history.begin(), history.end());
  formats::ReplaceFile(flags.history, json.ToJson() + '\n');
}

void Evaluate(const Flags& flags) {
  const Ref<Model> model = OpenModel(flags, {.needs_weights = true, .needs_loss = true});
  const Samples samples = ReadSamples(flags.data, *model, /*with_targets=*/true);
  const Logs logs =
      model->Evaluate(samples.x, samples.y,
                      {.batch_size = flags.batch_size, .sample_weight = samples.sample_weight});
  if (flags.json)
    return fmt::println("{}", Config(Config::Object(logs.begin(), logs.end())).ToJson());
  for (const auto& [key, value] : logs) fmt::println("{}: {:.6g}", key, value);
}

void Convert(const Flags& flags) {
  const std::string& path = flags.output;
  if (path.ends_with(".keras")) {
    const Ref<Model> model = OpenModel(flags, {.needs_weights = true, .keeps_compilation = true});
    model->Save(path);
    for (const std::string& warning : formats::LostInKeras(model->GetConfig())) {
      fmt::print(stderr, "Warning: {}\n", warning);
    }
  } else if (path.ends_with(".weights.h5")) {
    OpenModel(flags, {.needs_weights = true, .keeps_compilation = true})->SaveWeights(path);
  } else if (path.ends_with(".json")) {
    formats::ReplaceFile(path, OpenModel(flags, {})->ToJson() + '\n');
  } else {
    throw Error(
        fmt::format("--output \"{}\" must end in \".keras\", \".weights.h5\" or \".json\", which "
                    "says what to write.",
                    path));
  }
}

void Summary(const Flags& flags) {
  OpenModel(flags, {})->Summary({.expand_nested = flags.expand_nested});
}

void PrintIr(const Flags& flags) {
  const Ref<Model> model = OpenModel(flags, {.needs_loss = flags.train});
  const auto mode = flags.train ? training::Mode::kTrain : training::Mode::kPredict;
  fmt::print("{}", training::Trainer::Of(*model).ProgramText(mode, FlaggedBatch(flags, *model),
                                                             flags.after));
}

}  // namespace kerf::cli
