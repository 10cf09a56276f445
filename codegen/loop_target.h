// The target that makes any fusion of elementwise ops, data movement and reductions into loops.
#pragma once

#include <optional>
#include <string_view>

#include "ir/target.h"

namespace kerf::codegen {

inline constexpr std::string_view kLoopKernel = "llvm loops";

class LoopTarget : public ir::Target {
 public:
  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;
};

}  // namespace kerf::codegen
