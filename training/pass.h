// Runs one of a model's steps on the batches of some data.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "training/callbacks/callback_list.h"
#include "training/feed.h"
#include "training/identity.h"
#include "training/trainer.h"

namespace kerf::training {

struct PassOptions {
  int64_t batch_size = 32;
  bool shuffle = false;
  ClassWeights class_weight{};
  int64_t epochs = 1;  // How often the caller means to go through the data.
};

class Pass {
 public:
  // Compiles the step and checks the data, as far as that is known, so that bad input is found
  // before any weight changes.
  Pass(Trainer& trainer, Mode mode, const Data& data, const PassOptions& options);

  Feed& feed() { return *feed_; }
  const TensorSpecs& first_batch() const { return first_batch_; }

  // Runs a test or training step on the feed's current batch, and advances.
  void Step();

  // These start from the first batch, unless the data is a generator's, and take at most `steps`.
  Logs Test(std::optional<int64_t> steps, const CallbackList& callbacks,
            const std::function<void()>& after_step = nullptr);
  Arrays Predict(std::optional<int64_t> steps, const CallbackList& callbacks);

  // The variables that the step changes.
  std::vector<Variable> Assigned() const { return trainer_.Outline(mode_, first_batch_).assigned; }
  // Every variable that the step's result depends on, or that it changes.
  std::vector<Variable> State() const;

 private:
  struct Variant {
    Shard shard;
    std::shared_ptr<const tensor::Compiled> program;
  };

  const tensor::Compiled& ProgramFor(const FedBatch& batch);
  void CheckLoaded(const FedBatch& batch) const;
  // With `check_finite`, says in which step and on which sample the current Error arose.
  [[noreturn]] void Locate(const Error& cause) const;
  void Rewind(std::optional<int64_t> steps);
  bool Continues(int64_t step, std::optional<int64_t> steps);

  Trainer& trainer_;
  Mode mode_;
  std::shared_ptr<void> keeps_objective_;
  std::unique_ptr<Feed> feed_;
  TensorSpecs first_batch_;
  int64_t full_batches_;       // About how many of that shape are to come.
  Variant latest_, previous_;  // A full batch's and the last one's, without asking the trainer.
};

// Throws Error on a rank whose identity is not that of rank 0.
void CheckRanksAgree(const Identity& identity);

// Gives every rank the values of rank 0, and then random draws of its own. Throws Error unless the
// ranks agree on the variables' shapes and on `plan`, which describes the work to come.
void Synchronize(const std::vector<Variable>& state, const std::string& plan);

// Runs `work`. If it fails, the other ranks are not waited for when the process ends.
void AsOneOfTheRanks(const std::function<void()>& work);

}  // namespace kerf::training
