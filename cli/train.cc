// `kerf train`: its flags as options and callbacks of Fit, and what Ctrl-C does.
#include <fmt/format.h>

#include <atomic>
#include <charconv>
#include <cmath>
#include <csignal>

#include "cli/commands.h"
#include "cli/data_files.h"
#include "cli/open_model.h"
#include "formats/file.h"
#include "kerf/graph/random.h"
#include "kerf/training/distribution.h"
#include "training/backup.h"
#include "training/ranks.h"
#include "training/samples.h"

namespace kerf::cli {
namespace {

constexpr std::string_view kEnding = ".keras";

// While it exists, the first SIGINT or SIGTERM interrupts Fit. A second ends the process.
class Interruption {
 public:
  explicit Interruption(Model& model) {
    model_ = &model;
    struct sigaction action{};
    action.sa_handler = [](int signal) {
      signal_ = signal;
      model_.load()->Interrupt();
    };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    for (const int signal : kSignals) sigaction(signal, &action, nullptr);
  }
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption() {
    for (const int signal : kSignals) std::signal(signal, SIG_DFL);
  }

  // As a shell reports death by the signal. Another rank may have been the one to get it.
  static int exit_status() { return 128 + signal_; }

 private:
  static constexpr int kSignals[] = {SIGINT, SIGTERM};
  static inline std::atomic<Model*> model_;
  static inline std::atomic<int> signal_ = SIGINT;
};

// Whatever would stop the results being written should stop the training first.
void CheckOutputs(const Flags& flags) {
  if (!flags.output.ends_with(kEnding)) {
    throw Error(fmt::format("--output \"{}\" must end in \".keras\".", flags.output));
  }
  for (const std::string& record : {flags.history, flags.csv_log}) {
    const std::string others[] = {flags.output,  flags.model,   flags.data,
                                  flags.history, flags.csv_log, flags.validation_data};
    if (!record.empty() && std::ranges::count(others, record) > 1) {
      throw Error(fmt::format("\"{}\" is named twice, and a log would replace it.", record));
    }
  }
  if (!training::IsChief()) return;
  formats::CheckReplaceable(flags.output);
  if (!flags.history.empty()) formats::CheckReplaceable(flags.history);
}

// Each flag is CLASS=WEIGHT, with a class's name or number.
ClassWeights FlaggedClassWeights(const Flags& flags, const Model& model) {
  const std::vector<std::string> names =
      model.names.classes.empty() ? std::vector<std::string>() : model.names.classes[0];
  const auto parse = [](std::string_view text, auto& number) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end() && number >= 0 && std::isfinite(number);
  };
  ClassWeights weights;
  for (const std::string& flag : flags.class_weights) {
    const size_t equals = flag.rfind('=');
    const std::string name = flag.substr(0, equals);
    int64_t number = std::ranges::find(names, name) - names.begin();
    double weight = 0;
    if (equals == std::string::npos || !parse(flag.substr(equals + 1), weight) ||
        (number == std::ssize(names) && !parse(name, number))) {
      throw Error(fmt::format(
          "--class-weight \"{}\" is not a class's name or number, \"=\" and a weight.", flag));
    }
    weights[number] = weight;
  }
  return weights;
}

// Such a model is worth less than whatever file it would replace.
void RefuseDivergence(int64_t epoch, Logs& logs) {
  if (!logs.contains("loss") || std::isfinite(logs["loss"])) return;
  throw Error(fmt::format(
      "The loss is {} in epoch {}, so nothing is saved. Look for NaN in the data, scale it, or "
      "lower the learning rate.",
      logs["loss"], epoch + 1));
}

Callbacks FlaggedCallbacks(const Flags& flags) {
  const bool validates = flags.validation_split > 0 || !flags.validation_data.empty();
  std::string monitor = flags.monitor;
  if (monitor.empty()) monitor = validates ? "val_loss" : "loss";
  const bool verbose = !flags.quiet;
  Callbacks list = {callbacks::LambdaCallback({.on_epoch_end = RefuseDivergence})};
  if (flags.patience) {
    list.push_back(callbacks::EarlyStopping({.monitor = monitor,
                                             .patience = *flags.patience,
                                             .verbose = verbose,
                                             .restore_best_weights = true}));
  }
  if (!flags.checkpoint.empty()) {
    list.push_back(callbacks::ModelCheckpoint(
        flags.checkpoint, {.monitor = monitor,
                           .save_best_only = flags.best_only,
                           .save_weights_only = flags.checkpoint.ends_with(".weights.h5")}));
  }
  if (!flags.csv_log.empty()) list.push_back(callbacks::CSVLogger(flags.csv_log));
  if (!flags.tensorboard.empty()) list.push_back(callbacks::TensorBoard(flags.tensorboard));
  return list;
}

}  // namespace

void Train(const Flags& flags) {
  if (flags.distribute) Distribute();
  CheckOutputs(flags);
  if (flags.seed) SetRandomSeed(*flags.seed);
  const Ref<Model> model = OpenModel(flags, {.needs_loss = true});
  CheckDataFlags(flags);
  const Data data = ReadLabelled(flags.data, flags.labels, flags, *model);
  FitOptions options = {.epochs = flags.epochs,
                        .batch_size = flags.batch_size,
                        .callbacks = FlaggedCallbacks(flags),
                        .validation_split = flags.validation_split,
                        .shuffle = !flags.no_shuffle,
                        .class_weight = FlaggedClassWeights(flags, *model),
                        .initial_epoch = flags.initial_epoch,
                        .steps_per_epoch = flags.steps_per_epoch,
                        .validation_freq = flags.validation_freq,
                        .verbose = !flags.quiet};
  if (!flags.validation_data.empty()) {
    options.validation_data =
        ReadLabelled(flags.validation_data, flags.validation_labels, flags, *model);
  }

  // The backup outlives Fit, until the results are safe.
  const std::string stem = flags.output.substr(0, flags.output.size() - kEnding.size());
  const bool resumes = flags.resume || !flags.backup_dir.empty() || flags.backup_every;
  const Ref<training::Backup> backup = Make<training::Backup>(
      flags.backup_dir.empty() ? stem + ".backup" : flags.backup_dir,
      callbacks::BackupAndRestoreOptions{flags.backup_every, /*delete_checkpoint=*/false},
      !resumes);
  options.callbacks.emplace_back(backup);
  if (flags.adapt) {
    model->Adapt(flags.validation_split > 0 ? training::HoldOut(data, flags.validation_split).first
                                            : data);
  }

  const Interruption interruption(*model);
  History history;
  try {
    history = model->Fit(data, options);
  } catch (const Interrupted& cause) {
    const std::string path = stem + ".interrupted.keras";
    model->Save(path);
    WaitForAllRanks();
    const std::string message =
        fmt::format("{} The model so far is \"{}\". To go on, run the same command{}.",
                    cause.what(), path, resumes ? "" : " with --resume");
    throw Stopped(training::IsChief() ? message : "", Interruption::exit_status());
  }
  model->Save(flags.output);
  if (!flags.history.empty() && training::IsChief()) {
    const Config json = Config::Object(history.begin(), history.end());
    formats::ReplaceFile(flags.history, json.ToJson() + '\n');
  }
  backup->Remove();
}

}  // namespace kerf::cli
