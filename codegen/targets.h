// The generated kernels as targets: what each can compute, and by what plan.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "codegen/loop_nest.h"
#include "codegen/machine.h"
#include "ir/target.h"

namespace kerf::codegen {

// Makes any fusion of elementwise ops, data movement and reductions into loops, and calls routines.
class LoopTarget : public ir::Target {
 public:
  explicit LoopTarget(Machine machine) : machine_(std::move(machine)) {}

  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;

 private:
  Machine machine_;
};

// Makes dots, convolutions and pooling into register tiles. It has no kernel for a conv_input_grad
// that is not depthwise, which lower-convolutions turns into plain convolutions.
class TileTarget : public ir::Target {
 public:
  // With `winograd`, it may take a kernel's gradient by that method. For tuning, it passes over
  // so many of the tiles that it would choose.
  TileTarget(Machine machine, bool winograd, int64_t passed_over = 0)
      : machine_(std::move(machine)), winograd_(winograd), passed_over_(passed_over) {}

  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;

  // From now on, an operand is packed as the last of its shape was, whatever would suit it best.
  void KeepPanels() { kept_panels_ = panels_; }

 private:
  Machine machine_;
  bool winograd_;
  int64_t passed_over_;
  std::map<Shape, int64_t> panels_, kept_panels_;  // Their widths.
};

// Takes large dots and convolutions by Winograd's inner product, on a machine that gains by it.
class PairTarget : public ir::Target {
 public:
  explicit PairTarget(Machine machine) : machine_(std::move(machine)) {}

  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;

 private:
  Machine machine_;
};

}  // namespace kerf::codegen
