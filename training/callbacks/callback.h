// The hooks through which code takes part in Fit, Evaluate and Predict.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/module.h"

namespace kerf {

class Model;

// The loss and the metrics under Keras's names: "loss", "accuracy", "val_loss" and so on.
using Logs = std::map<std::string, double>;

// Epochs and batches count from zero. In a distributed run, callbacks run on every rank.
//
//   class StopWhenGood : public Callback {
//     void OnEpochEnd(int64_t, Logs& logs) override {
//       if (logs.at("accuracy") > 0.99) model().StopTraining();
//     }
//   };
class KERF_API Callback : public Module {
 public:
  virtual void OnTrainBegin() {}
  virtual void OnTrainEnd(const Logs& /*logs*/) {}
  virtual void OnEpochBegin(std::int64_t /*epoch*/) {}
  // What it adds to the logs reaches later callbacks and the history.
  virtual void OnEpochEnd(std::int64_t /*epoch*/, Logs& /*logs*/) {}
  // The running logs take work to read, so these ask for them: model().GetMetricsResult().
  virtual void OnTrainBatchBegin(std::int64_t /*batch*/) {}
  virtual void OnTrainBatchEnd(std::int64_t /*batch*/) {}

  // For validation too.
  virtual void OnTestBegin() {}
  virtual void OnTestEnd(const Logs& /*logs*/) {}
  virtual void OnTestBatchBegin(std::int64_t /*batch*/) {}
  virtual void OnTestBatchEnd(std::int64_t /*batch*/) {}

  virtual void OnPredictBegin() {}
  virtual void OnPredictEnd() {}
  virtual void OnPredictBatchBegin(std::int64_t /*batch*/) {}
  virtual void OnPredictBatchEnd(std::int64_t /*batch*/) {}

  // What BackupAndRestore keeps of the callback. It is restored after OnTrainBegin, and an epoch
  // that is resumed in its middle has no second OnEpochBegin.
  virtual std::vector<Array> GetState() const { return {}; }
  virtual void SetState(const std::vector<Array>& /*state*/) {}

  struct Params {
    std::int64_t epochs = 1;
    std::optional<std::int64_t> steps{};  // In an epoch, if that is known.
    std::int64_t epoch = 0;               // The current one.
  };

 protected:
  // These throw Error outside a hook.
  Model& model() const;
  const Params& params() const;
};

using Callbacks = std::vector<Ref<Callback>>;

}  // namespace kerf
