// oneDNN as a source of kernels: convolution, matmul and pooling, and the reorders that they need.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "ir/target.h"
#include "runtime/external.h"

namespace kerf::runtime::onednn {

std::string Version();

class Target : public ir::Target {
 public:
  static constexpr std::string_view kPrefix = "onednn ";

  explicit Target(int threads);
  ~Target() override;

  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;

  // oneDNN's forms of these clamp a NaN to a number.
  bool LeavesToALoop(ir::Op op) const override {
    using enum ir::Op;
    return op == kRelu6 || op == kMax || op == kMin || op == kTanh || op == kSigmoid;
  }

  // For a fusion made from one of this object's offers.
  ExternalKernel Instantiate(const ir::Instruction& fusion);

 private:
  class Layouts;

  // oneDNN fits a primitive to its threads, so it is described, made and run with the same count.
  int ThreadsFor(const ir::Instruction& anchor) const;

  int threads_;
  std::unique_ptr<Layouts> layouts_;
};

}  // namespace kerf::runtime::onednn
