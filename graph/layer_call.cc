// What happens when a layer is called.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "graph/layer_state.h"
#include "graph/topology.h"
#include "kerf/tensor/ops.h"

namespace kerf {
namespace graph {
namespace {

// With kNone for a free size, which stays free.
const Shape& KnownShape(const Tensor& x) { return x.impl().spec.shape; }

std::string ShapesToString(const Tensors& tensors) {
  std::string text;
  tensors.ForEach([&](const Tensor& tensor) {
    text += (text.empty() ? "" : ", ") + ShapeToString(tensor.shape());
  });
  return text;
}

// Makes a layer's call the innermost one of a trace, until its own end.
class FrameScope {
 public:
  FrameScope(CallStack& calls, Layer& layer, const CallOptions& options) : calls_(calls) {
    if (calls.frames.empty()) {
      // As in Keras, an outermost call forgets what the layer's earlier calls added.
      CallStack::ForgetEffectsOf(layer);
      calls.tracked.clear();
    }
    const bool inherited = !calls.frames.empty() && calls.frames.back().training;
    const bool given_mask =
        std::ranges::any_of(options.mask.Flatten(), [](const Tensor& mask) { return bool{mask}; });
    calls.frames.push_back({&layer, options.training.value_or(inherited), given_mask});
  }
  FrameScope(const FrameScope&) = delete;
  FrameScope& operator=(const FrameScope&) = delete;
  ~FrameScope() { calls_.frames.pop_back(); }

 private:
  CallStack& calls_;
};

// `x` itself where it can be: its mask and its logits go with the object, and not with the value.
Tensor AsTraced(const Tensor& x, DType dtype) {
  const ir::Value value = tensor::ValueOf(x, dtype);
  const tensor::Traced* traced = tensor::As<tensor::Traced>(x);
  return traced != nullptr && traced->value == value
             ? x
             : tensor::Trace::Current()->Wrap(value, x.mask());
}

std::string Mismatch(const InputSpec& spec, const Tensor& input) {
  const auto differ = [](int64_t a, int64_t b) { return a != b && a != kNone && b != kNone; };
  const std::string got = "but got shape " + ShapeToString(KnownShape(input));
  const int rank = input.rank();
  if (spec.dtype && *spec.dtype != input.dtype()) {
    return fmt::format("{} values, but got {}", DTypeName(*spec.dtype), DTypeName(input.dtype()));
  }
  if (spec.ndim && rank != spec.ndim) {
    return fmt::format("{} axes, the batch among them, {}", *spec.ndim, got);
  }
  if (rank < spec.min_ndim.value_or(rank)) {
    return fmt::format("at least {} axes, the batch among them, {}", *spec.min_ndim, got);
  }
  if (rank > spec.max_ndim.value_or(rank)) {
    return fmt::format("at most {} axes, the batch among them, {}", *spec.max_ndim, got);
  }
  const auto meets = [&](int64_t wanted, const Size& size) {
    return wanted == kNone || !differ(wanted, size.number());
  };
  if (spec.shape && !std::ranges::equal(*spec.shape, input.sizes(), meets)) {
    return fmt::format("shape {}, {}", ShapeToString(*spec.shape), got);
  }
  for (const auto& [axis, size] : spec.axes) {
    if (axis >= -rank && axis < rank && meets(size, input.size(axis))) continue;
    if (axis != -1) return fmt::format("size {} on axis {}, {}", size, axis, got);
    const bool flat_would_fit =
        rank > 2 && ElementCount({input.shape().begin() + 1, input.shape().end()}) == size;
    return fmt::format("{} features on its last axis, {}{}", size, got,
                       flat_would_fit ? ". Add Flatten before it" : "");
  }
  return "";
}

// What, besides the shapes, the trace of a call on arrays depends on.
std::string Variant(const Layer& layer, const CallOptions& options) {
  std::string variant = options.arguments.values.is_null() ? "" : options.arguments.values.ToJson();
  if (options.training.value_or(false)) {
    variant += layer.trainable() ? 'T' : 'F';
    for (const Ref<Module>& module : layer.submodules()) {
      if (const auto inner = module.As<Layer>()) variant += inner->trainable() ? 'T' : 'F';
    }
  }
  const auto describe = [&](const std::string& name, const Tensors& tensors) {
    tensors.ForEach([&](const Tensor& tensor) { variant += name + (tensor ? '+' : '-'); });
  };
  describe("", options.mask);
  for (const auto& [name, tensors] : options.arguments.tensors) describe(name, tensors);
  return variant;
}

}  // namespace

Invocation Invocation::Map(const std::function<Tensor(const Tensor&)>& transform) const {
  const auto unless_absent = [&](const Tensor& tensor) {
    return tensor ? transform(tensor) : tensor;
  };
  Invocation mapped = {inputs.Map(transform), options};
  mapped.options.mask = options.mask.Map(unless_absent);
  for (auto& [name, tensors] : mapped.options.arguments.tensors) {
    tensors = tensors.Map(unless_absent);
  }
  return mapped;
}

Invocation Invocation::WithPlaceholders(tensor::Trace& trace) const {
  return Map([&](const Tensor& tensor) {
    if (Symbolic::Of(tensor) == nullptr) return tensor;
    const Tensor input = trace.AddInput(tensor.impl().spec);
    const Tensor mask = tensor.mask();
    return mask ? input.WithMask(trace.AddInput(mask.impl().spec)) : input;
  });
}

Tensors LayerState::CallSymbolic(const Invocation& call) {
  call.Map([&](const Tensor& tensor) {
    if (tensor::IsVariable(tensor)) {
      throw LayerError(layer_,
                       "was given a Variable beside symbolic tensors, which no model could train. "
                       "Make the variable a weight of a layer, and use it in that layer's Call.");
    }
    return tensor;
  });
  Nest<Node::Output> outputs;
  {
    tensor::Trace trace;
    outputs = CallTraced(call.WithPlaceholders(trace)).Map([](const Tensor& output) {
      const Tensor mask = output.mask();
      return Node::Output{output.impl().spec, mask ? std::optional(mask.shape()) : std::nullopt};
    });
  }
  const auto node = std::make_shared<const Node>(layer_, call.inputs, call.options, outputs);
  inbound_nodes.push_back(node);
  for (const Ref<Layer>& source : node->inbound_layers()) {
    auto& users = Of(*source).outbound_nodes;
    if (users.empty() || users.back().lock() != node) users.push_back(node);
  }
  const std::lock_guard lock(mutex_);
  latest_losses_.reset();
  return node->output_tensors();
}

Tensors LayerState::CallTraced(const Invocation& call) {
  const std::lock_guard lock(tracing);
  CallStack& calls = CallStack::Current();
  const NameScope scope(layer_.name());
  const FrameScope frame(calls, layer_, call.options);
  Tensors outputs;
  const auto failure = [&] { return "cannot be called on " + ShapesToString(call.inputs); };
  BlameOn(layer_, failure, [&] {
    CheckArguments(call.options.arguments);
    const Invocation prepared = Prepare(call);
    CheckInputs(prepared.inputs);
    if (!built) Build(prepared);
    outputs = layer_.Call(prepared.inputs, prepared.options.arguments).Map([&](const Tensor& y) {
      return AsTraced(y, y.dtype());
    });
    if (options.activity_regularizer) {
      outputs.ForEach([&](const Tensor& y) {
        const Size batch = y.rank() == 0 || y.size(0).Is(0) ? 1 : y.size(0);
        layer_.AddLoss(options.activity_regularizer(y) / batch);
      });
    }
    AttachMasks(outputs, prepared.inputs);
  });
  CheckTracked(calls);
  if (first_output_shapes.empty()) {
    first_output_shapes = outputs.Map(KnownShape);
  }
  // Not before the first Call, which builds the layers inside.
  if (!options.weights.empty()) {
    const tensor::TracePause pause;
    layer_.SetWeights(std::exchange(options.weights, {}));
  }
  return outputs;
}

Arrays LayerState::CallOnArrays(const Arrays& inputs, const CallOptions& call_options) {
  const tensor::TracePause pause;
  std::vector<Array> others;
  const Invocation keywords = Invocation{{}, call_options}.Map([&](const Tensor& tensor) {
    if (!tensor::IsWeak(tensor)) others.push_back(tensor.ToArray());
    return tensor;
  });
  const auto function = [&](const Tensors& traced) {
    size_t next = 0;
    Invocation call = keywords.Map([&](const Tensor& tensor) {
      return tensor::IsWeak(tensor) ? tensor : traced.at(1)[next++];
    });
    call.inputs = traced.at(0);
    const Tensors outputs = CallTraced(call);
    return Tensors{outputs, InputDependentLosses()};
  };
  const Arrays given = {inputs, others};
  const Arrays results =
      programs
          .Get(function, tensor::SpecsOf(given), runtime_options, Variant(layer_, call_options))
          ->Call(given);
  const std::lock_guard lock(mutex_);
  latest_losses_ = results.at(1).Flatten();
  return results.at(0);
}

void LayerState::CheckArguments(const Arguments& arguments) const {
  const std::vector<std::string> known = layer_.argument_names();
  for (const std::string& name : arguments.names()) {
    if (!known.empty() && std::ranges::count(known, name) == 0) {
      throw LayerError(layer_, fmt::format("takes no argument \"{}\".", name));
    }
  }
}

void LayerState::CheckInputs(const Tensors& inputs) const {
  if (input_spec.empty()) return;
  const std::vector<Tensor> flat = inputs.Flatten();
  if (flat.size() != input_spec.size()) {
    throw LayerError(layer_, fmt::format("expects {} input{}, but got {}.", input_spec.size(),
                                         input_spec.size() == 1 ? "" : "s", flat.size()));
  }
  for (size_t i = 0; i < flat.size(); ++i) {
    const std::string mismatch = Mismatch(input_spec[i], flat[i]);
    if (mismatch.empty()) continue;
    const std::string which = flat.size() == 1 ? "" : fmt::format(", in input {},", i);
    throw LayerError(layer_, fmt::format("expects{} {}.", which, mismatch));
  }
}

// Weights that no model knows of would silently be left out of training and of files.
void LayerState::CheckTracked(CallStack& calls) const {
  if (calls.frames.size() < 2) return;
  const Layer& caller = *calls.frames.end()[-2].layer;
  if (Topology::Of(caller) != nullptr || calls.tracked.contains(&layer_)) return;
  if (layer_.weights().empty()) return;
  for (const Ref<Module>& module : calls.frames[0].layer->submodules()) {
    calls.tracked.insert(module.get());
  }
  if (!calls.tracked.contains(&layer_)) {
    throw LayerError(caller, fmt::format("calls \"{}\", which has weights but is not one of its "
                                         "members. Keep it in a field, and pass that to Track.",
                                         layer_.name()));
  }
}

Invocation LayerState::Prepare(const Invocation& call) const {
  const DType dtype = layer_.dtype();
  Invocation prepared = call.Map([&](const Tensor& x) {
    if (tensor::IsWeak(x)) return x;
    const bool cast = autocast && IsFloat(x.dtype()) && IsFloat(dtype);
    return AsTraced(x, cast ? dtype : x.dtype());
  });
  const std::vector<Tensor> masks = prepared.options.mask.Flatten();
  if (masks.size() > prepared.inputs.Flatten().size()) {
    throw LayerError(layer_, "was given more masks than inputs.");
  }
  size_t next = 0;
  prepared.inputs = prepared.inputs.Map([&](const Tensor& x) {
    const Tensor mask = next < masks.size() ? masks[next++] : Tensor();
    if (!mask) return x;
    const Tensor flags = mask.dtype() == DType::kBool ? mask : mask > 0.5;
    if (Topology::Of(layer_) == nullptr) return x.WithMask(flags);
    tensor::SetMask(x, flags);  // Keras's models put it on the caller's tensor.
    return x;
  });
  return prepared;
}

void LayerState::Build(const Invocation& call) {
  {
    const tensor::TracePause pause;
    OptionList checks;
    Describe(checks);
    building = true;
    layer_.Build(call.inputs.Map(KnownShape), call.options.arguments);
    building = false;
    if (!options.trainable) layer_.set_trainable(false);
  }
  built = true;
  build_specs = tensor::SpecsOf(call.inputs);
  CheckInputs(call.inputs);
}

void LayerState::AttachMasks(const Tensors& outputs, const Tensors& inputs) {
  const std::vector<Tensor> masks = layer_.ComputeMask(inputs).Flatten();
  size_t next = 0;
  outputs.ForEach([&](const Tensor& y) {
    const Tensor mask = next < masks.size() ? masks[next++] : Tensor();
    if (mask && !y.mask()) tensor::SetMask(y, mask);
  });
}

}  // namespace graph

Tensors Layer::Apply(const Tensors& inputs, const CallOptions& options) {
  const graph::Invocation call = {inputs, options};
  bool symbolic = false;
  call.Map([&](const Tensor& tensor) {
    if (!tensor) throw graph::LayerError(*this, "was given a Tensor that has no value.");
    symbolic |= graph::Symbolic::Of(tensor) != nullptr;
    return tensor;
  });
  if (tensor::Tracing()) return state_->CallTraced(call);
  if (symbolic) return state_->CallSymbolic(call);
  return Apply(inputs.Map([](const Tensor& x) { return x.ToArray(); }), options)
      .Map([](const Array& y) { return Tensor(y); });
}

Arrays Layer::Apply(const Arrays& inputs, const CallOptions& options) {
  if (tensor::Tracing()) {
    throw graph::LayerError(*this,
                            "was called on arrays inside Call or Jit, where it would run only "
                            "once. Wrap them in Tensor.");
  }
  return state_->CallOnArrays(inputs, options);
}

namespace {

template <typename T>
T OnlyOutput(const Layer& layer, const Nest<T>& outputs) {
  const std::vector<T> flat = outputs.Flatten();
  if (flat.size() != 1) {
    throw graph::LayerError(
        layer, fmt::format("has {} outputs. Call its Apply to get them all.", flat.size()));
  }
  return flat[0];
}

}  // namespace

Tensor Layer::operator()(const Tensors& inputs, const CallOptions& options) {
  return OnlyOutput(*this, Apply(inputs, options));
}

Array Layer::operator()(const Arrays& inputs, const CallOptions& options) {
  return OnlyOutput(*this, Apply(inputs, options));
}

void Layer::BuildFor(const Shape& input_shape) { BuildFor(TensorSpec{input_shape, dtype()}); }

void Layer::BuildFor(const TensorSpecs& inputs) {
  tensor::Trace trace;
  state_->CallTraced({inputs.Map([&](const TensorSpec& spec) { return trace.AddInput(spec); })});
}

}  // namespace kerf
