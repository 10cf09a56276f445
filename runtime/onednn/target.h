// oneDNN as a source of kernels: convolution, matmul and pooling, and the reorders that they need.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "ir/target.h"
#include "runtime/external.h"

namespace kerf::runtime::onednn {

// oneDNN fits a primitive to the number of threads, so keep one OpenMpThreads alive from the first
// offer to the last instantiation, and one of the same count around each call.
class Target : public ir::Target {
 public:
  static constexpr std::string_view kPrefix = "onednn ";

  Target();
  ~Target() override;

  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;

  // For a fusion made from one of this object's offers.
  ExternalKernel Instantiate(const ir::Instruction& fusion);

 private:
  class Layouts;
  std::unique_ptr<Layouts> layouts_;
};

}  // namespace kerf::runtime::onednn
