#include "cli/commands.h"

#include <fmt/format.h>

#include "cli/data_files.h"
#include "cli/open_model.h"
#include "cli/samples.h"
#include "formats/file.h"
#include "formats/keras_file.h"
#include "training/trainer.h"

namespace kerf::cli {

void Evaluate(const Flags& flags) {
  const Ref<Model> model = OpenModel(flags, {.needs_weights = true, .needs_loss = true});
  CheckDataFlags(flags);
  const Logs logs = model->Evaluate(ReadLabelled(flags.data, flags.labels, flags, *model),
                                    {.batch_size = flags.batch_size});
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
