// The private half of Layer: its fields, and the steps of a call.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "graph/call_stack.h"
#include "graph/symbolic.h"
#include "kerf/graph/layer.h"
#include "tensor/compiled.h"
#include "tensor/compiled_cache.h"

namespace kerf::graph {

// `Layer "dense_2" (Dense)`, with which its errors begin.
std::string Title(const Layer& layer);

// An Error that has a layer's title already, and so passes through the layers round that one.
class LayerError : public Error {
 public:
  // `predicate` follows the title, as in "expects two inputs."
  LayerError(const Layer& layer, const std::string& predicate)
      : Error(Title(layer) + " " + predicate) {}
};

// Runs `action`, and turns an Error into "<title> <failure>. <its message>".
void BlameOn(const Layer& layer, const std::function<std::string()>& failure,
             const std::function<void()>& action);

// A module's own members, in the order in which they were tracked.
std::vector<Member> OwnMembers(const Module& module);
// Its own variables but for random states, those that were declared trainable first.
std::vector<Variable> OwnWeights(const Module& module);

// All that a layer is called with.
struct Invocation {
  Tensors inputs;
  CallOptions options;

  // The same call with other tensors. It visits the inputs, then the mask, then the arguments.
  Invocation Map(const std::function<Tensor(const Tensor&)>& transform) const;
  // The same call with a new input of `trace` in place of each symbolic tensor.
  Invocation WithPlaceholders(tensor::Trace& trace) const;
};

// LoRA: a frozen kernel, and the two factors of its update. As in Keras, a file has their sum
// alone.
struct LowRankUpdate {
  Tensor Merged() const;

  Variable kernel, a, b;
  double scale;
};

class LayerState {
 public:
  LayerState(Layer& layer, LayerOptions options);

  static LayerState& Of(const Layer& layer) { return *layer.state_; }

  // The three ways to call a layer. The first records a node, and the last compiles and runs.
  Tensors CallSymbolic(const Invocation& call);
  Tensors CallTraced(const Invocation& call);
  Arrays CallOnArrays(const Arrays& inputs, const CallOptions& call_options);

  // What a node's call adds when it is a training call, as symbolic tensors.
  static std::vector<Effect> EffectsOf(const Node& node);
  // What Layer::losses and its kin report.
  std::vector<Effect> Effects() const;
  std::vector<Tensor> InputDependentLosses() const;
  std::vector<Tensor> InputIndependentLosses() const;
  // To the call that is under way, or else to the layer's graph. Errors name `method`.
  void AddEffect(Effect effect, std::string_view method);

  // Adds the options that every layer has to `list`, and then the layer's own.
  void Describe(OptionList& list);
  Variable RandomState();
  // Whether its kernel is of int8 or int4 codes.
  bool is_quantized() const { return policy.starts_with("int8_") || policy.starts_with("int4"); }
  Tensors ComputeMask(const Tensors& inputs) { return layer_.ComputeMask(inputs); }
  // Expires with the layer.
  std::weak_ptr<const void> lifetime() const { return lifetime_; }

  LayerOptions options;
  bool built = false;
  bool building = false;  // Inside Build, where the name scope has been entered.
  bool autocast = true;
  bool supports_masking = false;
  bool reads_mask = true;  // Whether its call in Keras would have the parameter `mask`.
  // The name of a dtype policy that says more than the type: "mixed_float16", "int8_from_float32".
  std::string policy;
  TensorSpecs build_specs;
  Shapes first_output_shapes;
  std::vector<InputSpec> input_spec;
  std::vector<std::function<Tensor()>> loss_functions;
  Variable random_state;
  std::optional<LowRankUpdate> lora;
  std::vector<std::weak_ptr<const Node>> inbound_nodes, outbound_nodes;
  RuntimeOptions runtime_options;
  tensor::CompiledCache programs;
  // Held while it is traced, since that builds it. A thread takes those of outer layers first.
  std::recursive_mutex tracing;

 private:
  void CheckArguments(const Arguments& arguments) const;
  void CheckInputs(const Tensors& inputs) const;
  void CheckTracked(CallStack& calls) const;
  Invocation Prepare(const Invocation& call) const;
  void Build(const Invocation& call);
  void AttachMasks(const Tensors& outputs, const Tensors& inputs);

  Layer& layer_;
  std::shared_ptr<const void> lifetime_ = std::make_shared<bool>();
  mutable std::mutex mutex_;
  std::optional<std::vector<Array>> latest_losses_;  // Of a call on arrays; guarded by mutex_.
};

}  // namespace kerf::graph
