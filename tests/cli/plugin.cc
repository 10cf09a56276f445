// For `kerf --plugin`: whatever layer is named "sum" becomes a weighted maximum.
#include "kerf/graph/registry.h"
#include "kerf/tensor/ops.h"

namespace {

class WeightedMax : public kerf::Layer {
  void Build(const kerf::Shape& input) override {
    kernel_ = AddWeight("kernel", {input.back(), 1});
    bias_ = AddWeight("bias", {1});
  }
  kerf::Tensor Call(const kerf::Tensor& x) override {
    return Max(ExpandDims(x, -1) * kernel_, 1) + bias_;
  }

  kerf::Variable kernel_, bias_;
};

[[maybe_unused]] const bool kRegistered = (kerf::RegisterReplacement<WeightedMax>("sum"), true);

}  // namespace
