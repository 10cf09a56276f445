#include "tensor/program_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/function.h"
#include "kerf/base/error.h"

namespace kerf::tensor {
namespace {

// Any will do for a trace that is only looked at.
constexpr int64_t kLeastOpenBound = 512;

bool HasBounds(const TensorSpecs& x) { return AtBounds(x).Flatten() != x.Flatten(); }

}  // namespace

TracedFunction ProgramSource::TraceTraining(const TensorSpecs& /*batch*/,
                                            bool /*gives_logs*/) const {
  RefuseTraining();
}

TensorSpecs ProgramSource::TargetsFor(const TensorSpecs& /*x*/) const { RefuseTraining(); }

void ProgramSource::RefuseTraining() const {
  throw Error(fmt::format(
      "{} has one step, which trains if it assigns to variables. Ask for no training step besides.",
      title));
}

TensorFunction ProgramSource::Training(const TensorSpecs& /*batch*/) const { RefuseTraining(); }

TracedFunction ProgramSource::RequireFree(FreeTrace trace) const {
  if (trace.fixed.empty()) return std::move(trace.traced);
  const auto& [symbol, cause] = *trace.fixed.begin();
  throw Error(fmt::format("The size {} cannot be free, since {} {}. Give that axis a number.",
                          symbol, cause.scope.empty() ? title : fmt::format("{:?}", cause.scope),
                          cause.reason));
}

TracedFunction ProgramSource::TraceUpTo(
    const TensorSpecs& x, const std::function<void(const TracedFunction&)>& use) const {
  return TraceWith(AtBounds(x), DeclaredSizes(x), use);
}

TracedFunction ProgramSource::TraceWith(
    const TensorSpecs& example, const InputSizes& sizes,
    const std::function<void(const TracedFunction&)>& use) const {
  TracedFunction exact = TracePrediction(example);
  if (sizes == DeclaredSizes(example)) {
    if (use) use(exact);
    return exact;
  }
  if (!Prediction()) throw Error(fmt::format("{} takes no bounds. Give all its sizes.", title));
  return RequireFree(TraceWithFreeSizes(Prediction(), exact.inputs, sizes, use));
}

TracedFunction ProgramSource::TraceTrainingUpTo(const TensorSpecs& x) const {
  const TensorSpecs batch = {AtBounds(x), TargetsFor(AtBounds(x)), {}};
  if (!HasBounds(x)) return TraceTraining(batch, /*gives_logs=*/true);
  return RequireFree(
      TraceWithFreeSizes(Training(batch), batch, WithTargetSizes(batch, DeclaredSizes(x))));
}

// A target has its output's axes, but perhaps for that of the classes.
InputSizes ProgramSource::WithTargetSizes(const TensorSpecs& batch, InputSizes sizes) const {
  const TracedFunction exact = TracePrediction(batch.at(0));
  const std::vector<TensorSpec> outputs = exact.outputs.Flatten();
  const auto free = TraceWithFreeSizes(Prediction(), exact.inputs, sizes).traced.function;
  for (size_t i = 0; const TensorSpec& target : batch.at(1).Flatten()) {
    ir::Sizes& own = sizes.emplace_back(ir::ToSizes(target.shape));
    for (size_t axis = 0, from = 0; i < outputs.size() && axis < own.size(); ++axis, ++from) {
      const Shape& shape = outputs[i].shape;
      while (from < shape.size() && shape[from] != target.shape[axis]) ++from;
      if (from < shape.size()) own[axis] = free->results()[i].sizes()[from];
    }
    ++i;
  }
  batch.at(2).ForEach([&](const TensorSpec& weights) {
    sizes.push_back(ir::ToSizes(weights.shape));
    sizes.back().at(0) = sizes[0].at(0);
  });
  return sizes;
}

FreeTrace ProgramSource::TraceOpenSizes(
    const TensorSpecs& example, bool trains,
    const std::function<void(const TracedFunction&)>& use) const {
  const TracedFunction exact = TracePrediction(example.at(0));
  if (!Prediction()) return {exact};
  const std::vector<TensorSpec> given = exact.inputs.Flatten();
  InputSizes sizes;
  for (const TensorSpec& input : (inputs.empty() ? exact.inputs : inputs).Flatten()) {
    const size_t i = sizes.size();
    ir::Sizes& own = sizes.emplace_back(ir::ToSizes(given.at(i).shape));
    for (size_t axis = 0; axis < std::min(own.size(), input.shape.size()); ++axis) {
      if (input.shape[axis] != kNone) continue;
      const int64_t bound = std::max(own[axis].most(), kLeastOpenBound);
      own[axis] =
          axis == 0 && takes_batches ? ir::Dim::Symbol("batch", bound) : SymbolFor(i, axis, bound);
    }
  }
  if (!trains) return TraceWithFreeSizes(Prediction(), exact.inputs, sizes, use);
  return TraceWithFreeSizes(Training(example), example, WithTargetSizes(example, sizes), use);
}

std::vector<std::string> ProgramSource::OutputNames(const TensorSpecs& outputs) const {
  const size_t count = outputs.Flatten().size();
  if (output_names.size() == count) return output_names;
  if (!takes_batches && outputs.keys().size() == count) return outputs.keys();
  std::vector<std::string> names;
  while (names.size() < count) names.push_back(fmt::format("y{}", names.size()));
  return names;
}

void ProgramSource::RequireCompilable() const {
  if (!is_planned) return;
  throw Error(fmt::format(
      "{} was planned for one machine already, so it can be run but not compiled. Print it before "
      "the pass slice-batch.",
      title));
}

std::vector<TensorSpec> ProgramSource::WithOwnTypes(const TensorSpecs& x) const {
  std::vector<TensorSpec> specs = x.Flatten();
  if (specs.size() != input_names.size()) {
    throw Error(
        fmt::format("{} has {} inputs, but got {}.", title, input_names.size(), specs.size()));
  }
  if (x.is_map())
    throw Error(fmt::format("{} takes a list of its inputs, in order, and no map.", title));
  for (size_t i = 0; i < specs.size(); ++i) {
    specs[i].dtype = inputs[i].dtype;
    if (ElementCount(specs[i].shape) != kNone) continue;
    throw Error(fmt::format("The input \"{}\" has the shape {}. Give all its sizes.",
                            input_names[i], ShapeToString(specs[i].shape)));
  }
  return specs;
}

}  // namespace kerf::tensor
