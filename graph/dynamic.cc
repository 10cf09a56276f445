// A dynamic layer is a host call under a custom gradient.
#include "kerf/graph/dynamic.h"

#include <fmt/format.h>

#include "graph/layer_state.h"
#include "kerf/tensor/gradient.h"
#include "tensor/host_call.h"

namespace kerf {

std::vector<Array> DynamicBody::Backward(const Arrays& /*inputs*/,
                                         const std::vector<Array>& /*weights*/,
                                         const Arrays& /*output_gradients*/) {
  throw Error("It has no gradient. Override Backward, or put StopGradient after the layer.");
}

Tensors DynamicBody::TraceAs(Layer& layer, const Tensors& inputs) {
  const TensorSpecs input_specs =
      inputs.Map([](const Tensor& x) { return TensorSpec{x.shape(), x.dtype()}; });
  const TensorSpecs output_specs = ComputeOutputSpec(input_specs);
  std::vector<Tensor> operands = inputs.Flatten();
  const ptrdiff_t input_count = std::ssize(operands);
  for (const Variable& weight : layer.weights()) operands.push_back(weight.Read());
  const ptrdiff_t operand_count = std::ssize(operands);

  // The layer owns programs that call these, so they may not own the layer.
  const auto guarded = [alive = graph::LayerState::Of(layer).lifetime(),
                        title = graph::Title(layer)](const auto& body) {
    return [=](std::span<const Array> arrays) -> std::vector<Array> {
      try {
        if (alive.expired()) throw Error("It has been destroyed.");
        return body(arrays);
      } catch (const std::exception& error) {
        throw Error(fmt::format("{} failed. {}", title, error.what()));
      }
    };
  };
  const auto part = [](std::span<const Array> arrays, ptrdiff_t begin, ptrdiff_t end) {
    return std::vector<Array>(arrays.begin() + begin, arrays.begin() + end);
  };
  const auto forward = guarded([=, this](std::span<const Array> arrays) {
    return Forward(input_specs.Unflatten(part(arrays, 0, input_count)),
                   part(arrays, input_count, operand_count))
        .Flatten();
  });
  const auto backward = guarded([=, this](std::span<const Array> arrays) {
    return Backward(input_specs.Unflatten(part(arrays, 0, input_count)),
                    part(arrays, input_count, operand_count),
                    output_specs.Unflatten(part(arrays, operand_count, std::ssize(arrays))));
  });

  const Tensors outputs =
      output_specs.Unflatten(tensor::HostCall(layer.name(), forward, operands, output_specs));
  return CustomGradients(outputs, operands, [&](const Tensors& dys) {
    std::vector<Tensor> given = operands;
    dys.ForEach([&](const Tensor& dy) { given.push_back(dy); });
    return tensor::HostCall(layer.name() + "_backward", backward, given, tensor::SpecsOf(operands));
  });
}

}  // namespace kerf
