// The file is an .npz of "progress" (JSON), "identity", "variable/N" and "callback/N/M".
#include "training/callbacks/backup.h"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <filesystem>

#include "formats/descriptor.h"
#include "formats/file.h"
#include "formats/numpy.h"
#include "graph/weight_paths.h"
#include "kerf/graph/registry.h"
#include "runtime/storage.h"
#include "tensor/compiled.h"
#include "tensor/ranks.h"

namespace kerf::training {
namespace {

namespace fs = std::filesystem;

std::string VariableKey(size_t index) { return fmt::format("variable/{}", index); }
std::string CallbackKey(size_t index, size_t part) {
  return fmt::format("callback/{}/{}", index, part);
}

// Callbacks are matched by class, so that a resumed run may have more of them, or fewer.
std::vector<std::string> CallbackNames(const RunState& state) {
  std::vector<std::string> names;
  std::map<std::string, int> counts;
  for (const Callback* callback : state.callbacks) {
    names.push_back(fmt::format("{} {}", callback->class_name(), counts[callback->class_name()]++));
  }
  return names;
}

Config Progress(const RunState& state) {
  return {{"plan", state.plan},
          {"epoch", state.epoch},
          {"step", state.step},
          {"stopped", state.stopped},
          {"seed", static_cast<int64_t>(state.position.seed)},
          {"pass", state.position.pass},
          {"step_of_pass", state.position.step},
          {"variables", state.variables.size()},
          {"callbacks", CallbackNames(state)},
          {"history", Config::Object(state.history.begin(), state.history.end())}};
}

void CheckFits(const Config& progress, const NamedArrays& arrays, const RunState& state) {
  if (const auto plan = progress.Get<std::string>("plan"); plan != state.plan) {
    throw Error(fmt::format("Its run had {}, and this one has {}.", plan, state.plan));
  }
  bool fits = progress.Get<size_t>("variables") == state.variables.size();
  for (size_t i = 0; fits && i < state.variables.size(); ++i) {
    const auto stored = arrays.find(VariableKey(i));
    fits = stored != arrays.end() && stored->second.shape() == state.variables[i].shape();
  }
  if (!fits) throw Error("Its run had another model, optimizer or metrics.");
  if (!arrays.contains("identity")) return;  // Kerf 0.1.0 stored none.
  if (const auto trait = state.identity.FindDifference(arrays.at("identity").values<int64_t>()))
    throw Error(fmt::format("It is of another run, which differs in its {}.", *trait));
}

void Apply(const NamedArrays& arrays, RunState& state) {
  if (!arrays.contains("progress")) throw Error("It is not a backup.");
  const Config progress = Config::FromJson(formats::AsText(arrays.at("progress")));
  CheckFits(progress, arrays, state);
  state.epoch = progress.Get<int64_t>("epoch");
  state.step = progress.Get<int64_t>("step");
  state.stopped = progress.Get<bool>("stopped");
  state.position = {static_cast<uint64_t>(progress.Get<int64_t>("seed")),
                    progress.Get<int64_t>("pass"), progress.Get<int64_t>("step_of_pass")};
  if (state.position.step < 0) throw Error("It is damaged.");
  for (const auto& [key, values] : progress.At("history").members()) {
    state.history[key] = values.As<std::vector<double>>();
  }
  for (size_t i = 0; i < state.variables.size(); ++i) {
    state.variables[i].Assign(arrays.at(VariableKey(i)));
  }
  const auto stored_names = progress.Get<std::vector<std::string>>("callbacks");
  for (size_t i = 0; const std::string& name : CallbackNames(state)) {
    const size_t index = std::ranges::find(stored_names, name) - stored_names.begin();
    std::vector<Array> parts;
    while (arrays.contains(CallbackKey(index, parts.size()))) {
      parts.push_back(arrays.at(CallbackKey(index, parts.size())).Clone());
    }
    if (!parts.empty()) state.callbacks[i]->SetState(parts);
    ++i;
  }
}

// Those of a backup from 0.1.0.
void MigrateWeights(const Model& model) {
  if (!model.is_graph()) return;  // It came from no old file.
  formats::WeightMap weights = graph::ExportWeights(model);
  for (auto& [path, array] : weights) array = array.Clone();
  try {
    formats::FitToOldHardSigmoids(SerializeLayer(model), weights);
  } catch (const Error&) {
    return;  // Nor did one that has no config.
  }
  graph::ImportWeights(model, weights);
}

// It lasts until every process that has the descriptor has closed it.
formats::Descriptor Lock(const std::string& folder, int kind) {
  formats::Descriptor descriptor(folder, O_RDONLY | O_DIRECTORY);
  flock(descriptor.get(), kind);
  return descriptor;
}

// After Ctrl-C, mpirun kills each rank's process group within half a second. A child in a session
// of its own can finish. Returns whether it succeeded.
bool RunBeyondMpirun(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    setsid();
    try {
      work();
    } catch (...) {
      _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

}  // namespace

Backup::Backup(std::string folder, const callbacks::BackupAndRestoreOptions& options, Extras extras)
    : folder_(std::move(folder)), options_(options), extras_(std::move(extras)) {
  if (folder_.empty()) throw Error("BackupAndRestore needs the name of a folder.");
  if (options.save_freq.value_or(1) < 1) throw Error("save_freq must be positive.");
}

bool Backup::Restore(RunState& state) {
  state.identity.Add(extras_.starting_point);
  watch_ = DivergenceWatch(model().weights());
  if (extras_.is_standby) return false;
  std::string bytes;
  if (tensor::IsChief()) {
    formats::CreateFolderOf(path());
    formats::CheckReplaceable(path());
    Lock(folder_, LOCK_SH);  // The last run's backup may still be on its way.
    if (formats::Exists(path())) bytes = formats::AsText(formats::ReadFile(path()));
  }
  if (tensor::Ranks* ranks = tensor::Ranks::Current()) ranks->Broadcast(bytes);
  if (bytes.empty()) return false;
  try {
    const NamedArrays arrays =
        formats::DecodeNpz(Array::Borrow({std::ssize(bytes)}, DType::kUInt8, bytes.data()));
    Apply(arrays, state);
    if (!arrays.contains("identity")) MigrateWeights(model());
  } catch (const Error& cause) {
    throw Error(fmt::format(
        "Cannot resume from \"{}\". {} To start afresh, delete it or use another folder.", path(),
        cause.what()));
  }
  return true;
}

void Backup::AfterStep(const RunState& state) {
  if (options_.save_freq && ++steps_ % *options_.save_freq == 0) Save(state);
  if (!options_.save_freq && tensor::Ranks::Current() != nullptr) SaveByTheClock(state);
}

// mpirun may kill the ranks before they can finish a step, so they always have a recent backup.
void Backup::SaveByTheClock(const RunState& state) {
  constexpr int kWorkPerSave = 50;  // So saving takes 2% of the time.
  constexpr Clock::duration kShortestPeriod = std::chrono::seconds(10);
  const Clock::time_point start = Clock::now();
  if (start < next_save_) return;
  try {
    Save(state);
  } catch (const Error&) {
    if (!extras_.is_standby) throw;  // One that nobody asked for is no reason to stop.
  }
  next_save_ = Clock::now() + std::max(kShortestPeriod, kWorkPerSave * (Clock::now() - start));
}

void Backup::AfterInterrupt(const RunState& state) const {
  if (!tensor::IsChief()) return;
  const auto save = [&] {
    Save(state);
    if (extras_.on_interrupt) extras_.on_interrupt();
  };
  const formats::Descriptor lock = Lock(folder_, LOCK_EX);
  if (tensor::Ranks::Current() == nullptr || !RunBeyondMpirun(save)) save();
}

void Backup::AfterEpoch(const RunState& state) const {
  if (!extras_.is_standby && !options_.save_freq) Save(state);
}

void Backup::AfterRun() const {
  if (options_.delete_checkpoint) Remove();
}

void Backup::Save(const RunState& state) const {
  if (!tensor::IsChief() || (formats::Exists(path()) && watch_.FindDiverged())) return;
  const std::vector<int64_t> identity = state.identity.Pack();
  NamedArrays arrays = {{"progress", formats::AsBytes(Progress(state).ToJson())},
                        {"identity", Array({std::ssize(identity)}, identity)}};
  for (size_t i = 0; i < state.variables.size(); ++i) {
    arrays[VariableKey(i)] = tensor::StorageOf(state.variables[i])->contents();
  }
  for (size_t i = 0; i < state.callbacks.size(); ++i) {
    for (size_t part = 0; const Array& array : state.callbacks[i]->GetState()) {
      arrays[CallbackKey(i, part++)] = array;
    }
  }
  formats::CreateFolderOf(path());
  SaveNpz(path(), arrays);
}

void Backup::Remove() const {
  if (!tensor::IsChief()) return;
  std::error_code ignored;
  fs::remove(path(), ignored);
  formats::RemoveUnfinishedFiles(folder_);
  if (!fs::is_symlink(folder_, ignored) && fs::is_directory(folder_, ignored)) {
    fs::remove(folder_, ignored);  // Only if it is empty.
  }
}

}  // namespace kerf::training
