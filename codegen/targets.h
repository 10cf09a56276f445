// The generated kernels as targets, and the loops of the fusions that are made from their offers.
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

inline constexpr std::string_view kKernelPrefix = "llvm ";

// Makes any fusion of elementwise ops, data movement and reductions into loops.
class LoopTarget : public ir::Target {
 public:
  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;
};

// Makes dots, convolutions and pooling of floats into register tiles. It has no kernel for
// conv_input_grad, nor for a dot that is better off as a reduction.
class TileTarget : public ir::Target {
 public:
  enum Scope : uint8_t { kAllThatItCan, kWhereItBeatsALibrary };

  // With `winograd`, it may take a kernel's gradient by that method.
  TileTarget(Machine machine, Scope scope, bool winograd = false)
      : machine_(std::move(machine)), scope_(scope), winograd_(winograd) {}

  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;

  // From now on, an operand is packed as the last of its shape was, whatever would suit it best.
  void KeepPanels() { kept_panels_ = panels_; }

 private:
  Machine machine_;
  Scope scope_;
  bool winograd_;
  std::map<Shape, int64_t> panels_, kept_panels_;  // Their widths.
};

// The machine is that of the offer, or its Serial() if the request was.
LoopKernel Lower(const ir::Instruction& fusion, const Machine& machine);

}  // namespace kerf::codegen
