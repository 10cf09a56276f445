// The targets and the passes for one machine and one set of options. All here throws Error.
#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/machine.h"
#include "codegen/program.h"
#include "codegen/targets.h"
#include "ir/function.h"
#include "kerf/runtime/options.h"
#include "passes/pipeline.h"
#include "runtime/disk_cache.h"
#include "runtime/native.h"
#include "runtime/onednn/target.h"
#include "runtime/tuned_target.h"

namespace kerf::runtime {

class Compiler {
 public:
  // For this machine.
  explicit Compiler(const RuntimeOptions& options);
  // For any machine, and for a library, whose weights are to stay small. See PipelineOptions for
  // the `structure`.
  Compiler(const RuntimeOptions& options, codegen::Machine machine,
           std::optional<codegen::Machine> structure = {})
      : Compiler(options, std::move(machine), std::move(structure), /*widens_weights=*/false) {}

  const codegen::Machine& machine() const { return machine_; }
  const std::vector<passes::Pass>& passes() const { return passes_; }

  // Empty if there is to be no dump.
  const std::string& dump_folder() const { return dump_folder_; }

  // Runs all the passes. Tuning may find that the program is faster without one.
  std::shared_ptr<const ir::Function> Plan(const ir::Function& function) const;

  // From now on, weights of a shape that has been packed are packed in the same way.
  void KeepPanels() { tiles_.KeepPanels(); }

  // Generates the code of a function that this compiler planned, and links it into the process.
  NativeProgram Link(const std::shared_ptr<const ir::Function>& planned,
                     Probe probe = nullptr) const;

 private:
  Compiler(const RuntimeOptions& options, codegen::Machine machine,
           std::optional<codegen::Machine> structure, bool widens_weights);

  std::vector<passes::Pass> PassesFor(const RuntimeOptions& options,
                                      std::optional<codegen::Machine> structure,
                                      bool widens_weights);
  // One kernel as it stands, for timing.
  std::shared_ptr<const Executable> CompileOn(size_t candidate, const ir::Function& kernel);
  std::vector<ir::Target*> Candidates();
  // The passes, less the one without which the program is clearly the faster.
  std::vector<passes::Pass> TunePasses(const ir::Function& function) const;
  Stage MakeStage(const std::shared_ptr<const ir::Function>& planned, codegen::Entry entry) const;

  const codegen::Machine machine_;
  const std::string dump_folder_;
  const DiskCache cache_;
  const bool tunes_, winograd_;
  codegen::TileTarget tiles_, second_tiles_, third_tiles_;  // Only tuning asks the last two.
  codegen::PairTarget pairs_;
  onednn::Target onednn_;
  TunedTarget tuned_;
  codegen::LoopTarget loops_;
  const std::vector<passes::Pass> passes_;
};

// Each size must be a constant, or an expression in symbols that its inputs give or it computes.
void CheckSizesAreKnown(const ir::Function& function);

// The program's, and that of its `prepare` region if it has one.
std::vector<codegen::EntryPoint> EntriesOf(const ir::Function& planned);

// Null if there is nothing to prepare.
const ir::Instruction* PrepareOf(const ir::Function& planned);

}  // namespace kerf::runtime
