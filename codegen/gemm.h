// Generated matrix products, specialised to their shape: a tile of the result stays in registers
// while it is summed, and goes through the epilogue before it is stored.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "ir/target.h"

namespace kerf::codegen {

inline constexpr std::string_view kGemmKernel = "llvm gemm";
inline constexpr std::string_view kPackKernel = "llvm pack";

// Takes the dots at which it beats a library: those with few rows, or little work in all.
class GemmTarget : public ir::Target {
 public:
  explicit GemmTarget(Machine machine) : machine_(std::move(machine)) {}

  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;

 private:
  Machine machine_;
};

// For the bodies of the fusions made from its offers.
LoopKernel LowerGemm(const ir::Function& body, const Machine& machine);
LoopKernel LowerPack(const ir::Function& body);

}  // namespace kerf::codegen
