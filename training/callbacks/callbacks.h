// Keras's callbacks. Fit itself returns what Keras's History would hold.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "kerf/base/api.h"
#include "kerf/training/callbacks/callback.h"

// `monitor` is a key of the logs. `mode` says which way it improves: "min", "max", or "auto" for
// the way of the loss or of Keras's metric. `verbose` reports on the standard error.
namespace kerf::callbacks {

struct EarlyStoppingOptions {
  std::string monitor = "val_loss";
  double min_delta = 0;
  std::int64_t patience = 0;
  bool verbose = false;
  std::string mode = "auto";
  std::optional<double> baseline{};
  bool restore_best_weights = false;
  std::int64_t start_from_epoch = 0;
};
KERF_API Ref<Callback> EarlyStopping(const EarlyStoppingOptions& options = {});

struct ModelCheckpointOptions {
  std::string monitor = "val_loss";
  bool verbose = false;
  bool save_best_only = false;
  bool save_weights_only = false;
  std::string mode = "auto";
  std::optional<std::int64_t> save_freq{};  // In steps. By default, each epoch.
  std::optional<double> initial_value_threshold{};
};
// The name ends in ".keras", or for weights alone in ".weights.h5". It may hold the epoch, the
// batch and any of the logs: "model-{epoch:02d}-{val_loss:.3f}.keras".
KERF_API Ref<Callback> ModelCheckpoint(const std::string& filepath,
                                       const ModelCheckpointOptions& options = {});

struct BackupAndRestoreOptions {
  std::optional<std::int64_t> save_freq{};  // In steps. By default, each epoch.
  bool delete_checkpoint = true;            // Once Fit has finished.
};
// Lets the same call of Fit go on after a crash, and end with the same weights as an unbroken one.
KERF_API Ref<Callback> BackupAndRestore(const std::string& backup_dir,
                                        const BackupAndRestoreOptions& options = {});

struct ReduceLROnPlateauOptions {
  std::string monitor = "val_loss";
  double factor = 0.1;
  std::int64_t patience = 10;
  bool verbose = false;
  std::string mode = "auto";
  double min_delta = 1e-4;
  std::int64_t cooldown = 0;
  double min_lr = 0;
};
// This and the next add "learning_rate" to the logs.
KERF_API Ref<Callback> ReduceLROnPlateau(const ReduceLROnPlateauOptions& options = {});
// Sets the rate at the start of each epoch, given the rate until then.
KERF_API Ref<Callback> LearningRateScheduler(
    std::function<double(std::int64_t epoch, double rate)> schedule);

struct TerminateOnNaNOptions {
  bool raise_error = false;
};
KERF_API Ref<Callback> TerminateOnNaN(const TerminateOnNaNOptions& options = {});

struct CSVLoggerOptions {
  char separator = ',';
  bool append = false;
};
KERF_API Ref<Callback> CSVLogger(const std::string& filename, const CSVLoggerOptions& options = {});

struct TensorBoardOptions {
  bool write_graph = true;
  std::optional<std::int64_t> update_freq{};  // Also writes the logs after every so many steps.
};
// Writes to the subfolders "train" and "validation".
KERF_API Ref<Callback> TensorBoard(const std::string& log_dir = "logs",
                                   const TensorBoardOptions& options = {});

struct LambdaCallbackOptions {
  std::function<void(std::int64_t epoch)> on_epoch_begin{};
  std::function<void(std::int64_t epoch, Logs& logs)> on_epoch_end{};
  std::function<void()> on_train_begin{};
  std::function<void(const Logs& logs)> on_train_end{};
  std::function<void(std::int64_t batch)> on_train_batch_begin{}, on_train_batch_end{};
};
KERF_API Ref<Callback> LambdaCallback(const LambdaCallbackOptions& hooks);

}  // namespace kerf::callbacks
