// All that a run of Fit needs to go on exactly where it was, kept in one file.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kerf/training/callbacks/callbacks.h"
#include "kerf/training/model.h"
#include "training/divergence.h"
#include "training/feed.h"
#include "training/identity.h"

namespace kerf::training {

struct RunState {
  // What must not differ between a run and its resumption.
  std::string plan;
  Identity identity;

  int64_t epoch = 0;
  int64_t step = 0;  // Within the epoch.
  bool stopped = false;
  Feed::Position position;
  History history;
  std::vector<Variable> variables;
  std::vector<Callback*> callbacks;
};

// Fit looks for it among its callbacks and drives it, since it must see what all the others did.
class Backup final : public Callback {
 public:
  // What `kerf train` asks for beyond BackupAndRestore.
  struct Extras {
    // Restores nothing, and saves only when Fit is interrupted or might be killed.
    bool is_standby;
    Identity starting_point;
    std::function<void()> on_interrupt;  // Rank 0 calls it after the last backup.
  };

  Backup(std::string folder, const callbacks::BackupAndRestoreOptions& options, Extras extras = {});

  static std::string PathIn(const std::string& folder) { return folder + "/backup.npz"; }

  // Returns whether there was a backup. Rank 0 reads it for all.
  bool Restore(RunState& state);
  // Saves if a backup is due.
  void AfterStep(const RunState& state);
  void AfterEpoch(const RunState& state) const;
  void AfterRun() const;
  void AfterInterrupt(const RunState& state) const;

  void Remove() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::string path() const { return PathIn(folder_); }
  void Save(const RunState& state) const;
  void SaveByTheClock(const RunState& state);

  std::string folder_;
  callbacks::BackupAndRestoreOptions options_;
  Extras extras_;
  DivergenceWatch watch_;
  int64_t steps_ = 0;
  Clock::time_point next_save_;
};

}  // namespace kerf::training
