// What a layer's calls add besides their outputs: losses, metrics and updates.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <utility>

#include "graph/layer_state.h"
#include "graph/topology.h"
#include "kerf/tensor/ops.h"
#include "tensor/lazy.h"

namespace kerf {
namespace graph {
namespace {

std::vector<bool> ValuesThatDependOnInputs(const ir::Function& function) {
  std::vector<bool> depends(function.value_count());
  for (const ir::Parameter& parameter : function.parameters()) {
    depends[parameter.value.id()] = !parameter.is_variable;
  }
  for (const ir::Instruction& instruction : function.instructions()) {
    const bool any = std::ranges::any_of(instruction.operands,
                                         [&](ir::Value value) { return depends[value.id()]; });
    for (const ir::Value result : instruction.results) depends[result.id()] = any;
  }
  return depends;
}

// Those of `effects` that can be reached from `inputs` or, if there are none, that need no input.
std::vector<Effect> EffectsFor(std::vector<Effect> effects, const Tensors& inputs) {
  std::vector<Tensor> values;
  for (const Effect& effect : effects) {
    if (Symbolic::Of(effect.value) == nullptr) {
      throw Error("Only symbolic tensors can be followed back to their inputs.");
    }
    values.push_back(effect.value);
  }
  const std::vector<Tensor> starts = inputs.Flatten();
  std::unordered_map<const Node*, bool> reached;
  const auto is_reached = [&](const Tensor& tensor) {
    return reached[Symbolic::Of(tensor)->node.get()] ||
           std::ranges::any_of(starts, [&](const Tensor& start) { return start.Is(tensor); });
  };
  for (const auto& node : Ancestors(values, {})) {
    reached[node.get()] = std::ranges::any_of(node->sources(), is_reached);
  }
  std::erase_if(effects, [&](const Effect& effect) {
    return starts.empty() ? effect.depends_on_inputs
                          : !effect.depends_on_inputs || !is_reached(effect.value);
  });
  return effects;
}

std::vector<Tensor> LossesAmong(const std::vector<Effect>& effects) {
  std::vector<Tensor> losses;
  for (const Effect& effect : effects) {
    if (effect.kind == Effect::kLoss) losses.push_back(effect.value);
  }
  return losses;
}

std::vector<Update> UpdatesAmong(const std::vector<Effect>& effects) {
  std::vector<Update> updates;
  for (const Effect& effect : effects) {
    if (effect.kind == Effect::kUpdate) updates.push_back({effect.variable, effect.value});
  }
  return updates;
}

Tensor Total(const Tensor& loss) { return loss.rank() == 0 ? loss : Sum(loss); }

}  // namespace

std::vector<Effect> LayerState::EffectsOf(const Node& node) {
  if (node.sources().empty()) return {};
  tensor::Trace trace;
  Invocation call = Invocation{node.input_tensors(), node.call_options()}.WithPlaceholders(trace);
  call.options.training = call.options.training.value_or(true);
  Of(*node.outbound_layer()).CallTraced(call);
  std::vector<Effect> effects = CallStack::Effects();
  std::vector<ir::Value> values;
  values.reserve(effects.size());
  for (const Effect& effect : effects) values.push_back(trace.ValueOf(effect.value));
  const std::vector<bool> depends = ValuesThatDependOnInputs(trace.function());
  for (int index = 0; Effect& effect : effects) {
    effect.depends_on_inputs = depends[values[index].id()];
    effect.value = Symbolic::Make(effect.value.impl().spec, node.shared_from_this(),
                                  Symbolic::kEffect, index++);
  }
  return effects;
}

std::vector<Effect> LayerState::Effects() const {
  std::vector<Effect> effects;
  if (tensor::Tracing()) {
    std::ranges::copy_if(
        CallStack::Effects(), std::back_inserter(effects),
        [&](const Effect& effect) { return std::ranges::count(effect.callers, &layer_) > 0; });
    return effects;
  }
  const Topology* topology = Topology::Of(layer_);
  Nodes nodes = topology != nullptr ? topology->nodes() : Nodes();
  std::ranges::copy(layer_.inbound_nodes(), std::back_inserter(nodes));
  for (const auto& node : nodes) std::ranges::copy(EffectsOf(*node), std::back_inserter(effects));
  if (topology != nullptr) std::ranges::copy(topology->attached(), std::back_inserter(effects));
  return effects;
}

std::vector<Tensor> LayerState::InputIndependentLosses() const {
  std::vector<std::function<Tensor()>> functions = loss_functions;
  for (const Ref<Module>& module : layer_.submodules()) {
    if (const auto inner = module.As<Layer>()) {
      std::ranges::copy(Of(*inner).loss_functions, std::back_inserter(functions));
    }
  }
  for (const Variable& weight : layer_.trainable_weights()) {
    if (weight.regularizer()) functions.emplace_back([=] { return weight.regularizer()(weight); });
  }
  const auto compute = [&] {
    std::vector<Tensor> losses;
    losses.reserve(functions.size());
    for (const auto& function : functions) losses.push_back(Total(function()));
    return losses;
  };
  return tensor::InTrace(compute).Flatten();
}

std::vector<Tensor> LayerState::InputDependentLosses() const {
  if (const std::lock_guard lock(mutex_); latest_losses_ && !tensor::Tracing()) {
    return {latest_losses_->begin(), latest_losses_->end()};
  }
  return LossesAmong(Effects());
}

void LayerState::AddEffect(Effect effect, std::string_view method) {
  if (CallStack::IsInsideCall()) {
    if (tensor::As<tensor::Traced>(effect.value) == nullptr)
      effect.value = tensor::Wrap(tensor::ValueOf(effect.value));
    CallStack::Current().Add(std::move(effect));
  } else if (Topology::Of(layer_) != nullptr && Symbolic::Of(effect.value) != nullptr) {
    Topology::Attach(static_cast<Network&>(layer_), std::move(effect));
  } else {
    throw LayerError(
        layer_, fmt::format("cannot take this tensor. Use {} inside Call, or on a model with a "
                            "symbolic tensor.{}",
                            method,
                            effect.kind == Effect::kLoss
                                ? " For a loss that depends on weights alone, pass a function."
                                : ""));
  }
}

}  // namespace graph

using graph::Effect;

bool Layer::training() {
  return graph::CallStack::IsInsideCall() && graph::CallStack::Current().frames.back().training;
}

void Layer::AddLoss(const Tensor& loss) {
  state_->AddEffect({Effect::kLoss, graph::Total(loss)}, "AddLoss");
}

void Layer::AddLoss(std::function<Tensor()> loss) {
  if (graph::CallStack::IsInsideCall()) {
    AddLoss(loss());  // Call runs again for each new shape, and would add it again.
  } else {
    state_->loss_functions.push_back(std::move(loss));
  }
}

void Layer::AddMetric(const Tensor& value, const std::string& name,
                      AddedMetric::Aggregation aggregation) {
  const auto kind = aggregation == AddedMetric::kMean ? Effect::kMeanMetric : Effect::kSumMetric;
  state_->AddEffect({kind, value, name}, "AddMetric");
}

void Layer::AddUpdate(const Variable& variable, const Tensor& value) {
  if (!graph::CallStack::IsInsideCall()) {
    throw graph::LayerError(*this, "can add an update only inside Call. Elsewhere, use Assign.");
  }
  variable.Assign(value);
}

std::vector<Tensor> Layer::losses() const {
  std::vector<Tensor> losses = state_->InputDependentLosses();
  std::ranges::copy(state_->InputIndependentLosses(), std::back_inserter(losses));
  return losses;
}

std::vector<AddedMetric> Layer::added_metrics() const {
  std::vector<AddedMetric> metrics;
  for (const Effect& effect : state_->Effects()) {
    if (effect.kind != Effect::kMeanMetric && effect.kind != Effect::kSumMetric) continue;
    metrics.push_back(
        {effect.name, effect.value,
         effect.kind == Effect::kMeanMetric ? AddedMetric::kMean : AddedMetric::kSum});
  }
  return metrics;
}

std::vector<Update> Layer::updates() const { return graph::UpdatesAmong(state_->Effects()); }

std::vector<Tensor> Layer::GetLossesFor(const Tensors& inputs) const {
  std::vector<Tensor> losses = graph::LossesAmong(graph::EffectsFor(state_->Effects(), inputs));
  if (inputs.empty())
    std::ranges::copy(state_->InputIndependentLosses(), std::back_inserter(losses));
  return losses;
}

std::vector<Update> Layer::GetUpdatesFor(const Tensors& inputs) const {
  return graph::UpdatesAmong(graph::EffectsFor(state_->Effects(), inputs));
}

}  // namespace kerf
