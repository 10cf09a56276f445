#include "graph/symbolic.h"

#include <fmt/format.h>

#include <utility>

#include "graph/operation.h"
#include "tensor/recorded.h"

namespace kerf::graph {
namespace {

struct AsKerasWritesIt {
  Config operator()(std::monostate /*none*/) const { return {}; }
  Config operator()(DType dtype) const { return DTypeName(dtype); }
  Config operator()(const Ints& axes) const { return AxesToConfig(axes); }
  Config operator()(const std::vector<Index>& key) const { return IndicesToConfig(key); }
  Config operator()(const PadWidths& widths) const {
    Config::List pairs;
    for (const auto& [before, after] : widths) pairs.emplace_back(Shape{before, after});
    return pairs;
  }
  Config operator()(const auto& plain) const { return plain; }
};

}  // namespace

Tensor Symbolic::Make(const TensorSpec& spec, std::shared_ptr<const Node> node, Role role,
                      int index, std::optional<Shape> mask) {
  const auto symbolic = std::make_shared<Symbolic>();
  symbolic->node = std::move(node);
  symbolic->role = role;
  symbolic->index = index;
  symbolic->mask = std::move(mask);
  return tensor::MakeTensor({spec, symbolic});
}

Tensors Symbolic::Record(const tensor::OpCall& call) const {
  Config settings;
  for (const auto& [name, setting] : call.settings)
    settings.Set(name, std::visit(AsKerasWritesIt(), setting));
  return Operation::Record(call.name, call.operands, std::move(settings));
}

Tensor Symbolic::Mask() const {
  return mask ? Make({*mask, DType::kBool}, node, kMask, index) : Tensor();
}

bool Symbolic::Is(const Placeholder& other) const {
  const auto* symbolic = dynamic_cast<const Symbolic*>(&other);
  return symbolic != nullptr && node == symbolic->node && role == symbolic->role &&
         index == symbolic->index;
}

std::string Symbolic::Describe() const {
  return fmt::format("the symbolic output of \"{}\"", node->outbound_layer()->name());
}

}  // namespace kerf::graph
