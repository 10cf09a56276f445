// A layer's options, weights and nodes. See also layer_call.cc and layer_effects.cc.
#include "kerf/graph/layer.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "graph/layer_state.h"
#include "graph/naming.h"
#include "graph/operation.h"
#include "graph/trainable_state.h"

namespace kerf {
namespace graph {
namespace {

// Keras writes a type as a policy, and reads its name too.
class DTypePolicy {
 public:
  DTypePolicy(std::optional<DType> dtype, std::string name)
      : dtype_(dtype), name_(std::move(name)) {}
  explicit DTypePolicy(const Config& config) {
    if (config.is_null()) return;
    const Config& options = config["config"];
    if (config["class_name"] == "DTypePolicyMap") {
      throw Error("Kerf does not implement DTypePolicyMap. Give each layer its own policy.");
    }
    name_ = options.Has("mode") ? fmt::format("{}{}{}", options.Get<std::string>("mode"), kFrom,
                                              options.Get<std::string>("source_name"))
                                : (config.is_string() ? config : options["name"]).As<std::string>();
    if (is_quantized() && mode() != "int8" && mode() != "int4" && !mode().starts_with("int4/")) {
      throw Error(
          fmt::format("It is quantized to {}, and Kerf reads only int8 and int4. Run it on the "
                      "Keras backend, or use the model from before it was quantized.",
                      mode()));
    }
    dtype_ = source().starts_with("mixed_") ? DType::kFloat32 : DTypeFromName(source());
    if (name_ == DTypeName(*dtype_)) name_.clear();
  }

  std::optional<DType> dtype() const { return dtype_; }
  // Empty if the type says it all.
  const std::string& name() const { return name_; }

  Config GetConfig() const {
    if (is_quantized()) {
      return {
          {"module", "keras.dtype_policies"},
          {"class_name", mode().starts_with("int4/") ? "Int4DTypePolicy" : "QuantizedDTypePolicy"},
          {"config", {{"mode", mode()}, {"source_name", source()}}},
          {"registered_name", nullptr}};
    }
    const std::string_view name =
        name_.empty() ? DTypeName(dtype_.value_or(DType::kFloat32)) : name_;
    return {{"module", "keras"},
            {"class_name", "DTypePolicy"},
            {"config", {{"name", name}}},
            {"registered_name", nullptr}};
  }

 private:
  static constexpr std::string_view kFrom = "_from_";

  bool is_quantized() const { return name_.find(kFrom) != std::string::npos; }
  std::string mode() const { return name_.substr(0, name_.find(kFrom)); }
  std::string source() const {
    return is_quantized() ? name_.substr(mode().size() + kFrom.size()) : name_;
  }

  std::optional<DType> dtype_;
  std::string name_;
};

// Visits each module once, before those inside it, in the order in which they were tracked.
void ForEachModule(const Module& module, const std::function<void(const Module&)>& visit,
                   std::unordered_set<const Module*>& seen) {
  if (!seen.insert(&module).second) return;
  visit(module);
  for (const Member& member : OwnMembers(module)) {
    if (member.module) ForEachModule(*member.module, visit, seen);
  }
}

void ForEachModule(const Module& root, const std::function<void(const Module&)>& visit) {
  std::unordered_set<const Module*> seen;
  ForEachModule(root, visit, seen);
}

std::vector<Variable> OwnVariables(const Module& module) {
  std::vector<Variable> own;
  for (const Member& member : OwnMembers(module)) {
    if (member.variable) own.push_back(member.variable);
  }
  const auto group = [](const Variable& variable) {
    return tensor::StateOf(variable).is_random_state
               ? 2
               : (tensor::StateOf(variable).options.trainable ? 0 : 1);
  };
  std::ranges::stable_sort(own, {}, group);
  return own;
}

std::vector<Variable> Gather(const Module& root, std::vector<Variable> (*own)(const Module&)) {
  std::vector<Variable> found;
  std::unordered_set<const tensor::VariableState*> seen;
  ForEachModule(root, [&](const Module& module) {
    for (const Variable& variable : own(module)) {
      if (seen.insert(&tensor::StateOf(variable)).second) found.push_back(variable);
    }
  });
  return found;
}

Nodes Alive(std::vector<std::weak_ptr<const Node>>& nodes) {
  std::erase_if(nodes, [](const auto& node) { return node.expired(); });
  return {nodes.begin(), nodes.end()};
}

std::shared_ptr<const Node> NodeAt(const Layer& layer, std::optional<int> index,
                                   std::string_view attribute) {
  const Nodes nodes = layer.inbound_nodes();
  if (nodes.empty()) {
    throw LayerError(layer, fmt::format("has no {}: it has not been called on symbolic tensors, "
                                        "or nothing uses the result any more.",
                                        attribute));
  }
  if (!index && nodes.size() > 1) {
    throw LayerError(layer, fmt::format("has been called {} times, so its {} is ambiguous. Give "
                                        "the index of a call: {}(0).",
                                        nodes.size(), attribute, attribute));
  }
  if (index.value_or(0) < 0 || index >= std::ssize(nodes)) {
    throw LayerError(layer, fmt::format("has no call {}: there are {}.", *index, nodes.size()));
  }
  return nodes[index.value_or(0)];
}

Shapes CommonShapes(const Layer& layer, std::optional<int> index,
                    Tensors (Layer::*side)(std::optional<int>) const, std::string_view attribute) {
  const auto shapes = [&](std::optional<int> call) {
    return (layer.*side)(call).Map([](const Tensor& tensor) { return tensor.shape(); });
  };
  const int calls = static_cast<int>(layer.inbound_nodes().size());
  if (index || calls <= 1) return shapes(index);
  for (int call = 1; call < calls; ++call) {
    if (shapes(call) != shapes(0)) {
      throw LayerError(layer, fmt::format("has been called with different shapes, so its {} is "
                                          "ambiguous. Give the index of a call: {}(0).",
                                          attribute, attribute));
    }
  }
  return shapes(0);
}

Tensor MaskOf(const Tensor& tensor) { return tensor.mask(); }

}  // namespace

std::string Title(const Layer& layer) {
  return fmt::format("Layer \"{}\" ({})", layer.name(), layer.class_name());
}

void BlameOn(const Layer& layer, const std::function<std::string()>& failure,
             const std::function<void()>& action) {
  try {
    action();
  } catch (const LayerError&) {
    throw;
  } catch (const Error& error) {
    throw LayerError(layer, fmt::format("{}. {}", failure(), error.what()));
  }
}

std::vector<Member> OwnMembers(const Module& module) {
  return module.Flatten({.recursive = false, .key = [](const std::string&) { return ""; }});
}

std::vector<Variable> OwnWeights(const Module& module) {
  std::vector<Variable> own = OwnVariables(module);
  std::erase_if(own,
                [](const Variable& variable) { return tensor::StateOf(variable).is_random_state; });
  return own;
}

LayerState::LayerState(Layer& layer, LayerOptions options)
    : options(std::move(options)), layer_(layer) {
  if (const std::optional<Shape>& sample = this->options.input_shape) {
    if (this->options.batch_input_shape) {
      throw Error("A layer takes input_shape or batch_input_shape, but not both.");
    }
    this->options.batch_input_shape = ir::Join({this->options.batch_size.value_or(kNone)}, *sample);
  }
}

void LayerState::Describe(OptionList& list) {
  DTypePolicy given(options.dtype, policy);
  Regularizer activity = options.activity_regularizer;
  list("trainable", options.trainable)("dtype", given)("activity_regularizer", activity);
  list.Only("autocast", autocast);
  options.dtype = given.dtype();
  policy = given.name();
  options.activity_regularizer = activity;
  layer_.Describe(list);
}

Variable LayerState::RandomState() {
  if (!random_state) layer_.SeedRandomState(std::nullopt);
  return random_state;
}

TrainableState::TrainableState(Layer& root) : root_(&root), root_trainable_(root.trainable()) {
  for (const Ref<Module>& module : root.submodules()) {
    if (const auto layer = module.As<Layer>()) layers_.emplace_back(layer, layer->trainable());
  }
  for (const Variable& weight : root.weights()) weights_.emplace_back(weight, weight.trainable());
}

void TrainableState::Restore() const {
  const auto restore = [](Layer& layer, bool trainable) {
    if (std::exchange(LayerState::Of(layer).options.trainable, trainable) == trainable) return;
    for (const Variable& weight : OwnWeights(layer)) {
      weight.set_trainable(trainable && tensor::StateOf(weight).options.trainable);
    }
  };
  restore(*root_, root_trainable_);
  for (const auto& [layer, trainable] : layers_) restore(*layer, trainable);
  for (const auto& [weight, trainable] : weights_) weight.set_trainable(trainable);
}

void TrainableState::With(const std::function<void()>& function) const {
  // Models may share layers. The steps that run under this are C++ alone, and only being traced.
  static std::recursive_mutex mutex;
  const std::lock_guard lock(mutex);
  if (root_ == nullptr) return function();
  const TrainableState present(*root_);
  Restore();
  try {
    function();
  } catch (...) {
    present.Restore();
    throw;
  }
  present.Restore();
}

}  // namespace graph

using graph::LayerError;

Layer::Layer(LayerOptions options)
    : Module(options.name),
      state_(std::make_unique<graph::LayerState>(*this, std::move(options))) {}

Layer::~Layer() = default;

void Layer::Made() {
  Module::Made();
  OptionList checks;
  graph::BlameOn(*this, [] { return "cannot be made"; }, [&] { state_->Describe(checks); });
  if (!trainable()) set_trainable(false);
}

const RuntimeOptions& Layer::runtime_options() const { return state_->runtime_options; }
void Layer::set_runtime_options(const RuntimeOptions& options) {
  state_->runtime_options = options;
}
bool Layer::built() const { return state_->built; }
const TensorSpecs& Layer::build_specs() const { return state_->build_specs; }
DType Layer::dtype() const { return ComputedAs(state_->options.dtype.value_or(DType::kFloat32)); }
const std::vector<InputSpec>& Layer::input_spec() const { return state_->input_spec; }
void Layer::set_input_spec(std::vector<InputSpec> specs) { state_->input_spec = std::move(specs); }
void Layer::set_input_spec(InputSpec spec) { state_->input_spec = {std::move(spec)}; }
bool Layer::supports_masking() const { return state_->supports_masking; }
void Layer::set_supports_masking(bool supports) { state_->supports_masking = supports; }
void Layer::set_autocast(bool autocast) { state_->autocast = autocast; }
bool Layer::trainable() const { return state_->options.trainable; }

const std::optional<Shape>& Layer::batch_input_shape() const {
  return state_->options.batch_input_shape;
}

const Regularizer& Layer::activity_regularizer() const {
  return state_->options.activity_regularizer;
}

void Layer::set_trainable(bool trainable) {
  graph::ForEachModule(*this, [&](const Module& module) {
    if (const auto* layer = dynamic_cast<const Layer*>(&module)) {
      layer->state_->options.trainable = trainable;
    }
    for (const Variable& weight : graph::OwnWeights(module)) {
      if (tensor::StateOf(weight).options.trainable) weight.set_trainable(trainable);
    }
  });
}

Variable Layer::AddWeight(const std::string& name, Shape shape, Initializer initializer) {
  return AddWeight(name, std::move(shape), std::move(initializer), WeightOptions());
}

Variable Layer::AddWeight(const std::string& name, Shape shape, Initializer initializer,
                          WeightOptions options) {
  if (tensor::Tracing() && built()) {
    throw LayerError(*this,
                     "adds a weight in Call, which runs again for each new shape. Add it in "
                     "Build.");
  }
  const auto make = [&] {
    return Variable(
        name, std::move(shape),
        {initializer.function(), options.regularizer.function(), options.constraint.function(),
         options.dtype.value_or(dtype()), options.trainable});
  };
  const Variable weight = state_->building ? make() : WithNameScope(make);
  if (!trainable()) weight.set_trainable(false);
  // Keras lets weights share a name, but members may not.
  const std::vector<Member> members = graph::OwnMembers(*this);
  const auto is_taken = [&](const std::string& key) {
    return std::ranges::any_of(members,
                               [&](const Member& member) { return member.path[0] == key; });
  };
  int number = 0;
  while (is_taken(graph::Numbered(name, number))) ++number;
  return Track(graph::Numbered(name, number), weight);
}

void Layer::SeedRandomState(std::optional<int64_t> seed) {
  state_->random_state = Track("seed_generator_state", tensor::NewRandomState(seed));
}

std::vector<Variable> Layer::weights() const { return graph::Gather(*this, graph::OwnWeights); }
std::vector<Variable> Layer::variables() const { return graph::Gather(*this, graph::OwnVariables); }

std::vector<Variable> Layer::trainable_weights() const {
  std::vector<Variable> found = weights();
  std::erase_if(found, [&](const Variable& weight) { return !trainable() || !weight.trainable(); });
  return found;
}

std::vector<Variable> Layer::non_trainable_weights() const {
  std::vector<Variable> found = weights();
  std::erase_if(found, [&](const Variable& weight) { return trainable() && weight.trainable(); });
  return found;
}

std::vector<Array> Layer::GetWeights() const {
  std::vector<Array> values;
  for (const Variable& weight : weights()) values.push_back(weight.value());
  return values;
}

void Layer::SetWeights(const std::vector<Array>& values) {
  const std::vector<Variable> own = weights();
  if (values.size() != own.size()) {
    throw LayerError(*this, fmt::format("has {} weights, but was given {}.{}", own.size(),
                                        values.size(), built() ? "" : " Build it first."));
  }
  for (size_t i = 0; i < own.size(); ++i) {
    if (values[i].shape() != own[i].shape()) {
      throw LayerError(*this, fmt::format("needs the shape {} for \"{}\", but was given {}.",
                                          ShapeToString(own[i].shape()), own[i].path(),
                                          ShapeToString(values[i].shape())));
    }
  }
  for (size_t i = 0; i < own.size(); ++i) own[i].Assign(values[i]);
}

int64_t Layer::CountParams() const {
  if (!built()) throw LayerError(*this, "is not built yet. Call it, or BuildFor its input shape.");
  int64_t count = 0;
  for (const Variable& weight : weights()) count += ElementCount(weight.shape());
  return count;
}

Nodes Layer::inbound_nodes() const { return graph::Alive(state_->inbound_nodes); }
Nodes Layer::outbound_nodes() const { return graph::Alive(state_->outbound_nodes); }

Tensors Layer::input(std::optional<int> node_index) const {
  const auto node = graph::NodeAt(*this, node_index, "input");
  // An InputLayer's input is its output, as in Keras.
  return node->input_tensors().empty() ? node->output_tensors() : node->input_tensors();
}

Tensors Layer::output(std::optional<int> node_index) const {
  return graph::NodeAt(*this, node_index, "output")->output_tensors();
}

Tensors Layer::input_mask(std::optional<int> node_index) const {
  return input(node_index).Map(graph::MaskOf);
}

Tensors Layer::output_mask(std::optional<int> node_index) const {
  return output(node_index).Map(graph::MaskOf);
}

Shapes Layer::input_shape(std::optional<int> node_index) const {
  return graph::CommonShapes(*this, node_index, &Layer::input, "input_shape");
}

Shapes Layer::output_shape(std::optional<int> node_index) const {
  return graph::CommonShapes(*this, node_index, &Layer::output, "output_shape");
}

Config Layer::GetConfig() const {
  Config config = {{"name", name()}};
  OptionList list(nullptr, &config);
  graph::BlameOn(*this, [] { return "cannot be saved"; }, [&] { state_->Describe(list); });
  if (!activity_regularizer()) config.Take("activity_regularizer");
  return config;
}

void Layer::Configure(const Config& config) {
  if (config["name"].is_string()) {
    set_name(config.Get<std::string>("name"));
    graph::ReserveName(name());
  }
  graph::BlameOn(
      *this, [] { return "cannot be loaded"; },
      [&] {
        OptionList list(&config, nullptr);
        list.Ignore("name").Ignore("batch_input_shape").Ignore("input_shape");
        if (config["batch_input_shape"].is_list()) {
          state_->options.batch_input_shape = graph::ShapeFromConfig(config["batch_input_shape"]);
        } else if (config["input_shape"].is_list()) {
          state_->options.batch_input_shape =
              ir::Join({kNone}, graph::ShapeFromConfig(config["input_shape"]));
        }
        state_->Describe(list);
        list.RefuseOthers();
      });
  if (!trainable()) set_trainable(false);
}

void Layer::Build(const Shape& /*input*/) {}

void Layer::Build(const Shapes& inputs) {
  const std::vector<Shape> flat = inputs.Flatten();
  if (!flat.empty()) Build(flat[0]);
}

void Layer::Build(const Shapes& inputs, const Arguments& /*arguments*/) { Build(inputs); }

Tensor Layer::Call(const Tensor& /*input*/) { throw LayerError(*this, "does not override Call."); }

Tensors Layer::Call(const Tensors& inputs) {
  const std::vector<Tensor> flat = inputs.Flatten();
  if (flat.size() != 1) {
    throw LayerError(*this, fmt::format("expects 1 input, but got {}.", flat.size()));
  }
  return Call(flat[0]);
}

Tensors Layer::Call(const Tensors& inputs, const Arguments& arguments) {
  if (const std::vector<std::string> names = arguments.names(); !names.empty()) {
    throw LayerError(*this, fmt::format("takes no argument \"{}\".", names[0]));
  }
  return Call(inputs);
}

void Layer::Describe(OptionList& /*options*/) {}

Tensors Layer::ComputeMask(const Tensors& inputs) {
  const std::vector<Tensor> flat = inputs.Flatten();
  return supports_masking() && !flat.empty() ? flat[0].mask() : Tensors();
}

}  // namespace kerf
