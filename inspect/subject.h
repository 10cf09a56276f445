// A program's step on one batch, as every view of the compiler's work begins.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/function.h"
#include "ir/machine.h"
#include "kerf/data/data.h"
#include "kerf/tensor/program.h"
#include "runtime/native.h"
#include "tensor/compiled.h"

namespace kerf::inspect {

struct Subject {
  // A training step needs the batch's targets.
  Subject(const Program& program, const Samples& batch, bool train);

  tensor::TracedFunction traced;
  RuntimeOptions options;
  std::vector<Array> inputs;  // Flattened.
};

// The subject's program with a probe round each launch. It runs on copies of the variables that it
// updates, so the model stays as it is.
class ProbedProgram {
 public:
  ProbedProgram(const Subject& subject, runtime::Probe probe);

  const ir::Function& planned() const { return *planned_; }
  const ir::Machine& machine() const { return machine_; }
  void Run();

 private:
  ir::Machine machine_;
  std::shared_ptr<const ir::Function> planned_;
  std::unique_ptr<runtime::Runner> runner_;
  std::vector<Array> results_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
};

}  // namespace kerf::inspect
