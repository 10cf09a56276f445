// Holds a program, after each pass and once compiled, to what the interpreter computes in f64.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/machine.h"
#include "kerf/runtime/options.h"
#include "runtime/executable.h"
#include "tests/runtime/free_program.h"

namespace kerf::runtime {

struct Setting {
  Backend backend;
  int threads;
  // As KERF_MAX_ISA takes it; or "avx512", for its tiles and masks in this machine's instructions.
  std::string isa;
  int64_t cache_bytes;
  std::vector<std::string> disabled_passes;
  // By its cost model oneDNN then wins wherever it can, within tasks too.
  bool favours_onednn = false;
  bool favours_pairs = false;  // The same for Winograd's inner product.
  // Without that the interpreter runs what the passes leave, which is far quicker to check.
  bool generates_code = true;
};

void FavourPairs(ir::Machine& machine);

// Successive seeds go through every combination.
Setting SettingFor(uint32_t seed);
std::string ToString(const Setting& setting);

struct Expected {
  Array values;
  double error;  // The most that an element may differ by.
};

struct ExpectedOutcome {
  std::vector<Expected> results, parameters;
};

// Each check returns a sentence on the first mismatch or exception, and otherwise nothing.
class Oracle {
 public:
  explicit Oracle(const RandomProgram& program);

  // The results, the updates, and that nothing else is written. `planned` gets the final IR.
  std::string CheckCompiled(const Setting& setting, std::string* planned = nullptr) const;
  // That too, and the gradient against finite differences, the IR after each pass, and the program
  // with its batch cut into slices.
  std::string CheckAll(const Setting& setting) const;

  // The same for a program that has been compiled already.
  std::string CheckRun(const ir::Function& function, const Executable& executable) const;
  // And for one that has been through the passes, in the interpreter.
  std::string CheckInterpreted(const ir::Function& planned) const;

  // Whether a change in the arguments' last digits leaves the answers within the tolerance. If not,
  // no order of rounding is more right than another.
  bool IsWellConditioned() const;

 private:
  std::string CheckCompiled(const ir::Function& function, const Setting& setting,
                            std::string* planned) const;
  std::string CheckSliced(const Setting& setting) const;
  std::string CheckGradients() const;
  std::string CheckEachPass(const Setting& setting) const;

  const RandomProgram& program_;
  std::vector<Array> widened_;
  ExpectedOutcome want_;
};

// Compiles it once, and checks each instance that is well-conditioned. `has_run` is false if an op
// needs the number of the size.
std::string CheckAtEachSize(const FreeProgram& program, const Setting& setting,
                            bool* has_run = nullptr);

}  // namespace kerf::runtime
