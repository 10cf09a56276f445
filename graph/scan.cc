#include "kerf/graph/scan.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/trace.h"
#include "ir/control_flow.h"
#include "ir/dependence.h"
#include "kerf/graph/ops.h"

namespace kerf {
namespace {

using graph::Effect;
using graph::Trace;
using Values = std::vector<ir::Value>;

Values ValuesOf(const Tensors& tensors) {
  Values values;
  tensors.ForEach([&](const Tensor& tensor) { values.push_back(graph::ValueOf(tensor)); });
  return values;
}

// The first of `values`, in the structure of `like`.
Tensors Shaped(const Tensors& like, const Values& values) {
  return like.Unflatten(values).Map(graph::Wrap);
}

void CheckCarry(const Values& before, const Values& after) {
  if (before.size() != after.size()) {
    throw Error(
        fmt::format("A step takes {} states, but returns {}.", before.size(), after.size()));
  }
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i].type() == after[i].type()) continue;
    throw Error(fmt::format("A step must keep the type of state {}, but turns {} {} into {} {}.", i,
                            DTypeName(before[i].dtype()), ShapeToString(before[i].shape()),
                            DTypeName(after[i].dtype()), ShapeToString(after[i].shape())));
  }
}

// A step sees only its own instructions, so a gradient in it cannot go back through a carry into
// the steps before. `initial`, `before` and `after` are the carries, at the start and round a step.
void CheckGradientsStayInStep(const Trace::GradientRequest& request, const Values& initial,
                              const Values& before, const Values& after) {
  Values sources = request.xs;
  std::erase_if(sources, [&](ir::Value x) { return before.empty() || x.id() >= before[0].id(); });
  Values carriers;
  for (size_t known = 0; known != sources.size();) {
    known = sources.size();
    const std::vector<bool> varies = ir::Varying(request.y.function(), sources);
    for (size_t i = 0; i < before.size(); ++i) {
      if (varies[before[i].id()] || !(varies[initial[i].id()] || varies[after[i].id()])) continue;
      sources.push_back(before[i]);
      carriers.push_back(before[i]);
    }
  }
  if (carriers.empty() || !ir::Varying(request.y.function(), carriers)[request.y.id()]) return;
  throw Error(
      "Grad inside a Scan cannot reach back into earlier steps, but its result depends on a carry "
      "that comes from what it varies. Take the gradient after the Scan, or put StopGradient on "
      "the carry to leave the earlier steps out.");
}

// The variables that the step assigns are further carries, and its losses and metrics further
// outputs. Only tracing shows which variables those are, so a step that has any is traced again.
Scanned ScanWith(const std::vector<Variable>& carried, const ScanStep& step, const Tensors& initial,
                 const Tensors& xs, bool reverse) {
  Trace& trace = Trace::For("Scan");
  const std::vector<size_t> checkpoint = trace.Checkpoint();
  const size_t earlier_gradients = trace.gradients.size();
  const auto with_variables = [&](Values values) {
    for (const Variable& variable : carried) values.push_back(trace.ValueOf(variable));
    return values;
  };
  const auto assign_variables = [&](const Values& carries) {
    auto value = carries.end() - std::ssize(carried);
    for (const Variable& variable : carried) trace.Assign(variable, *value++);
  };

  Tensors outputs;
  std::vector<Effect> effects;
  Values before, after;
  const auto traced_step = [&](const ir::ScanValues& given) {
    const Trace::Region region(trace);
    const ptrdiff_t earlier_effects = std::ssize(trace.effects);
    assign_variables(given.carries);
    const Scanned made = step(Shaped(initial, given.carries), Shaped(xs, given.sequences));
    CheckCarry(ValuesOf(Shaped(initial, given.carries)), ValuesOf(made.carry));
    outputs = made.output;
    effects.assign(trace.effects.begin() + earlier_effects, trace.effects.end());
    trace.effects.erase(trace.effects.begin() + earlier_effects, trace.effects.end());
    std::erase_if(effects, [](const Effect& effect) { return effect.kind == Effect::kUpdate; });
    Values emitted = ValuesOf(outputs);
    for (const Effect& effect : effects) emitted.push_back(trace.ValueOf(effect.value));
    before = given.carries;
    after = with_variables(ValuesOf(made.carry));
    // A scan needs a result, and what the step assigns is not carried until it is traced again.
    if (after.empty() && emitted.empty()) emitted.push_back(trace.ValueOf(0));
    return ir::ScanValues{after, emitted};
  };
  const Values first = with_variables(ValuesOf(initial));
  const ir::ScanValues results = ir::Scan({first, ValuesOf(xs)}, traced_step, reverse);

  const std::vector<Variable> assigned = trace.RollBack(checkpoint);
  if (assigned.size() > carried.size()) {
    trace.gradients.resize(earlier_gradients);
    return ScanWith(assigned, step, initial, xs, reverse);
  }
  for (size_t i = earlier_gradients; i < trace.gradients.size(); ++i) {
    CheckGradientsStayInStep(trace.gradients[i], first, before, after);
  }
  assign_variables(results.carries);
  auto stacked = results.sequences.end() - std::ssize(effects);
  for (Effect& effect : effects) {
    effect.value = trace.Wrap(*stacked++);
    if (effect.kind == Effect::kLoss) effect.value = Sum(effect.value);
    trace.effects.push_back(effect);
  }
  return {Shaped(initial, results.carries), Shaped(outputs, results.sequences)};
}

}  // namespace

Scanned Scan(const ScanStep& step, const Tensors& initial, const Tensors& xs, bool reverse) {
  return ScanWith({}, step, initial, xs, reverse);
}

}  // namespace kerf
