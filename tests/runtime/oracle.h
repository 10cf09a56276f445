// Holds a compiled program to what the interpreter computes in f64.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/interpreter.h"
#include "kerf/runtime/options.h"
#include "tests/runtime/random_program.h"

namespace kerf::runtime {

struct Setting {
  Backend backend;
  int threads;
  // As KERF_MAX_ISA takes it; or "avx512", for its tiles and masks in this machine's instructions.
  std::string isa;
  int64_t cache_bytes;
  std::vector<std::string> disabled_passes;
};

class Oracle {
 public:
  explicit Oracle(const RandomProgram& program);

  // Checks the results, the updates, and that nothing else is written. Returns the planned program.
  std::string ExpectMatch(const Setting& setting) const;

 private:
  const RandomProgram& program_;
  std::vector<Array> widened_;
  ir::Outcome want_;
};

}  // namespace kerf::runtime
