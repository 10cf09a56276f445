#include "kerf/tensor/front_end.h"

#include <fmt/format.h>

#include <memory>
#include <utility>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "kerf/tensor/name_scope.h"
#include "tensor/checks.h"
#include "tensor/lazy.h"
#include "tensor/program_source.h"
#include "tensor/promotion.h"
#include "tensor/trace.h"

namespace kerf::front_end {
namespace {

using tensor::Trace;
using tensor::TracedFunction;

class StepsSource final : public tensor::ProgramSource {
 public:
  explicit StepsSource(Steps steps) : steps_(std::move(steps)) {
    name = steps_.name;
    title = fmt::format("Model \"{}\"", name);
    std::vector<TensorSpec> specs;
    for (const Program::Input& input : steps_.inputs) {
      input_names.push_back(input.name);
      specs.push_back({input.shape, input.dtype});
    }
    inputs = specs;
    output_names = steps_.output_names;
    takes_batches = true;
    options = steps_.options;
  }

  TracedFunction TracePrediction(const TensorSpecs& x) const override {
    return tensor::TraceFunction(steps_.predict, WithOwnTypes(x), input_names);
  }

  TracedFunction TraceTraining(const TensorSpecs& batch, bool /*gives_logs*/) const override {
    return tensor::TraceFunction(steps_.train, {WithOwnTypes(batch.at(0)), batch.at(1)},
                                 input_names);
  }

  TensorSpecs TargetsFor(const TensorSpecs& x) const override {
    std::vector<TensorSpec> targets = steps_.targets;
    const std::vector<TensorSpec> outputs = TracePrediction(x).outputs.Flatten();
    for (size_t i = 0; TensorSpec& target : targets) {
      target.shape.at(0) = x.Flatten().at(0).shape.at(0);
      for (size_t axis = 1; axis < target.shape.size(); ++axis) {
        if (target.shape[axis] == kNone) target.shape[axis] = outputs.at(i).shape.at(axis);
      }
      ++i;
    }
    return targets;
  }

  Variable LearningRate() const override { return steps_.learning_rate; }

 private:
  TensorFunction Prediction() const override { return steps_.predict; }
  TensorFunction Training(const TensorSpecs& /*batch*/) const override { return steps_.train; }
  Steps steps_;
};

Tensor Extreme(ir::Op op, const Tensor& x, const Tensor& y) {
  const auto formula = [&] {
    const DType dtype = tensor::ResultType({x, y});
    return tensor::Wrap(ir::Apply(op, {tensor::ValueOf(x, dtype), tensor::ValueOf(y, dtype)}));
  };
  return tensor::InTrace(formula).leaf();
}

}  // namespace

bool IsTracing() { return tensor::Tracing(); }

Tensors AsOneOp(const std::function<Tensors()>& formula) { return tensor::InTrace(formula); }

void OutsideTrace(const std::function<void()>& work) {
  const tensor::TracePause pause;
  work();
}

void Rehearse(const std::function<void()>& work) {
  std::optional<Trace> own;
  if (!IsTracing()) own.emplace();
  work();
}

Tensor Unknown(const Sizes& shape, DType dtype) {
  return tensor::Wrap(
      ir::StandIn(Trace::For("Unknown").function(), ir::Type::Of(dtype, tensor::DimsOf(shape))));
}

std::optional<Array> ValueIfKnown(const Tensor& x) {
  if (tensor::IsConstant(x) || !IsTracing()) return x.ToArray();
  return tensor::EvaluateEarly(tensor::ValueOf(x));
}

int64_t ExampleOf(const Size& size) {
  const ir::Bindings& example = tensor::Trace::For("A free Size").example_sizes;
  return size.dim().Substitute(example).constant().value_or(kNone);
}

Tensor Checked(const Tensor& x, const Tensor& holds, const std::string& message) {
  return tensor::Checked(x, holds, message);
}

Tensor MaximumSharingTies(const Tensor& x, const Tensor& y) { return Extreme(ir::Op::kMax, x, y); }

Tensor MinimumSharingTies(const Tensor& x, const Tensor& y) { return Extreme(ir::Op::kMin, x, y); }

Tensor UniformFrom(const Tensor& state, const Sizes& shape, DType dtype) {
  const auto formula = [&] {
    return tensor::Wrap(ir::RandomUniform(tensor::ValueOf(state, DType::kInt64),
                                          ir::Type::Of(dtype, tensor::DimsOf(shape))));
  };
  return tensor::InTrace(formula).leaf();
}

Variable VariableFrom(const std::string& path, const Tensor& initial) {
  const NameScope unscoped("", "");
  if (tensor::As<tensor::Pending>(initial) == nullptr) return {path, initial.ToArray()};
  const auto compute = [initial](auto&&... /*as_it_is*/) { return initial.ToArray(); };
  return {path, initial.shape(), {.initializer = compute, .dtype = initial.dtype()}};
}

Program ProgramOf(Steps steps) { return Program(std::make_shared<StepsSource>(std::move(steps))); }

}  // namespace kerf::front_end
