// Where a model's time goes, kernel by kernel and layer by layer.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/data/data.h"
#include "kerf/tensor/program.h"

namespace kerf::inspect {

struct ProfileOptions {
  bool train = false;  // A training step, for which the batch needs its targets.
  double seconds = 1;
};

// Times are medians over the calls, and all figures are for one call.
struct KERF_API Profile {
  struct Cost {
    double milliseconds = 0;
    std::int64_t flops = 0;  // Of dots and convolutions, by their plain formulas.
    std::int64_t bytes = 0;  // Of operands and results.
    // The least time that its arithmetic, and moving its bytes, would take on this machine.
    double arithmetic_milliseconds = 0, memory_milliseconds = 0;

    bool is_memory_bound() const { return memory_milliseconds > arithmetic_milliseconds; }
    // From 0 to 1: how near it comes to the limit that bounds it.
    double share_of_limit() const;
  };
  struct Kernel {
    std::string layer;  // Its name scope.
    std::string ops, implementation, result;
    int depth = 0;      // How many loops it is in. A loop's own time leaves out its kernels'.
    std::string phase;  // "forward", "backward" or "update".
    Cost cost;
  };
  struct Layer {
    std::string name;
    Cost cost;
    double forward_milliseconds = 0, backward_milliseconds = 0, update_milliseconds = 0;
  };

  std::vector<Kernel> kernels;        // In the order in which they run.
  std::vector<Layer> layers;          // The slowest first.
  double milliseconds = 0;            // The sum of the kernels'.
  double peak_gflops_per_second = 0;  // Of this machine in float32, on the program's threads.
  std::vector<std::string> advice;    // What to try, in sentences.

  std::string ToTable() const;
  std::string ToJson() const;
  // A call made of the median times, in the Trace Event format that Perfetto opens.
  std::string ToTrace() const;
};

// The program's variables are left as they are.
KERF_API Profile MeasureProfile(const Program& program, const Samples& batch,
                                const ProfileOptions& options = {});

}  // namespace kerf::inspect
