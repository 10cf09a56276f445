#include "kerf/graph/node.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "graph/layer_state.h"

namespace kerf {

Arguments::Arguments(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) {
    if (entry.name == "training" || entry.name == "mask") {
      throw Error(
          fmt::format("Pass \"{0}\" as {{.{0} = ...}}, and not as an argument.", entry.name));
    }
    if (entry.tensors.empty()) {
      values.Set(entry.name, entry.value);
    } else {
      tensors[entry.name] = entry.tensors;
    }
  }
}

Tensor Arguments::tensor(const std::string& name) const {
  const auto found = tensors.find(name);
  return found == tensors.end() ? Tensor() : found->second.leaf();
}

std::vector<std::string> Arguments::names() const {
  std::vector<std::string> all;
  all.reserve(tensors.size() + values.size());
  for (const auto& [name, given] : tensors) all.push_back(name);
  if (values.is_null()) return all;
  for (const auto& [name, given] : values.members()) all.push_back(name);
  return all;
}

Node::Node(Ref<Layer> layer, Tensors inputs, CallOptions options, Nest<Output> outputs)
    : layer_(std::move(layer)),
      inputs_(std::move(inputs)),
      options_(std::move(options)),
      outputs_(std::move(outputs)) {
  static std::atomic<uint64_t> last_id = 0;
  id_ = ++last_id;
}

// Left to itself, each node of a chain would destroy the one before it a few stack frames deeper.
// The first node to go therefore takes over the inputs of all that follow it.
Node::~Node() {
  thread_local std::vector<graph::Invocation>* pending = nullptr;
  if (pending != nullptr) {
    pending->push_back({std::move(inputs_), std::move(options_)});
    return;
  }
  std::vector<graph::Invocation> queue;
  queue.push_back({std::move(inputs_), std::move(options_)});
  pending = &queue;
  while (!queue.empty()) {
    [[maybe_unused]] const graph::Invocation released = std::move(queue.back());
    queue.pop_back();
  }
  pending = nullptr;
}

Tensors Node::output_tensors() const {
  int index = 0;
  return outputs_.Map([&](const Output& output) {
    return graph::Symbolic::Make(output.spec, shared_from_this(), graph::Symbolic::kOutput, index++,
                                 output.mask);
  });
}

std::vector<Tensor> Node::sources() const {
  std::vector<Tensor> found;
  const auto add = [&](const Tensor& tensor) {
    if (graph::Symbolic::Of(tensor) != nullptr) found.push_back(tensor);
  };
  inputs_.ForEach(add);
  options_.mask.ForEach(add);
  for (const auto& [name, tensors] : options_.arguments.tensors) tensors.ForEach(add);
  return found;
}

std::vector<Ref<Layer>> Node::inbound_layers() const {
  std::vector<Ref<Layer>> layers;
  for (const Tensor& source : sources()) {
    layers.push_back(graph::Symbolic::Of(source)->node->layer_);
  }
  return layers;
}

std::vector<int> Node::node_indices() const {
  std::vector<int> indices;
  for (const Tensor& source : sources()) {
    const auto& producer = graph::Symbolic::Of(source)->node;
    const Nodes calls = producer->layer_->inbound_nodes();
    indices.push_back(static_cast<int>(std::ranges::find(calls, producer) - calls.begin()));
  }
  return indices;
}

std::vector<int> Node::tensor_indices() const {
  std::vector<int> indices;
  for (const Tensor& source : sources()) {
    indices.push_back(graph::Symbolic::Of(source)->index);
  }
  return indices;
}

}  // namespace kerf
