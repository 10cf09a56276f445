// oneDNN as a source of kernels: convolution, matmul and pooling, and the reorders that they need.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "ir/machine.h"
#include "ir/target.h"
#include "runtime/external.h"

namespace kerf::runtime::onednn {

std::string Version();

class Target : public ir::Target {
 public:
  explicit Target(ir::Machine machine);
  ~Target() override;

  std::optional<ir::KernelOffer> Offer(const ir::KernelRequest& request) override;

  // For a fusion made from one of this object's offers.
  ExternalKernel Instantiate(const ir::Instruction& fusion) const;

 private:
  class Layouts;

  const ir::Machine machine_;
  std::unique_ptr<Layouts> layouts_;
};

}  // namespace kerf::runtime::onednn
