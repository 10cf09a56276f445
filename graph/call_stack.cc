#include "graph/call_stack.h"

#include <algorithm>
#include <utility>

#include "graph/layer_state.h"

namespace kerf::graph {

using tensor::SideOutput;

CallStack& CallStack::Current() {
  std::unique_ptr<tensor::Observer>& observer = tensor::Trace::Current()->observer;
  if (observer == nullptr) observer = std::make_unique<CallStack>();
  return dynamic_cast<CallStack&>(*observer);
}

void CallStack::Add(Effect effect) const {
  for (const Frame& frame : frames) effect.callers.push_back(frame.layer);
  // After a loop, its last update is assigned again.
  SideOutput side = {effect.kind == Effect::kUpdate ? SideOutput::kDropped : SideOutput::kStacked};
  if (effect.kind == Effect::kLoss) side.kind = SideOutput::kSummed;
  side.value = std::exchange(effect.value, {});
  side.label = std::move(effect);
  tensor::Trace::Current()->side_outputs.push_back(std::move(side));
}

std::vector<Effect> CallStack::Effects() {
  std::vector<Effect> effects;
  for (const SideOutput& side : tensor::Trace::Current()->side_outputs)
    effects.emplace_back(std::any_cast<const Effect&>(side.label)).value = side.value;
  return effects;
}

void CallStack::ForgetEffectsOf(const Layer& layer) {
  std::erase_if(tensor::Trace::Current()->side_outputs, [&](const SideOutput& side) {
    return std::ranges::count(std::any_cast<const Effect&>(side.label).callers, &layer) > 0;
  });
}

Variable CallStack::RandomState() {
  return frames.empty() ? Variable() : LayerState::Of(*frames.back().layer).RandomState();
}

void CallStack::OnAssign(const Variable& variable, const Tensor& value) {
  if (!frames.empty()) Add({.kind = Effect::kUpdate, .value = value, .variable = variable});
}

}  // namespace kerf::graph
