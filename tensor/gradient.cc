#include "kerf/tensor/gradient.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/dependence.h"
#include "ir/rewriter.h"
#include "kerf/tensor/ops.h"
#include "tensor/gradient_of.h"
#include "tensor/lazy.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using tensor::GradientOf;
using tensor::Trace;
using tensor::ValuesOf;

std::vector<Tensor> WrapAll(const std::vector<ir::Value>& values) {
  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (const ir::Value value : values) tensors.push_back(tensor::Wrap(value));
  return tensors;
}

// Whether `x` only picks or rearranges elements of one of the `ancestors`.
bool IsViewOf(const std::vector<bool>& ancestors, ir::Value x) {
  using enum ir::Op;
  while (!ancestors[x.id()]) {
    const auto makes_x = [&](ir::Op op) { return x.ProducedBy(op) != nullptr; };
    if (std::ranges::none_of(std::array{kReshape, kSlice, kTranspose, kReverse}, makes_x))
      return false;
    x = x.producer()->operands[0];
  }
  return true;
}

// Zero is the gradient for a tensor that `y` does not use, but is never what was meant by one that
// was made for the call. C++ may evaluate that argument before or after the other.
void CheckVaried(ir::Value y, const std::vector<Tensor>& xs) {
  std::vector<ir::Value> tensors;
  for (const Tensor& x : xs) {
    if (tensor::IsConstant(x)) {
      throw Error("Grad cannot vary a constant. Pass it to the Jit function, or use a Variable.");
    }
    if (tensor::As<tensor::Traced>(x) != nullptr) tensors.push_back(tensor::ValueOf(x));
  }
  if (tensors.empty()) return;
  const std::vector<bool> ancestors = ir::Ancestors(y);
  const bool uses_any =
      std::ranges::any_of(tensors, [&](ir::Value x) { return ancestors[x.id()]; });
  for (const ir::Value x : tensors) {
    const bool is_later = x.producer() != nullptr && y.producer() != nullptr &&
                          x.producer()->position > y.producer()->position;
    if (!is_later && (uses_any || !IsViewOf(ancestors, x))) continue;
    throw Error(fmt::format(
        "Grad was asked to vary a tensor of shape {} that the result was not computed from, since "
        "it was made afterwards or apart. Take the gradient for the tensor that it came from, as "
        "in Grad(y, x)[0], or make it first and compute the result from it.",
        ShapeToString(x.shape())));
  }
}

// Adds the gradients for the values that variables among `xs` had before their last assignment. As
// on a GradientTape, those do not flow through assignments: an update is no part of the next loss.
void AddEarlierVersions(Trace& trace, ir::Value y, const std::vector<Tensor>& xs,
                        std::vector<ir::Value>& gradients) {
  std::vector<ir::Value> earlier;
  std::vector<size_t> owners;
  for (size_t i = 0; i < xs.size(); ++i) {
    const auto* state = tensor::As<std::shared_ptr<tensor::VariableState>>(xs[i]);
    if (state == nullptr) continue;
    const std::vector<ir::Value>& versions = trace.Versions(*state);
    earlier.insert(earlier.end(), versions.begin(), versions.end() - 1);
    owners.resize(earlier.size(), i);
  }
  if (earlier.empty()) return;
  const std::vector<ir::Value> assigned = trace.Assigned();
  if (!ir::Varying(trace.function(), earlier, assigned)[y.id()]) return;
  for (size_t i = 0; const ir::Value share : GradientOf(y, earlier, assigned)) {
    ir::Value& total = gradients[owners[i++]];
    total = total + share;
  }
}

void CheckIsFloatScalar(const Tensor& y) {
  if (y.rank() == 0 && IsFloat(y.dtype())) return;
  throw Error(
      fmt::format("Grad needs a float scalar, but got {} of shape {}. Take its Sum or Mean.",
                  DTypeName(y.dtype()), ShapeToString(y.shape())));
}

}  // namespace

tensor::Values tensor::GradientOf(ir::Value y, const Values& xs, const Values& barriers) {
  Trace& trace = *Trace::Current();
  trace.gradients.push_back({y, xs});
  if (trace.region_start() == 0 && barriers.empty()) return ir::Gradient(y, xs);
  const std::vector<const ir::Instruction*> path = ir::Between(xs, y, barriers);
  const bool leaves_region =
      !path.empty() && std::cmp_less(path[0]->position, trace.region_start());
  const bool is_barred = !barriers.empty() && path != ir::Between(xs, y);
  return leaves_region || is_barred ? ir::GradientAlong(path, y, xs) : ir::Gradient(y, xs);
}

std::vector<Tensor> Grad(const Tensor& y, const std::vector<Tensor>& xs) {
  Trace& trace = Trace::For("Grad");
  CheckIsFloatScalar(y);
  const ir::Value result = tensor::ValueOf(y);
  CheckVaried(result, xs);
  std::vector<ir::Value> gradients = GradientOf(result, ValuesOf(xs));
  AddEarlierVersions(trace, result, xs, gradients);
  return WrapAll(gradients);
}

std::vector<Tensor> Grad(const Tensor& y, const std::vector<Variable>& variables) {
  return Grad(y, std::vector<Tensor>(variables.begin(), variables.end()));
}

Tensor Grad(const Tensor& y, const Tensor& x) { return Grad(y, std::vector<Tensor>{x})[0]; }

std::pair<Tensor, Tensor> ValueAndGradAt(const std::function<Tensor(const Tensor&)>& function,
                                         const Tensor& x) {
  const Tensors both = tensor::InTrace([&] {
    // A value of its own, so that only this use of x counts if the function has captured it too.
    const ir::Value argument = ir::Alias(tensor::ValueOf(x));
    const Tensor result = function(Trace::Current()->Wrap(argument, x.mask()));
    CheckIsFloatScalar(result);
    return Tensors{result, tensor::Wrap(GradientOf(tensor::ValueOf(result), {argument})[0])};
  });
  return {both[0], both[1]};
}

Tensors CustomGradients(const Tensors& ys, const std::vector<Tensor>& xs,
                        const std::function<Tensors(const Tensors& dys)>& backward) {
  Trace& trace = Trace::For("CustomGradient");
  const std::vector<ir::Value> outputs = ValuesOf(ys);
  std::vector<ir::Value> inputs = ValuesOf(xs);
  std::vector<ir::Value> dys;
  dys.reserve(outputs.size());
  for (const ir::Value y : outputs) dys.push_back(ir::StandIn(trace.function(), y.type()));

  const Trace::Region region(trace);
  const std::vector<size_t> checkpoint = trace.Checkpoint();
  std::vector<Tensor> gradients = backward(ys.Unflatten(WrapAll(dys))).Flatten();
  if (const auto assigned = trace.RollBack(checkpoint); !assigned.empty()) {
    throw Error(
        fmt::format("A custom gradient cannot assign to \"{}\".", assigned[0].variable.path()));
  }
  if (gradients.size() != xs.size()) {
    throw Error(
        fmt::format("A custom gradient for {} tensors returned {}.", xs.size(), gradients.size()));
  }
  for (size_t i = 0; i < xs.size(); ++i) {
    gradients[i] = BroadcastTo(Cast(gradients[i], xs[i].dtype()), xs[i].sizes());
  }
  const std::vector<ir::Value> results = ValuesOf(gradients);
  const auto [outlined, used] = ir::OutlineFrom(trace.function(), trace.region_start(), results);

  // The body takes the gradients, then the operands. What else `backward` used comes in as further
  // inputs, which get no gradient.
  auto body = std::make_shared<ir::Function>();
  for (const std::vector<ir::Value>& values : {dys, outputs, inputs}) {
    for (const ir::Value value : values) body->AddInput(value.type());
  }
  std::vector<ir::Value> arguments, zeros;
  for (const ir::Value value : used) {
    const size_t position = std::ranges::find(dys, value) - dys.begin();
    arguments.push_back(position < dys.size() ? body->parameters()[position].value
                                              : body->AddInput(value.type()));
    if (position < dys.size()) continue;
    inputs.push_back(value);
    zeros.push_back(ir::ZerosLike(arguments.back()));
  }
  for (const ir::Value gradient : ir::Inline(*outlined, *body, arguments))
    body->AddResult(gradient);
  for (const ir::Value zero : zeros) body->AddResult(zero);
  return ys.Unflatten(WrapAll(ir::CustomGradient(outputs, inputs, std::move(body))));
}

Tensor CustomGradient(const Tensor& y, const std::vector<Tensor>& xs,
                      const std::function<Tensors(const Tensor& dy)>& backward) {
  return CustomGradients(y, xs, [&](const Tensors& dys) { return backward(dys.leaf()); }).leaf();
}

}  // namespace kerf
