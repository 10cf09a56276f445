// All that a run of Fit needs to go on exactly where it was, kept in one file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/training/callbacks.h"
#include "kerf/training/model.h"
#include "training/feed.h"

namespace kerf::training {

struct RunState {
  // What must not differ between a run and its resumption.
  std::string plan;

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
  // A standby one restores nothing, and saves only when Fit is interrupted.
  Backup(std::string folder, const callbacks::BackupAndRestoreOptions& options,
         bool is_standby = false);

  // Returns whether there was a backup. Rank 0 reads it for all.
  bool Restore(RunState& state) const;
  // Saves if a backup is due.
  void AfterStep(const RunState& state);
  void AfterEpoch(const RunState& state) const;
  void AfterRun() const;

  void Save(const RunState& state) const;
  void Remove() const;

 private:
  std::string path() const { return folder_ + "/backup.npz"; }

  std::string folder_;
  callbacks::BackupAndRestoreOptions options_;
  bool is_standby_;
  int64_t steps_ = 0;
};

}  // namespace kerf::training
