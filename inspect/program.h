// A program as text: its IR, its machine code, and the compiler's reasons.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/data/data.h"
#include "kerf/tensor/program.h"

// The texts are for people. They, and the names of passes, may change between releases.
namespace kerf::inspect {

struct TextOptions {
  enum Form : std::uint8_t {
    kIr,
    kDiff,     // What `pass` changed.
    kRemarks,  // Why the passes up to `pass` decided as they did.
    kLlvm,
    kAssembly,
  };

  bool train = false;  // A training step, for which the batch needs its targets.
  Form form = kIr;
  // Stops after this one. "trace" comes before them all, and the default is the last.
  std::string pass{};
  bool before = false;  // Stops before it instead.
  std::string only{};   // Keeps to one layer: its name, or the end of its name scope.
  // Spells out large constants and the variables' values, so that the IR can be run by itself.
  bool constants = false;
  // The program for all the sizes that the inputs leave open. Comments name the layers that need a
  // number instead, as the remarks do in any case.
  bool free_sizes = false;
};

// For a batch of this one's shapes, with the program's runtime options.
KERF_API std::string ProgramText(const Program& program, const Samples& batch,
                                 const TextOptions& options = {});

struct PassInfo {
  std::string name;
  bool is_required;
};
KERF_API std::vector<PassInfo> ListPasses();

// Reads IR, and prints it after the named passes. An Error gives the line and column of a mistake.
KERF_API std::string RunPasses(const std::string& text, const std::vector<std::string>& passes,
                               const RuntimeOptions& options = {});

}  // namespace kerf::inspect
