#include "kerf/graph/scan.h"

#include <fmt/format.h>

#include "graph/trace.h"
#include "ir/scan.h"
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

// The variables that the step assigns are further carries, and its losses and metrics further
// outputs. Only tracing shows which variables those are, so a step that has any is traced again.
Scanned ScanWith(const std::vector<Variable>& carried, const ScanStep& step, const Tensors& initial,
                 const Tensors& xs, bool reverse) {
  Trace& trace = Trace::For("Scan");
  const Values checkpoint = trace.Checkpoint();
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
  const auto traced_step = [&](const ir::ScanValues& given) {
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
    return ir::ScanValues{with_variables(ValuesOf(made.carry)), emitted};
  };
  const ir::ScanValues results =
      ir::Scan({with_variables(ValuesOf(initial)), ValuesOf(xs)}, traced_step, reverse);

  const std::vector<Variable> assigned = trace.RollBack(checkpoint);
  if (assigned.size() > carried.size()) return ScanWith(assigned, step, initial, xs, reverse);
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
