// Gradients, and dynamic layers, which are a host call under a custom gradient.
#include "kerf/graph/gradient.h"

#include <fmt/format.h>

#include "graph/host_call.h"
#include "graph/layer_state.h"
#include "graph/program.h"
#include "graph/trace.h"
#include "ir/builder.h"
#include "kerf/graph/dynamic.h"
#include "kerf/graph/ops.h"

namespace kerf {
namespace {

using graph::HostCall;
using graph::Trace;

std::vector<ir::Value> ValuesOf(const std::vector<Tensor>& tensors) {
  std::vector<ir::Value> values;
  values.reserve(tensors.size());
  for (const Tensor& tensor : tensors) values.push_back(graph::ValueOf(tensor));
  return values;
}

std::vector<Tensor> WrapAll(const std::vector<ir::Value>& values) {
  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (const ir::Value value : values) tensors.push_back(graph::Wrap(value));
  return tensors;
}

}  // namespace

std::vector<Tensor> graph::HostCall(std::string name, HostFunction host,
                                    const std::vector<Tensor>& operands,
                                    const TensorSpecs& results) {
  std::vector<ir::Type> types;
  results.ForEach([&](const TensorSpec& spec) { types.push_back({spec.dtype, spec.shape}); });
  return WrapAll(ir::HostCall(Trace::Current()->function(), std::move(name), std::move(host),
                              ValuesOf(operands), types));
}

std::vector<Tensor> Grad(const Tensor& y, const std::vector<Tensor>& xs) {
  Trace::For("Grad");
  if (y.rank() != 0 || !IsFloat(y.dtype())) {
    throw Error(
        fmt::format("Grad needs a float scalar, but got {} of shape {}. Take its Sum or Mean.",
                    DTypeName(y.dtype()), ShapeToString(y.shape())));
  }
  for (const Tensor& x : xs) {
    if (graph::As<graph::Constant>(x) != nullptr) {
      throw Error("Grad cannot vary a constant. Pass it to the Jit function, or use a Variable.");
    }
  }
  return WrapAll(ir::Gradient(graph::ValueOf(y), ValuesOf(xs)));
}

std::vector<Tensor> Grad(const Tensor& y, const std::vector<Variable>& variables) {
  return Grad(y, std::vector<Tensor>(variables.begin(), variables.end()));
}

Tensor Grad(const Tensor& y, const Tensor& x) { return Grad(y, std::vector<Tensor>{x})[0]; }

std::pair<Tensor, Tensor> ValueAndGradAt(const std::function<Tensor(const Tensor&)>& function,
                                         const Tensor& x) {
  if (!graph::Tracing()) {
    const Tensors both = graph::RunAtOnce([&] {
      const auto [value, gradient] = ValueAndGradAt(function, x);
      return Tensors{value, gradient};
    });
    return {both[0], both[1]};
  }
  // A value of its own, so that only this use of x counts if the function has captured it too.
  const ir::Value value = graph::ValueOf(x);
  const Tensor argument =
      graph::Wrap(value.function().Append(ir::Op::kReshape, {value}, {}, {value.type()}).result());
  const Tensor result = function(argument);
  return {result, Grad(result, argument)};
}

Tensors CustomGradients(const Tensors& ys, const std::vector<Tensor>& xs,
                        const std::function<Tensors(const Tensors& dys)>& backward) {
  Trace& outer = Trace::For("CustomGradient");
  const std::vector<ir::Value> outputs = ValuesOf(ys.Flatten());
  std::vector<ir::Value> inputs = ValuesOf(xs);
  std::shared_ptr<const ir::Function> body;
  {
    Trace region(&outer);
    const auto add_like = [&](const Tensor& like) { return region.AddInput(like.impl().spec); };
    const Tensors dys = ys.Map(add_like);
    ys.ForEach(add_like);
    for (const Tensor& x : xs) add_like(x);

    std::vector<Tensor> gradients = backward(dys).Flatten();
    if (gradients.size() != xs.size()) {
      throw Error(fmt::format("A custom gradient for {} tensors returned {}.", xs.size(),
                              gradients.size()));
    }
    for (size_t i = 0; i < xs.size(); ++i) {
      gradients[i] = BroadcastTo(Cast(gradients[i], xs[i].dtype()), xs[i].shape());
    }
    // What `backward` used of the outer trace comes in as further inputs, which get no gradient.
    for (const ir::Value captured : region.captures()) {
      inputs.push_back(captured);
      gradients.push_back(Zeros(captured.shape(), captured.dtype()));
    }
    body = region.Finish(gradients);
  }
  return ys.Unflatten(WrapAll(ir::CustomGradient(outputs, inputs, std::move(body))));
}

Tensor CustomGradient(const Tensor& y, const std::vector<Tensor>& xs,
                      const std::function<Tensors(const Tensor& dy)>& backward) {
  return CustomGradients(y, xs, [&](const Tensors& dys) { return backward(dys.leaf()); }).leaf();
}

std::vector<Array> DynamicBody::Backward(const Arrays& /*inputs*/,
                                         const std::vector<Array>& /*weights*/,
                                         const Arrays& /*output_gradients*/) {
  throw Error("It has no gradient. Override Backward, or put StopGradient after the layer.");
}

Tensors DynamicBody::TraceAs(Layer& layer, const Tensors& inputs) {
  const TensorSpecs input_specs = graph::SpecsOf(inputs);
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
      output_specs.Unflatten(HostCall(layer.name(), forward, operands, output_specs));
  return CustomGradients(outputs, operands, [&](const Tensors& dys) {
    std::vector<Tensor> given = operands;
    dys.ForEach([&](const Tensor& dy) { given.push_back(dy); });
    return HostCall(layer.name() + "_backward", backward, given, graph::SpecsOf(operands));
  });
}

}  // namespace kerf
