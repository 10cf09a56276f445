// An Executable of machine code. It links without the compiler.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "codegen/abi.h"
#include "runtime/executable.h"
#include "runtime/external.h"

namespace kerf::runtime {

struct Stage {
  codegen::Entry entry = nullptr;
  ir::Dim arena_bytes;
  std::vector<ExternalKernel> externals;
};

// The stage that folds and packs weights. Its entry is null if there is nothing to prepare.
struct Preparation {
  Stage stage;
  std::vector<size_t> variables;  // Its parameters, as positions among the program's variables.
  std::vector<ir::Type> results;
  // Equal for programs that prepare the same results from the same variables, and so share them.
  std::string transform;
};

// See Context::probe. If it throws, the run goes on unprobed, and fails at its end.
using Probe = std::function<void(int64_t launch, bool is_after, void* const* arguments)>;

struct NativeProgram {
  Stage run;
  Preparation prepare;
  std::vector<bool> is_variable;    // For each parameter.
  std::vector<bool> only_prepared;  // For each variable.
  Probe probe;
  // Variables are then copied before each run, and put back if it does.
  bool probe_may_fail = false;
  std::shared_ptr<const void> code;  // Keeps the entries alive.
};

std::shared_ptr<const Executable> NativeExecutable(Signature signature, NativeProgram program);

}  // namespace kerf::runtime
