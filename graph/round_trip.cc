#include "graph/round_trip.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "graph/graph_config.h"
#include "graph/layer_state.h"
#include "ir/text.h"
#include "kerf/graph/registry.h"

namespace kerf::graph {
namespace {

// All that `layer` computes when it is called as `original` was, as text. Nothing if that cannot be
// told: it has not been called, it fails in this mode, or it runs C++ code on arrays.
std::optional<std::string> FormulaOf(Layer& layer, const Layer& original, bool training) {
  if (!original.built()) return std::nullopt;
  tensor::Trace trace;
  Invocation call;
  if (const Nodes nodes = original.inbound_nodes(); !nodes.empty()) {
    call = Invocation{nodes[0]->input_tensors(), nodes[0]->call_options()}.WithPlaceholders(trace);
  } else {
    call.inputs =
        original.build_specs().Map([&](const TensorSpec& x) { return trace.AddInput(x); });
  }
  call.options.training = training;
  try {
    std::vector<Tensor> results = LayerState::Of(layer).CallTraced(call).Flatten();
    for (const Effect& effect : CallStack::Effects()) results.push_back(effect.value);
    for (const Tensor& loss : LayerState::Of(layer).InputIndependentLosses())
      results.push_back(loss);
    std::string text = ir::Print(*trace.Finish(results), {.names = false});
    if (text.find(ir::Name(ir::Op::kHostCall)) == std::string::npos) return text;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Null unless the class is registered.
Ref<Layer> ReadBack(const Config& serialized) {
  try {
    return DeserializeLayer(serialized);
  } catch (const Error&) {
    return nullptr;
  }
}

// As in Keras, a file does not record what is frozen inside a layer of one's own.
void FreezeAlike(const Layer& original, const Layer& copy) {
  const std::vector<Ref<Module>> from = original.submodules();
  const std::vector<Ref<Module>> to = copy.submodules();
  for (size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
    if (!from[i].As<Layer>() || !to[i].As<Layer>()) continue;
    to[i].As<Layer>()->set_trainable(from[i].As<Layer>()->trainable());
  }
  const std::vector<Variable> weights = original.weights();
  const std::vector<Variable> copies = copy.weights();
  for (size_t i = 0; i < std::min(weights.size(), copies.size()); ++i) {
    copies[i].set_trainable(weights[i].trainable());
  }
}

void CheckUsersLayer(Layer& layer) {
  const Config serialized = SerializeLayer(layer);
  const Ref<Layer> copy = ReadBack(serialized);
  if (!copy || !FormulaOf(layer, layer, /*training=*/false)) {
    Config own = serialized["config"];
    for (const char* key : {"name", "trainable", "dtype", "activity_regularizer"}) own.Take(key);
    if (own.size() == 0) RefuseUnsavedArguments(layer);
    return;
  }
  FormulaOf(*copy, layer, /*training=*/false);  // This builds it.
  FreezeAlike(layer, *copy);
  for (const bool training : {false, true}) {
    if (FormulaOf(*copy, layer, training) == FormulaOf(layer, layer, training)) continue;
    throw LayerError(layer,
                     "cannot be saved: made again from its config, it computes something else. "
                     "List all its options in Describe, and add any losses in its Build or Call. "
                     "SaveWeights needs neither.");
  }
}

void Check(Layer& layer, std::unordered_set<const Layer*>& seen) {
  if (!seen.insert(&layer).second) return;
  if (!IsBuiltIn(layer)) return CheckUsersLayer(layer);
  if (!LayerState::Of(layer).loss_functions.empty()) {
    throw LayerError(layer,
                     "cannot be saved: AddLoss was given a C++ function, which no file can hold. "
                     "Use a regularizer, or call AddLoss in the Build of a layer of your own. "
                     "SaveWeights needs neither.");
  }
  for (const Member& member : OwnMembers(layer)) {
    if (const Ref<Layer> inner = member.module.As<Layer>()) Check(*inner, seen);
  }
}

}  // namespace

Config SerializeFaithfully(const Layer& root) {
  const tensor::TracePause pause;
  Config serialized = SerializeLayer(root);
  std::unordered_set<const Layer*> seen;
  Check(const_cast<Layer&>(root), seen);  // Tracing a built layer does not change it.
  return serialized;
}

void RefuseUnsavedArguments(const Module& module) {
  if (!module.was_given_arguments()) return;
  throw Error(fmt::format(
      "\"{}\" ({}) cannot be saved: its constructor took arguments, and it would come back without "
      "them. Override Describe, and list them there.",
      module.name(), module.class_name()));
}

}  // namespace kerf::graph
