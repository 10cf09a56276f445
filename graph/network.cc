#include "kerf/graph/network.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "graph/graph_config.h"
#include "graph/layer_state.h"
#include "graph/naming.h"
#include "graph/operation.h"
#include "graph/round_trip.h"
#include "graph/topology.h"
#include "graph/weight_paths.h"
#include "kerf/graph/registry.h"
#include "kerf/tensor/ops.h"

namespace kerf {
namespace {

using graph::LayerError;
using graph::LayerState;

std::vector<std::string> ProducerNames(const std::vector<Tensor>& tensors) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const Tensor& tensor : tensors) names.push_back(graph::ProducerOf(tensor)->name());
  return names;
}

std::string Quoted(const std::vector<std::string>& names) {
  constexpr size_t kMostToList = 20;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostToList); ++i) {
    text += fmt::format("{}\"{}\"", i == 0 ? "" : ", ", names[i]);
  }
  return names.size() > kMostToList ? text + ", ..." : text;
}

// The given inputs in the flattened order of the declared ones.
std::vector<Tensor> MatchInputs(const Network& network, const Tensors& given) {
  const Tensors declared = network.input();
  const std::vector<std::string> names = network.input_names();
  std::vector<Tensor> flat;
  if (!given.is_map() || given.keys() == declared.keys()) {
    flat = given.Flatten();
  } else if (std::ranges::is_permutation(given.keys(), names)) {
    for (const std::string& name : names) flat.push_back(given[name]);
  } else {
    throw LayerError(network, fmt::format("expects the inputs {}, but got {}.",
                                          Quoted(declared.is_map() ? declared.keys() : names),
                                          Quoted(given.keys())));
  }
  if (flat.size() != names.size()) {
    throw LayerError(network,
                     fmt::format("expects {} input{} ({}), but got {}.", names.size(),
                                 names.size() == 1 ? "" : "s", Quoted(names), flat.size()));
  }
  return flat;
}

// As in Keras, a last axis of size 1 may be there or not, and the batch may have any size.
Tensor Conform(const Network& network, const Tensor& given, const Tensor& declared) {
  Tensor x = given.dtype() == declared.dtype() ? given : Cast(given, declared.dtype());
  if (x.rank() == declared.rank() + 1 && x.size(-1) == 1) x = Squeeze(x, -1);
  if (x.rank() == declared.rank() - 1 && declared.shape(-1) == 1) x = ExpandDims(x, -1);
  bool fits = x.rank() == declared.rank();
  for (int axis = 1; fits && axis < x.rank(); ++axis) {
    fits = declared.shape(axis) == kNone || x.shape(axis) == declared.shape(axis) ||
           x.shape(axis) == kNone;
  }
  if (!fits) {
    throw LayerError(
        network,
        fmt::format("expects shape {} for its input \"{}\", but got {}.{}",
                    ShapeToString(declared.shape()), graph::ProducerOf(declared)->name(),
                    ShapeToString(given.shape()),
                    given.rank() + 1 == declared.rank() ? " Is the batch axis missing?" : ""));
  }
  return x.Is(given) ? x : x.WithMask(given.mask());
}

Config StoredConfig(const Network& network) {
  return formats::ToStoredForm(graph::SerializeFaithfully(network));
}

Ref<Network> NetworkFrom(const Config& serialized) {
  const Ref<Layer> layer = DeserializeLayer(formats::FromStoredForm(serialized));
  if (!layer.As<Network>()) throw LayerError(*layer, "is a single layer, and not a model.");
  return layer.As<Network>();
}

}  // namespace

Tensor Input(const Shape& shape, const InputOptions& options) {
  return Make<InputLayer>(shape, options)->tensor();
}

InputLayer::InputLayer(const Shape& shape, const InputOptions& options)
    : Layer({.dtype = options.dtype, .name = options.name}),
      batch_shape_(ir::Join({options.batch_size.value_or(kNone)}, shape)) {}

Tensor InputLayer::tensor() {
  if (!inbound_nodes().empty()) return output().leaf();
  const auto node = std::make_shared<const Node>(*this, Tensors(), CallOptions(),
                                                 Node::Output{{batch_shape_, element_type()}});
  LayerState::Of(*this).inbound_nodes.push_back(node);
  LayerState::Of(*this).built = true;
  return node->output_tensors().leaf();
}

DType InputLayer::element_type() const {
  return LayerState::Of(*this).options.dtype.value_or(DType::kFloat32);
}

Config InputLayer::GetConfig() const {
  return {{"batch_shape", graph::ShapeToConfig(batch_shape_)},
          {"dtype", DTypeName(element_type())},
          {"sparse", false},
          {"name", name()}};
}

void InputLayer::Describe(OptionList& options) {
  Config shape = graph::ShapeToConfig(batch_input_shape().value_or(batch_shape_));
  options("batch_shape", shape).Only("sparse", false).Only("ragged", false).Only("optional", false);
  batch_shape_ = graph::ShapeFromConfig(shape);
  options.Require(!batch_shape_.empty() && std::ranges::min(batch_shape_) >= kNone,
                  "Its shape needs a batch axis, and sizes that are not negative or else kNone");
}

Network::Network(const Tensors& inputs, const Tensors& outputs, LayerOptions options)
    : Layer(std::move(options)) {
  Connect(inputs, outputs);
}

Network::Network(LayerOptions options) : Layer(std::move(options)) {}

Network::~Network() = default;

void Network::Connect(const Tensors& inputs, const Tensors& outputs) {
  const tensor::TracePause pause;
  const bool first = !is_graph();
  // A Sequential that grows keeps its added losses.
  const bool grows = !first && std::ranges::equal(inputs.Flatten(), this->inputs(), &Tensor::Is);
  Adopt(std::make_shared<graph::Topology>(
      inputs, outputs, grows ? topology_->attached() : std::vector<graph::Effect>()));
  if (first && !trainable()) set_trainable(false);
}

void Network::Adopt(std::shared_ptr<const graph::Topology> topology) {
  topology_ = std::move(topology);
  LayerState& state = LayerState::Of(*this);
  state.built = true;
  state.autocast = false;
  state.build_specs = tensor::SpecsOf(topology_->inputs());
  state.programs.Clear();
  AddMember("layers", [this](Member at, std::vector<Member>& found) {
    at.path.emplace_back();
    for (size_t position = 0; const Ref<Layer>& layer : layers()) {
      at.path.back() = std::to_string(position++);
      at.module = layer;
      found.push_back(at);
    }
  });
}

const graph::Topology& Network::topology() const {
  if (topology_ == nullptr) {
    throw LayerError(*this,
                     "is not a graph of symbolic tensors: it either has its own Call, or has not "
                     "been given an input yet.");
  }
  return *topology_;
}

std::vector<Tensor> Network::inputs() const { return topology().inputs().Flatten(); }
std::vector<Tensor> Network::outputs() const { return topology().outputs().Flatten(); }
std::vector<std::string> Network::input_names() const { return ProducerNames(inputs()); }
std::vector<std::string> Network::output_names() const { return ProducerNames(outputs()); }
std::vector<Nodes> Network::nodes_by_depth() const { return topology().nodes_by_depth(); }

std::vector<std::vector<Ref<Layer>>> Network::layers_by_depth() const {
  return topology().layers_by_depth();
}

std::vector<Ref<Layer>> Network::layers() const {
  std::vector<Ref<Layer>> found;
  if (is_graph()) {
    found = topology_->layers();
    std::erase_if(found, [](const Ref<Layer>& layer) { return graph::IsOperation(*layer); });
    return found;
  }
  for (const Member& member : graph::OwnMembers(*this)) {
    if (const auto layer = member.module.As<Layer>()) found.push_back(layer);
  }
  return found;
}

Ref<Layer> Network::GetLayer(std::string_view name) const {
  std::vector<std::string> names;
  for (const Ref<Layer>& layer : layers()) {
    if (layer->name() == name) return layer;
    names.push_back(layer->name());
  }
  throw LayerError(*this, fmt::format("has no layer \"{}\". It has {}.", name,
                                      names.empty() ? "none" : Quoted(names)));
}

Ref<Layer> Network::GetLayer(int index) const {
  const std::vector<Ref<Layer>> all = layers();
  if (index < -std::ssize(all) || index >= std::ssize(all)) {
    throw LayerError(*this, fmt::format("has no layer {}: there are {}.", index, all.size()));
  }
  return index < 0 ? all.end()[index] : all[index];
}

Tensors Network::input(std::optional<int> node_index) const {
  return is_graph() && !node_index ? topology_->inputs() : Layer::input(node_index);
}

Tensors Network::output(std::optional<int> node_index) const {
  return is_graph() && !node_index ? topology_->outputs() : Layer::output(node_index);
}

Tensors Network::Call(const Tensors& inputs) {
  if (!is_graph()) return Layer::Call(inputs);
  std::vector<Tensor> flat = MatchInputs(*this, inputs);
  const std::vector<Tensor> declared = this->inputs();
  for (size_t i = 0; i < flat.size(); ++i) flat[i] = Conform(*this, flat[i], declared[i]);
  return topology_->Replay(flat);
}

std::string Network::class_name() const {
  const bool is_plain = is_graph() && !graph::HasClassName(typeid(*this));
  return is_plain ? "Functional" : Layer::class_name();
}

Config Network::GetConfig() const {
  const graph::SharingScope scope(*this);
  if (class_name() == "Functional") {
    Config config = {{"name", name()}, {"trainable", trainable()}};
    if (activity_regularizer()) {
      config.Set("activity_regularizer", activity_regularizer().GetConfig());
    }
    graph::WriteGraph(topology(), config);
    return config;
  }
  if (const std::vector<std::string> known = RegisteredLayers();
      !std::ranges::binary_search(known, class_name())) {
    throw LayerError(
        *this,
        fmt::format("is a subclass that has no config. List its options in Describe and "
                    "call RegisterLayer<{0}>(\"{0}\"), or keep its weights with SaveWeights.",
                    class_name()));
  }
  return Layer::GetConfig();
}

void Network::Configure(const Config& config) {
  if (!config.Has("input_layers")) return Layer::Configure(config);
  Config own;
  for (const auto& [key, value] : config.members()) {
    if (!graph::IsGraphKey(key)) own.Set(key, value);
  }
  // In this order each layer keeps the flag that the file gives it, whatever the model's.
  Layer::Configure(own);
  const graph::SharingScope scope(config);
  Adopt(graph::ReadGraph(config));
}

std::string Network::ToJson() const { return StoredConfig(*this).ToJson(); }
std::string Network::ToYaml() const { return StoredConfig(*this).ToYaml(); }
Ref<Network> Network::FromJson(std::string_view json) {
  return NetworkFrom(Config::FromJson(json));
}
Ref<Network> Network::FromYaml(std::string_view yaml) {
  return NetworkFrom(Config::FromYaml(yaml));
}
Ref<Network> Network::Clone() const { return NetworkFrom(graph::SerializeFaithfully(*this)); }

void Network::Save(const std::string& path) const {
  formats::WriteKerasFile(
      path, {.config = graph::SerializeFaithfully(*this), .weights = graph::ExportWeights(*this)});
}

void Network::SaveWeights(const std::string& path) const {
  if (!built()) throw LayerError(*this, "has no weights to save: it is not built yet.");
  formats::WriteWeightsFile(path, graph::ExportWeights(*this));
}

void Network::LoadWeights(const std::string& path, const LoadWeightsOptions& options) {
  graph::LoadWeights(*this, path, options);
}

}  // namespace kerf
