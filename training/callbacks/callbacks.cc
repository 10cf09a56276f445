// The callbacks that steer training. Those that only keep a record are in loggers.cc.
#include "kerf/training/callbacks/callbacks.h"

#include <fmt/args.h>
#include <fmt/format.h>

#include <cmath>

#include "formats/file.h"
#include "tensor/ranks.h"
#include "training/callbacks/backup.h"
#include "training/callbacks/callback_list.h"
#include "training/callbacks/progress.h"
#include "training/divergence.h"
#include "training/trainer.h"

namespace kerf {

Model& Callback::model() const { return training::CallbackList::Of(*this).model; }
const Callback::Params& Callback::params() const {
  return training::CallbackList::Of(*this).params;
}

namespace callbacks {
namespace {

using training::Say;

// Watches one key of the logs for its best value.
class Monitor {
 public:
  Monitor(std::string key, std::string mode, double min_delta = 0)
      : key_(std::move(key)), mode_(std::move(mode)), min_delta_(std::abs(min_delta)) {
    if (mode_ != "auto" && mode_ != "min" && mode_ != "max") {
      throw Error(fmt::format("A mode is \"auto\", \"min\" or \"max\", not \"{}\".", mode_));
    }
  }

  // Warns if the logs lack the key.
  std::optional<double> Read(const Logs& logs, const Model& model) {
    const auto found = logs.find(key_);
    if (found != logs.end()) {
      if (mode_ == "auto") mode_ = IsHigherBetter(model) ? "max" : "min";
      return found->second;
    }
    std::string keys;
    for (const auto& [key, value] : logs) keys += (keys.empty() ? "" : ", ") + key;
    Say(fmt::format("Warning: a callback monitors \"{}\", but the logs have only {}.", key_, keys));
    return std::nullopt;
  }

  bool Beats(double value, std::optional<double> other) const {
    if (!other) return !std::isnan(value);
    return mode_ == "max" ? value - min_delta_ > *other : value + min_delta_ < *other;
  }

  // Returns whether `value` is the new best.
  bool Offer(double value) {
    if (!Beats(value, best)) return false;
    best = value;
    return true;
  }

  // The best value, and then `counters`.
  Array Pack(std::vector<double> counters) const {
    counters.insert(counters.begin(), best.value_or(NAN));
    return {{std::ssize(counters)}, counters};
  }
  void Unpack(const Array& state, const std::vector<int64_t*>& counters) {
    best = std::isnan(state.At(0)) ? std::nullopt : std::optional(state.At(0));
    for (int64_t i = 1; int64_t* counter : counters) *counter = std::llround(state.At(i++));
  }

  std::optional<double> best;

 private:
  bool IsHigherBetter(const Model& model) const {
    const std::string name = key_.starts_with("val_") ? key_.substr(4) : key_;
    if (name == "loss" || name.ends_with("_loss")) return false;
    const auto& reported = training::Trainer::Of(model).objective().reported();
    auto metric = reported.find(name);
    if (metric == reported.end()) metric = reported.find(name.substr(0, name.rfind('_')));
    if (metric != reported.end()) {
      if (const std::optional<bool> known = metric->second->higher_is_better()) return *known;
    }
    throw Error(fmt::format(
        "A callback cannot tell which way \"{}\" improves. Give it the mode \"min\" or \"max\".",
        key_));
  }

  std::string key_, mode_;
  double min_delta_;
};

class Stopper final : public Callback {
 public:
  explicit Stopper(const EarlyStoppingOptions& options)
      : o_(options), monitor_(o_.monitor, o_.mode, o_.min_delta) {}

 private:
  std::string class_name() const override { return "EarlyStopping"; }

  void OnTrainBegin() override {
    monitor_.best.reset();
    wait_ = best_epoch_ = 0;
    best_weights_.clear();
    if (o_.restore_best_weights) watch_ = training::DivergenceWatch(model().weights());
  }

  void OnEpochEnd(int64_t epoch, Logs& logs) override {
    const std::optional<double> value = monitor_.Read(logs, model());
    if (!value || epoch < o_.start_from_epoch) return;
    // The training loss is measured before each update, so it may be good when the weights are not.
    const bool improved =
        monitor_.Beats(*value, monitor_.best) && !watch_.FindDiverged() && monitor_.Offer(*value);
    if (o_.restore_best_weights && (improved || best_weights_.empty())) {
      best_weights_ = model().GetWeights();
      best_epoch_ = epoch;
    }
    wait_ = improved && monitor_.Beats(*value, o_.baseline) ? 0 : wait_ + 1;
    if (improved || wait_ < o_.patience || epoch == 0) return;
    model().StopTraining();
    if (o_.verbose) Say(fmt::format("Stopping early: {} no longer improves.", o_.monitor));
  }

  void OnTrainEnd(const Logs& /*logs*/) override {
    if (best_weights_.empty()) return;
    model().SetWeights(std::exchange(best_weights_, {}));
    if (o_.verbose) Say(fmt::format("Restored the weights of epoch {}.", best_epoch_ + 1));
  }

  std::vector<Array> GetState() const override {
    std::vector<Array> state = best_weights_;
    state.push_back(monitor_.Pack({static_cast<double>(wait_), static_cast<double>(best_epoch_)}));
    return state;
  }
  void SetState(const std::vector<Array>& state) override {
    monitor_.Unpack(state.back(), {&wait_, &best_epoch_});
    best_weights_.assign(state.begin(), state.end() - 1);
  }

  EarlyStoppingOptions o_;
  Monitor monitor_;
  int64_t wait_ = 0, best_epoch_ = 0;
  std::vector<Array> best_weights_;
  training::DivergenceWatch watch_;
};

class Checkpointer final : public Callback {
 public:
  Checkpointer(std::string pattern, const ModelCheckpointOptions& options)
      : pattern_(std::move(pattern)), o_(options), monitor_(o_.monitor, o_.mode) {
    const char* ending = o_.save_weights_only ? ".weights.h5" : ".keras";
    if (!pattern_.ends_with(ending) && (o_.save_weights_only || !pattern_.ends_with(".onnx"))) {
      throw Error(fmt::format("The checkpoint \"{}\" must end in \"{}\".", pattern_, ending));
    }
    if (o_.save_freq.value_or(1) < 1) throw Error("save_freq must be positive.");
    monitor_.best = o_.initial_value_threshold;
  }

 private:
  std::string class_name() const override { return "ModelCheckpoint"; }

  void OnTrainBegin() override {
    watch_ = training::DivergenceWatch(model().weights());
    if (!tensor::IsChief() || pattern_.find('{') != std::string::npos) return;
    formats::CreateFolderOf(pattern_);
    formats::CheckReplaceable(pattern_);
  }
  void OnTrainBatchEnd(int64_t batch) override {
    if (o_.save_freq && ++steps_ % *o_.save_freq == 0) Save(model().GetMetricsResult(), batch);
  }
  void OnEpochEnd(int64_t /*epoch*/, Logs& logs) override {
    if (!o_.save_freq) Save(logs, std::nullopt);
  }

  void Save(const Logs& logs, std::optional<int64_t> batch) {
    if (const std::optional<std::string> weight = watch_.FindDiverged();
        weight && (o_.save_best_only || formats::Exists(Path(logs, batch)))) {
      return Say(fmt::format("The weight \"{}\" is not finite, so the checkpoint stays as it was.",
                             *weight));
    }
    if (o_.save_best_only) {
      // Keras saves when the key is absent, which would replace the best model by any other.
      const std::optional<double> value = monitor_.Read(logs, model());
      if (value ? !monitor_.Offer(*value) : monitor_.best.has_value()) return;
    }
    const std::string path = Path(logs, batch);
    if (!tensor::IsChief()) return;
    formats::CreateFolderOf(path);
    o_.save_weights_only ? model().SaveWeights(path) : model().Save(path);
    if (o_.verbose) Say(fmt::format("Saved \"{}\".", path));
  }

  std::string Path(const Logs& logs, std::optional<int64_t> batch) const {
    fmt::dynamic_format_arg_store<fmt::format_context> fields;
    std::string names = batch ? "epoch, batch" : "epoch";
    fields.push_back(fmt::arg("epoch", params().epoch + 1));
    if (batch) fields.push_back(fmt::arg("batch", *batch + 1));
    for (const auto& [key, value] : logs) {
      fields.push_back(fmt::arg(key.c_str(), value));
      names += ", " + key;
    }
    try {
      return fmt::vformat(pattern_, fields);
    } catch (const fmt::format_error& cause) {
      throw Error(fmt::format("Cannot fill in the checkpoint's name \"{}\": {}. It may hold {}.",
                              pattern_, cause.what(), names));
    }
  }

  std::vector<Array> GetState() const override {
    return {monitor_.Pack({static_cast<double>(steps_)})};
  }
  void SetState(const std::vector<Array>& state) override { monitor_.Unpack(state[0], {&steps_}); }

  std::string pattern_;
  ModelCheckpointOptions o_;
  Monitor monitor_;
  int64_t steps_ = 0;
  training::DivergenceWatch watch_;
};

class PlateauReducer final : public Callback {
 public:
  explicit PlateauReducer(const ReduceLROnPlateauOptions& options)
      : o_(options), monitor_(o_.monitor, o_.mode, o_.min_delta) {
    if (std::isnan(o_.factor) || o_.factor < 0 || o_.factor >= 1) {
      throw Error(
          fmt::format("ReduceLROnPlateau needs a factor from 0 to below 1, not {}.", o_.factor));
    }
  }

 private:
  std::string class_name() const override { return "ReduceLROnPlateau"; }

  void OnTrainBegin() override {
    monitor_.best.reset();
    wait_ = cooldown_ = 0;
    // Refuses a schedule now, rather than at the first plateau.
    model().optimizer()->set_learning_rate(model().optimizer()->learning_rate());
  }

  void OnEpochEnd(int64_t /*epoch*/, Logs& logs) override {
    const double rate = logs["learning_rate"] = model().optimizer()->learning_rate();
    const std::optional<double> value = monitor_.Read(logs, model());
    if (!value) return;
    if (cooldown_ > 0) --cooldown_, wait_ = 0;
    if (monitor_.Offer(*value)) {
      wait_ = 0;
    } else if (cooldown_ == 0 && ++wait_ >= o_.patience && rate > static_cast<float>(o_.min_lr)) {
      const double reduced = std::max(rate * o_.factor, o_.min_lr);
      model().optimizer()->set_learning_rate(reduced);
      cooldown_ = o_.cooldown;
      wait_ = 0;
      if (o_.verbose) Say(fmt::format("Reduced the learning rate to {:.4g}.", reduced));
    }
  }

  std::vector<Array> GetState() const override {
    return {monitor_.Pack({static_cast<double>(wait_), static_cast<double>(cooldown_)})};
  }
  void SetState(const std::vector<Array>& state) override {
    monitor_.Unpack(state[0], {&wait_, &cooldown_});
  }

  ReduceLROnPlateauOptions o_;
  Monitor monitor_;
  int64_t wait_ = 0, cooldown_ = 0;
};

class RateSetter final : public Callback {
 public:
  explicit RateSetter(std::function<double(int64_t, double)> schedule)
      : schedule_(std::move(schedule)) {}

 private:
  void OnEpochBegin(int64_t epoch) override {
    const Ref<Optimizer> optimizer = model().optimizer();
    optimizer->set_learning_rate(schedule_(epoch, optimizer->learning_rate()));
  }
  void OnEpochEnd(int64_t /*epoch*/, Logs& logs) override {
    logs["learning_rate"] = model().optimizer()->learning_rate();
  }

  std::function<double(int64_t, double)> schedule_;
};

class NanGuard final : public Callback {
 public:
  explicit NanGuard(const TerminateOnNaNOptions& options) : o_(options) {}

 private:
  // A total that has once been NaN or infinite stays so, and is cheaper to read than the logs.
  void OnTrainBatchEnd(int64_t batch) override {
    const auto& reported = training::Trainer::Of(model()).objective().reported();
    const auto loss = reported.find("loss");
    if (loss == reported.end()) return;
    const auto is_finite = [](const Variable& total) { return std::isfinite(total.value().At(0)); };
    if (std::ranges::all_of(loss->second->variables(), is_finite)) return;
    const std::string message =
        fmt::format("The loss is not finite at step {} of epoch {}, so training stops.", batch + 1,
                    params().epoch + 1);
    if (o_.raise_error) throw Error(message + " Try a lower learning rate, and check the data.");
    Say(message);
    model().StopTraining();
  }

  TerminateOnNaNOptions o_;
};

class Hooks final : public Callback {
 public:
  explicit Hooks(LambdaCallbackOptions hooks) : o_(std::move(hooks)) {}

 private:
  template <typename Hook, typename... Arguments>
  static void Call(const Hook& hook, Arguments&... arguments) {
    if (hook) hook(arguments...);
  }

  void OnEpochBegin(int64_t epoch) override { Call(o_.on_epoch_begin, epoch); }
  void OnEpochEnd(int64_t epoch, Logs& logs) override { Call(o_.on_epoch_end, epoch, logs); }
  void OnTrainBegin() override { Call(o_.on_train_begin); }
  void OnTrainEnd(const Logs& logs) override { Call(o_.on_train_end, logs); }
  void OnTrainBatchBegin(int64_t batch) override { Call(o_.on_train_batch_begin, batch); }
  void OnTrainBatchEnd(int64_t batch) override { Call(o_.on_train_batch_end, batch); }

  LambdaCallbackOptions o_;
};

}  // namespace

Ref<Callback> EarlyStopping(const EarlyStoppingOptions& options) { return Make<Stopper>(options); }

Ref<Callback> ModelCheckpoint(const std::string& filepath, const ModelCheckpointOptions& options) {
  return Make<Checkpointer>(filepath, options);
}

Ref<Callback> BackupAndRestore(const std::string& backup_dir,
                               const BackupAndRestoreOptions& options) {
  return Make<training::Backup>(backup_dir, options);
}

Ref<Callback> ReduceLROnPlateau(const ReduceLROnPlateauOptions& options) {
  return Make<PlateauReducer>(options);
}

Ref<Callback> LearningRateScheduler(std::function<double(int64_t, double)> schedule) {
  if (!schedule) throw Error("LearningRateScheduler needs a function.");
  return Make<RateSetter>(std::move(schedule));
}

Ref<Callback> TerminateOnNaN(const TerminateOnNaNOptions& options) {
  return Make<NanGuard>(options);
}

Ref<Callback> LambdaCallback(const LambdaCallbackOptions& hooks) { return Make<Hooks>(hooks); }

}  // namespace callbacks
}  // namespace kerf
