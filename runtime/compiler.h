// The targets and the passes for one machine and one set of options. All here throws Error.
#pragma once

#include <memory>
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
  // For any machine, and for a library, whose weights are to stay small.
  Compiler(const RuntimeOptions& options, codegen::Machine machine)
      : Compiler(options, std::move(machine), /*widens_weights=*/false) {}

  const codegen::Machine& machine() const { return machine_; }
  const std::vector<passes::Pass>& passes() const { return passes_; }

  // Empty if there is to be no dump.
  const std::string& dump_folder() const { return dump_folder_; }

  // Runs all the passes.
  std::shared_ptr<const ir::Function> Plan(const ir::Function& function) const;

  // From now on, weights of a shape that has been packed are packed in the same way.
  void KeepPanels() { tiles_.KeepPanels(); }

  // Generates the code of a function that this compiler planned, and links it into the process.
  NativeProgram Link(const std::shared_ptr<const ir::Function>& planned, Probe probe = nullptr);

 private:
  Compiler(const RuntimeOptions& options, codegen::Machine machine, bool widens_weights);

  std::vector<passes::Pass> PassesFor(const RuntimeOptions& options, bool widens_weights);
  // One kernel as it stands, for timing.
  std::shared_ptr<const Executable> CompileOn(bool onednn, const ir::Function& kernel);
  Stage MakeStage(const std::shared_ptr<const ir::Function>& planned, codegen::Entry entry);

  const codegen::Machine machine_;
  const std::string dump_folder_;
  const DiskCache cache_;
  codegen::TileTarget tiles_;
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
