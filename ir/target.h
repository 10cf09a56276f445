// How passes learn what a source of kernels can do, without knowing the source.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// What would run as one kernel: an anchor with its prologue and epilogue, or fused loops.
struct KernelRequest {
  const Function& body;
  // For each parameter, whether it is known ahead of the call, so that packing it costs nothing.
  std::vector<bool> prepared;
  // Whether it runs within a task, and so on one thread and beside copies of itself.
  bool serial = false;
  // Another target has offered so much. One that cannot beat it may save itself the planning.
  double cycles_to_beat = std::numeric_limits<double>::infinity();
  std::vector<std::string>* objections = nullptr;

  // What a target returns if it has no offer. The reason begins with the target's name.
  std::nullopt_t Decline(std::string_view reason) const {
    if (objections != nullptr) objections->emplace_back(reason);
    return std::nullopt;
  }
};

struct KernelOffer {
  // A LoopsPlan for an anchor proposes to spell it out, and to leave it to fuse-loops.
  KernelPlan plan;
  double cycles = 0;  // From its start to its end, by the cost model. Reorders are not counted.
  // The layouts in which it wants each operand and gives each result. Empty if all are row-major.
  std::vector<Layout> operand_layouts, result_layouts;
  Dims in_place;  // The operands that a result of the same size may overwrite.
  int64_t scratch_bytes = 0;
};

class Target {
 public:
  virtual ~Target() = default;

  // Nothing if the target has no kernel for the whole body.
  virtual std::optional<KernelOffer> Offer(const KernelRequest& request) = 0;
};

}  // namespace kerf::ir
