// Keeps `kerf train` from saving a model that has diverged, and from ending with nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kerf/training/model.h"
#include "training/divergence.h"

namespace kerf::cli {

// It comes first among the callbacks, so that no other sees an epoch that it refuses.
class Safeguard final : public Callback {
 public:
  struct Options {
    std::string monitor;  // Empty unless a flag chooses the best epoch.
    bool validates;
    bool restores_best;  // Then the run may diverge, once it has had a good epoch.
  };

  Safeguard(Model& model, Options options) : model_(model), o_(std::move(options)) {}

  // Throws Error if a weight has diverged.
  void Save(const std::string& path) const;
  // For a run that ends early. Saves the latest weights that had not diverged, and returns whether
  // training had given any.
  bool SaveWhatWasLearnt(const std::string& path) const;

 private:
  std::string class_name() const override { return "Safeguard"; }
  void OnTrainBegin() override;
  void OnTrainBatchEnd(int64_t /*batch*/) override { has_good_steps_ = true; }
  void OnEpochEnd(int64_t epoch, Logs& logs) override;
  std::vector<Array> GetState() const override;
  void SetState(const std::vector<Array>& state) override;

  // The start of a sentence, if the model has diverged.
  std::optional<std::string> FindFault(const Logs& logs = {}) const;

  Model& model_;
  Options o_;
  training::DivergenceWatch weights_, optimizer_;
  bool has_good_steps_ = false, has_best_ = false;
  std::vector<Array> good_weights_;  // After the latest epoch that had no fault.
};

}  // namespace kerf::cli
