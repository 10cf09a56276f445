// The loop of Fit: epochs of steps, with validation, callbacks, backups and progress round them.
#include <fmt/format.h>

#include "data/samples.h"
#include "kerf/tensor/random.h"
#include "tensor/ranks.h"
#include "training/callbacks/backup.h"
#include "training/callbacks/progress.h"
#include "training/pass.h"

namespace kerf {
namespace training {
namespace {

void CheckOptions(const FitOptions& options) {
  const auto require = [](std::string_view name, std::optional<int64_t> value, int64_t least) {
    if (value.value_or(least) >= least) return;
    throw Error(fmt::format("Fit's {} must be at least {}, but is {}.", name, least, *value));
  };
  require("epochs", options.epochs, 0);
  require("initial_epoch", options.initial_epoch, 0);
  require("steps_per_epoch", options.steps_per_epoch, 1);
  require("validation_steps", options.validation_steps, 1);
  require("validation_freq", options.validation_freq, 1);
}

std::optional<Pass> ValidationPass(Trainer& trainer, const Data& data, const FitOptions& options) {
  if (!data) return std::nullopt;
  try {
    return Pass(trainer, Mode::kTest, data,
                {options.validation_batch_size.value_or(options.batch_size)});
  } catch (const Error& cause) {
    throw Error(fmt::format("The validation data is unusable. {}", cause.what()));
  }
}

// The data to train on, and that to validate on. As in Keras, validation_data overrides a split.
std::pair<Data, Data> Divide(const Data& data, const FitOptions& options) {
  if (options.validation_data || options.validation_split == 0)
    return {data, options.validation_data};
  return HoldOut(data, options.validation_split);
}

Backup* FindBackup(const Callbacks& callbacks) {
  Backup* found = nullptr;
  for (const Ref<Callback>& callback : callbacks) {
    if (auto* backup = dynamic_cast<Backup*>(callback.get())) found = backup;
  }
  return found;
}

// The samples, and how they are dealt out.
Identity IdentifyData(const Data& data, const FitOptions& options) {
  Identity identity;
  identity.AddData("training", data);
  identity.AddConfig("use of validation data", bool{options.validation_data});
  identity.AddData("validation", options.validation_data);
  Config::List class_weights;
  for (const auto& [label, weight] : options.class_weight)
    class_weights.emplace_back(Config::List{label, weight});
  identity.AddConfig("option", {{"validation_split", options.validation_split},
                                {"shuffle", options.shuffle},
                                {"class_weight", class_weights},
                                {"steps_per_epoch", options.steps_per_epoch}});
  return identity;
}

class Run {
 public:
  Run(Trainer& trainer, const Data& data, const FitOptions& options)
      : trainer_(trainer),
        options_(options),
        backup_(FindBackup(options.callbacks)),
        data_identity_(backup_ != nullptr || tensor::Ranks::Current() != nullptr
                           ? IdentifyData(data, options)
                           : Identity()),
        parts_(Divide(data, options)),
        training_(trainer, Mode::kTrain, parts_.first,
                  {options.batch_size, options.shuffle, options.class_weight, options.epochs}),
        validation_(ValidationPass(trainer, parts_.second, options)),
        callbacks_(options.callbacks, trainer.model(),
                   {options.epochs,
                    options.steps_per_epoch ? options.steps_per_epoch : training_.feed().steps()}) {
    callbacks_.batch = training_.first_batch();
  }

  History Fit() {
    Begin();
    Logs logs;
    while (state_.epoch < options_.epochs && !state_.stopped) logs = Epoch();
    if (const Ref<Optimizer> optimizer = trainer_.model().optimizer()) optimizer->Finalize();
    callbacks_.Call(&Callback::OnTrainEnd, logs);
    if (backup_ != nullptr) backup_->AfterRun();
    return std::move(state_.history);
  }

 private:
  bool prints() const { return options_.verbose && tensor::IsChief(); }

  void Begin() {
    if (!trainer_.warning.empty()) Say("Warning: " + std::exchange(trainer_.warning, ""));
    trainer_.model().StopTraining(false);
    const std::optional<int64_t> steps = training_.feed().steps();
    state_ = {.plan = steps ? fmt::format("{} batches of {}", *steps, options_.batch_size)
                            : "a generator",
              .epoch = options_.initial_epoch,
              .position = {options_.shuffle ? NextRandomSeed() : 0, options_.initial_epoch},
              .callbacks = callbacks_.all()};
    if (backup_ != nullptr || tensor::Ranks::Current() != nullptr) Describe();

    callbacks_.Call(&Callback::OnTrainBegin);
    if (backup_ != nullptr && backup_->Restore(state_) && prints()) {
      Say(fmt::format("Resuming after {} epochs and {} steps.", state_.epoch, state_.step));
    }
    if (tensor::Ranks* ranks = tensor::Ranks::Current()) {
      const int64_t validation_steps = validation_ ? validation_->feed().steps().value_or(1) : 0;
      Synchronize(state_.variables, fmt::format("{} for {} epochs, {} to validate on", state_.plan,
                                                options_.epochs, validation_steps));
      Array seed = Array::Borrow({}, DType::kInt64, &state_.position.seed);
      ranks->Broadcast(seed);
    }
    training_.feed().Seek(state_.position);
  }

  // For a backup, and for the other ranks.
  void Describe() {
    state_.variables = training_.State();
    state_.identity.AddArchitecture(trainer_.model());
    state_.identity.AddObjective(trainer_.model());
    state_.identity.Add(data_identity_);
    CheckRanksAgree(state_.identity);
    if (validation_) changed_by_validation_ = validation_->Assigned();
    // Callbacks change the rate, so it is compared only between runs that start at the same step.
    if (const Ref<Optimizer> optimizer = trainer_.model().optimizer()) {
      state_.identity.AddConfig(fmt::format("learning rate at step {}", optimizer->steps()),
                                optimizer->learning_rate());
    }
  }

  Logs Epoch() {
    const int64_t epoch = callbacks_.params.epoch = state_.epoch;
    if (state_.step == 0) {
      callbacks_.Call(&Callback::OnEpochBegin, epoch);
      trainer_.objective().Reset();
    }
    ProgressLine progress(epoch, options_.epochs, callbacks_.params.steps, state_.step);
    while (!state_.stopped && HasStep()) {
      Step();
      if (prints() && progress.IsStale()) progress.Redraw(state_.step, trainer_.objective().Read());
    }
    progress.EndSteps(state_.step);
    if (!state_.stopped) callbacks_.params.steps = state_.step;

    Logs logs = trainer_.objective().Read();
    if (validation_ && (epoch + 1) % options_.validation_freq == 0) {
      for (const auto& [key, value] : Validate()) logs["val_" + key] = value;
    }
    if (prints()) progress.Finish(logs);
    callbacks_.Call(&Callback::OnEpochEnd, epoch, logs);
    for (const auto& [key, value] : logs) state_.history[key].push_back(value);
    ++state_.epoch;
    state_.step = 0;
    TakeStock();
    if (backup_ != nullptr) backup_->AfterEpoch(state_);
    return logs;
  }

  // An interrupt does not wait for its end. It is undone, and a resumed run validates again.
  Logs Validate() {
    std::vector<Array> before;
    for (const Variable& variable : changed_by_validation_) before.push_back(variable.value());
    return validation_->Test(options_.validation_steps, callbacks_, [&] {
      if (AgreedHalt() != Halt::kInterrupt) return;
      for (size_t i = 0; i < before.size(); ++i) changed_by_validation_[i].Assign(before[i]);
      Interrupt();
    });
  }

  // Moves on to the next pass where need be.
  bool HasStep() {
    Feed& feed = training_.feed();
    if (state_.step >= options_.steps_per_epoch.value_or(INT64_MAX)) return false;
    if (feed.Peek() != nullptr) return true;
    feed.Advance();
    if (state_.step > 0 && !options_.steps_per_epoch) return false;
    if (feed.Peek() != nullptr) return true;
    throw Error(
        fmt::format("The generator gave no batch in epoch {}. It must begin again after each end.",
                    state_.epoch + 1));
  }

  void Step() {
    callbacks_.Call(&Callback::OnTrainBatchBegin, state_.step);
    training_.Step();
    callbacks_.Call(&Callback::OnTrainBatchEnd, state_.step);
    ++state_.step;
    TakeStock();
    if (backup_ != nullptr) backup_->AfterStep(state_);
  }

  // Brings the state up to date, and obeys a halt that any rank has been asked for.
  void TakeStock() {
    state_.position = training_.feed().position();
    const Halt halt = AgreedHalt();
    if (halt == Halt::kInterrupt) Interrupt();
    state_.stopped = halt == Halt::kStop;
  }

  Halt AgreedHalt() const {
    const Halt own = trainer_.halt;
    tensor::Ranks* const ranks = tensor::Ranks::Current();
    return ranks == nullptr ? own : static_cast<Halt>(ranks->Max(static_cast<int>(own)));
  }

  [[noreturn]] void Interrupt() {
    trainer_.halt = Halt::kNo;
    if (backup_ != nullptr) backup_->AfterInterrupt(state_);
    ProgressLine::Erase();
    throw Interrupted(
        fmt::format("Interrupted after {} epochs and {} steps.", state_.epoch, state_.step));
  }

  Trainer& trainer_;
  const FitOptions& options_;
  Backup* const backup_;
  const Identity data_identity_;  // It reads a dataset, and so comes before anything prefetches.
  const std::pair<Data, Data> parts_;
  Pass training_;
  std::optional<Pass> validation_;
  CallbackList callbacks_;
  RunState state_;
  std::vector<Variable> changed_by_validation_;
};

}  // namespace
}  // namespace training

History Model::Fit(const Data& data, const FitOptions& options) {
  History history;
  training::AsOneOfTheRanks([&] {
    trainer_->objective();
    training::CheckOptions(options);
    const Data weighted = WithSampleWeights(data, options.sample_weight);
    history = training::Run(*trainer_, weighted, options).Fit();
  });
  return history;
}

}  // namespace kerf
