// `kerf train`: its flags as options and callbacks of Fit, and what is saved when a run ends early.
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <cmath>
#include <csignal>
#include <filesystem>

#include "cli/commands.h"
#include "cli/interruption.h"
#include "cli/open_model.h"
#include "cli/outputs.h"
#include "cli/safeguard.h"
#include "cli/slips.h"
#include "data/samples.h"
#include "formats/file.h"
#include "formats/onnx/onnx_file.h"
#include "kerf/tensor/random.h"
#include "kerf/training/distributed/distribution.h"
#include "kerf/training/model_data.h"
#include "tensor/ranks.h"
#include "training/callbacks/backup.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

std::string_view EndingFor(const Flags& flags) {
  return formats::IsOnnxFile(flags.model) ? ".onnx" : ".keras";
}

// Whatever would stop the results being written should stop the training first.
void CheckFlags(const Flags& flags) {
  const std::string_view ending = EndingFor(flags);
  if (!flags.output.ends_with(ending)) {
    throw Error(fmt::format("--output \"{}\" must end in \"{}\".", flags.output, ending));
  }
  if (ending == ".onnx" && flags.checkpoint.ends_with(".keras")) {
    throw Error("The --checkpoint of an ONNX model must end in \".onnx\" or \".weights.h5\".");
  }
  if (flags.fit.validation_split > 0 && !flags.validation_data.empty())
    throw Error("Give --validation-split or --validation-data, not both.");
  CheckOutputs(flags, ModelOutput::kUpdate);
  if (!tensor::IsChief()) return;
  formats::CheckReplaceable(flags.output);
  if (!flags.history.empty()) formats::CheckReplaceable(flags.history);
}

// Each flag is CLASS=WEIGHT, with a class's name or number.
ClassWeights FlaggedClassWeights(const Flags& flags, const Model& model) {
  const std::vector<std::string> names =
      model.names.classes.empty() ? std::vector<std::string>() : model.names.classes[0];
  ClassWeights weights;
  for (const std::string& flag : flags.class_weights) {
    const size_t equals = flag.rfind('=');
    const std::string name = flag.substr(0, equals);
    int64_t number = std::ranges::find(names, name) - names.begin();
    double weight = 0;
    if (equals == std::string::npos || !absl::SimpleAtod(flag.substr(equals + 1), &weight) ||
        !std::isfinite(weight) || weight < 0 ||
        (number == std::ssize(names) && !absl::SimpleAtoi(name, &number)) || number < 0) {
      throw Error(fmt::format(
          "--class-weight \"{}\" is not a class's name or number, \"=\" and a weight.", flag));
    }
    if (!names.empty() && number >= std::ssize(names)) {
      throw Error(
          fmt::format("--class-weight \"{}\" names none of the {} classes, which count from 0.",
                      flag, names.size()));
    }
    weights[number] = weight;
  }
  return weights;
}

bool Validates(const Flags& flags) {
  return flags.fit.validation_split > 0 || !flags.validation_data.empty();
}

// Empty if nothing would use it.
std::string MonitoredKey(const Flags& flags) {
  if (!flags.monitor.empty() || !(flags.patience || flags.best_only)) return flags.monitor;
  return Validates(flags) ? "val_loss" : "loss";
}

Callbacks FlaggedCallbacks(const Flags& flags) {
  const std::string monitor = MonitoredKey(flags);
  const bool verbose = flags.fit.verbose;
  Callbacks list;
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
  if (!flags.csv_log.empty())
    list.push_back(callbacks::CSVLogger(flags.csv_log, {.append = flags.fit.initial_epoch > 0}));
  if (!flags.tensorboard.empty()) list.push_back(callbacks::TensorBoard(flags.tensorboard));
  return list;
}

// Fit tells runs apart by their layers, data and options. A command also knows where it starts,
// unless a JSON config has given it fresh weights.
training::Identity StartingPoint(const Flags& flags, const Model& model) {
  training::Identity identity;
  identity.AddConfig("--adapt", flags.adapt);
  const auto is_config = [&] {
    const Array bytes = formats::ReadFile(flags.model);
    const std::string_view text = formats::AsText(bytes);
    return !formats::IsOnnxFile(flags.model) && !text.starts_with("PK") &&
           !text.starts_with("\x89HDF");
  };
  const bool has_weights = !flags.weights.empty() || fs::is_directory(flags.model) ||
                           (fs::is_regular_file(flags.model) && !is_config());
  if (!has_weights) return identity;
  for (size_t i = 0; const Variable& weight : model.weights())
    identity.AddArrays(fmt::format("starting weight {}", i++), weight.value());
  return identity;
}

// The files beside --output that a run leaves when it ends early. Those of another run are never
// replaced: the new ones get a number.
class Remains {
 public:
  explicit Remains(const Flags& flags)
      : flags_(flags),
        stem_(flags.output.substr(0, flags.output.size() - EndingFor(flags).size())),
        backup_folder_(flags.backup_dir.empty() ? Numbered(stem_ + ".backup", 1)
                                                : flags.backup_dir) {
    const auto has_backup = [&] { return fs::exists(training::Backup::PathIn(backup_folder_)); };
    while (!resumes() && has_backup())
      backup_folder_ = Numbered(stem_ + ".backup", ++backup_number_);
    goes_on_ = has_backup();
  }

  bool resumes() const {
    return flags_.resume || !flags_.backup_dir.empty() || flags_.backup_every;
  }
  const std::string& backup_folder() const { return backup_folder_; }

  std::string FlagToResume() const {
    if (resumes()) return "";
    return backup_number_ == 1 ? " with --resume" : " with --backup-dir " + backup_folder_;
  }

  // A run that has gone on from its backup replaces the model that it left before.
  std::string ModelPath(const fs::path& folder = "") const {
    const std::string stem =
        folder.empty() ? stem_ : (folder / fs::path(stem_).filename()).string();
    const auto path = [&](int number) {
      return Numbered(stem + ".interrupted", number).append(EndingFor(flags_));
    };
    int number = 1;
    while (formats::Exists(path(number))) ++number;
    const bool is_own =
        goes_on_ && folder.empty() && number > 1 && !IsInput(path(number - 1), flags_);
    return path(is_own ? number - 1 : number);
  }

 private:
  static std::string Numbered(const std::string& name, int number) {
    return number == 1 ? name : fmt::format("{}-{}", name, number);
  }

  const Flags& flags_;
  std::string stem_, backup_folder_;
  int backup_number_ = 1;
  bool goes_on_;
};

std::string WhereIsTheModel(const std::string& path) {
  return formats::Exists(path) ? fmt::format(" The model so far is \"{}\".", path) : "";
}

// Returns a sentence for the error's message. The output's folder may be the very trouble.
std::string Salvage(const Safeguard& safeguard, const Remains& remains) {
  std::error_code none;
  for (const fs::path& folder : {fs::path(), fs::temp_directory_path(none)}) {
    try {
      const std::string path = remains.ModelPath(folder);
      return tensor::IsChief() && safeguard.SaveWhatWasLearnt(path) ? WhereIsTheModel(path) : "";
    } catch (const Error&) {
      continue;
    }
  }
  return "";
}

}  // namespace

void Train(const Flags& flags) {
  std::signal(SIGPIPE, SIG_IGN);  // The run matters more than whoever was reading its progress.
  if (flags.distribute) Distribute();
  CheckFlags(flags);
  if (flags.seed) SetRandomSeed(*flags.seed);
  const Ref<Model> opened = OpenModel(flags, {.needs_loss = true});
  DataFileOptions reading = flags.reading;
  reading.validation_split = flags.fit.validation_split;
  const DataFile file(flags.data, reading);
  std::vector<std::string> notes;
  const Ref<Model> model = WithEncoder(opened, file, &notes);
  const auto read = [&](const DataFile& from, DataUse use) {
    Reading samples = ReadData(*model, from, use);
    notes.insert(notes.end(), samples.notes.begin(), samples.notes.end());
    return std::move(samples.data);
  };
  const Data data = read(file, DataUse::kTrain);

  FitOptions options = flags.fit;
  options.callbacks = FlaggedCallbacks(flags);
  options.class_weight = FlaggedClassWeights(flags, *model);
  if (!flags.validation_data.empty()) {
    options.validation_data =
        read(file.Beside(flags.validation_data, flags.validation_labels), DataUse::kEvaluate);
  }
  PrintNotes(notes);

  const Ref<Safeguard> safeguard = Make<Safeguard>(
      *model,
      Safeguard::Options{MonitoredKey(flags), Validates(flags), flags.patience.has_value()});
  options.callbacks.emplace(options.callbacks.begin(), safeguard);
  const Remains remains(flags);
  const std::string interrupted_path = remains.ModelPath();
  // The backup outlives Fit, until the results are safe.
  const Ref<training::Backup> backup = Make<training::Backup>(
      remains.backup_folder(),
      callbacks::BackupAndRestoreOptions{flags.backup_every, /*delete_checkpoint=*/false},
      training::Backup::Extras{
          .is_standby = !remains.resumes(),
          .starting_point = StartingPoint(flags, *opened),
          .on_interrupt = [&] { safeguard->SaveWhatWasLearnt(interrupted_path); }});
  options.callbacks.emplace_back(backup);
  model->Adapt(
      flags.fit.validation_split > 0 ? HoldOut(data, flags.fit.validation_split).first : data,
      {.only_blank = !flags.adapt});
  PrintNotes(NoteUnadaptedLayers(*model));
  PrintNotes(NoteOutputsThatAreNoProbabilities(flags, *model, data));

  const Interruption interruption(*model);
  History history;
  try {
    history = model->Fit(data, options);
    safeguard->Save(flags.output);
  } catch (const Interrupted& cause) {
    WaitForAllRanks();
    const std::string message =
        fmt::format("{}{} To go on, run the same command{}.", cause.what(),
                    WhereIsTheModel(interrupted_path), remains.FlagToResume());
    throw Stopped(tensor::IsChief() ? message : "", Interruption::exit_status());
  } catch (const Error& cause) {
    throw Error(cause.what() + Salvage(*safeguard, remains));
  }
  if (!flags.history.empty() && tensor::IsChief()) {
    const Config json = Config::Object(history.begin(), history.end());
    formats::ReplaceFile(flags.history, json.ToJson() + '\n');
  }
  backup->Remove();
}

}  // namespace kerf::cli
