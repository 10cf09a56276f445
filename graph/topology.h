// The nodes between a network's inputs and outputs: checked, ordered, and ready to be replayed.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "graph/call_stack.h"
#include "graph/symbolic.h"
#include "kerf/graph/network.h"

namespace kerf::graph {

// The nodes that `tensors` come from, each after its own sources, short of those tensors for which
// `is_boundary` holds. `on_entry` sees them in depth-first order. Neither needs to be given.
Nodes Ancestors(const std::vector<Tensor>& tensors,
                const std::function<bool(const Tensor&)>& is_boundary,
                const std::function<void(const Node&)>& on_entry = {});

// The layer that made a symbolic tensor.
const Ref<Layer>& ProducerOf(const Tensor& tensor);

class Topology {
 public:
  // `attached` are losses and metrics, which are computed as the outputs are.
  Topology(Tensors inputs, Tensors outputs, std::vector<Effect> attached = {});

  // Null unless `layer` is a network and a graph.
  static const Topology* Of(const Layer& layer);
  static void Attach(Network& network, Effect effect);

  const Tensors& inputs() const { return inputs_; }
  const Tensors& outputs() const { return outputs_; }
  const std::vector<Effect>& attached() const { return attached_; }

  // Each after its sources.
  const Nodes& nodes() const { return nodes_; }
  const std::vector<Nodes>& nodes_by_depth() const { return nodes_by_depth_; }
  const std::vector<std::vector<Ref<Layer>>>& layers_by_depth() const { return layers_by_depth_; }
  // From the deepest on, ops included. Keras's files and lists of weights are in this order.
  const std::vector<Ref<Layer>>& layers() const { return layers_; }
  // A layer's calls within this graph, the earliest first.
  const Nodes& CallsOf(const Layer& layer) const { return calls_.at(&layer); }
  int CallIndexOf(const Node& node) const;

  // Calls the layers on other tensors, one for each flattened input, in the current trace.
  Tensors Replay(const std::vector<Tensor>& inputs) const;

 private:
  std::vector<Tensor> Targets() const;
  void CheckEnds() const;
  void StartFromNewInputs();
  void Order();
  void CheckLayers() const;

  Tensors inputs_, outputs_;
  std::vector<Effect> attached_;
  Nodes nodes_;
  std::vector<Nodes> nodes_by_depth_;
  std::vector<std::vector<Ref<Layer>>> layers_by_depth_;
  std::vector<Ref<Layer>> layers_;
  std::unordered_map<const Layer*, Nodes> calls_;
  bool makes_masks_ = false;
};

}  // namespace kerf::graph
