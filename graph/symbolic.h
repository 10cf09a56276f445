// A tensor of the layer graph: which node made it, and as what.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "kerf/graph/node.h"
#include "tensor/tensor_impl.h"

namespace kerf::graph {

class Symbolic final : public tensor::Placeholder {
 public:
  // An effect is a loss, a metric or an update that the node's layer added.
  enum Role : uint8_t { kOutput, kMask, kEffect };

  static Tensor Make(const TensorSpec& spec, std::shared_ptr<const Node> node, Role role, int index,
                     std::optional<Shape> mask = {});
  // Null for any other tensor, and for none.
  static const Symbolic* Of(const Tensor& x) {
    return dynamic_cast<const Symbolic*>(tensor::PlaceholderOf(x));
  }

  // An op becomes a layer, and is called as any other is.
  Tensors Record(const tensor::OpCall& call) const override;
  Tensor Mask() const override;
  bool Is(const Placeholder& other) const override;
  std::string Describe() const override;

  std::shared_ptr<const Node> node;
  Role role = kOutput;
  int index = 0;
  std::optional<Shape> mask;
};

}  // namespace kerf::graph
