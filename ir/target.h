// How passes learn what a source of kernels can do, without knowing the source.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// What would run as one kernel: an op and its epilogue, or a group of fused loops.
struct KernelRequest {
  const Function& body;
  // For each parameter, whether it is known ahead of the call, so that packing it costs nothing.
  std::vector<bool> prepared;
};

struct KernelOffer {
  std::string kernel;  // "<target> <implementation>"
  // The layouts in which it wants each operand and gives each result. Empty if all are row-major.
  std::vector<Layout> operand_layouts, result_layouts;
  Dims in_place;  // The operands that a result of the same size may overwrite.
  int64_t scratch_bytes = 0;
};

class Target {
 public:
  virtual ~Target() = default;

  // Nothing if the target has no good kernel for the whole body.
  virtual std::optional<KernelOffer> Offer(const KernelRequest& request) = 0;
};

}  // namespace kerf::ir
