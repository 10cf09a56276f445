#include "graph/topology.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "graph/layer_state.h"

namespace kerf::graph {
namespace {

// Tells symbolic tensors apart.
using Key = std::tuple<const Node*, Symbolic::Role, int>;

Key KeyOf(const Tensor& tensor) {
  const Symbolic& symbolic = *Symbolic::Of(tensor);
  return {symbolic.node.get(), symbolic.role, symbolic.index};
}

const std::shared_ptr<const Node>& NodeOf(const Tensor& tensor) {
  return Symbolic::Of(tensor)->node;
}

bool IsInput(const Node& node) { return node.input_tensors().empty() && node.sources().empty(); }

bool HasMask(const Tensor& tensor) { return static_cast<bool>(tensor.mask()); }

// What each symbolic tensor has become in a replay.
//
// A tensor has two masks in Keras. The one that it carries at run time is taken off it by any
// MultiHeadAttention that it is given to. The declared one is worked out while the graph is built,
// where that does not happen, and is recorded in each plain call of a layer that reads a mask.
class Substitution {
 public:
  void Set(const Tensor& from, const Tensor& to) { entries_[KeyOf(from)] = {to, Tensor()}; }
  bool Has(const Tensor& tensor) const { return entries_.contains(KeyOf(tensor)); }

  Tensor operator()(const Tensor& tensor) const {
    const Symbolic* symbolic = Symbolic::Of(tensor);
    if (symbolic == nullptr) return tensor;
    if (Has(tensor)) return entries_.at(KeyOf(tensor)).tensor;
    const Entry& owner = entries_.at({symbolic->node.get(), Symbolic::kOutput, symbolic->index});
    return owner.declared_mask ? owner.declared_mask : owner.first_mask;
  }

  void Run(const Nodes& nodes) {
    for (const auto& node : nodes) {
      if (!IsInput(*node)) Run(*node);
    }
  }

 private:
  struct Entry {
    Tensor tensor, declared_mask;
    Tensor first_mask = tensor.mask();
  };

  void Run(const Node& node) {
    Layer& layer = *node.outbound_layer();
    Invocation call = Invocation{node.input_tensors(), node.call_options()}.Map(std::cref(*this));
    const Tensors as_declared = WithDeclaredMasks(node);
    if (as_declared.is_leaf() && LayerState::Of(layer).reads_mask && call.options.mask.empty() &&
        call.options.arguments.names().empty() && !call.options.training) {
      call.options.mask = as_declared.leaf().mask();
    }
    const std::vector<Tensor> results = layer.Apply(call.inputs, call.options).Flatten();
    if (results.size() != node.output_tensors().Flatten().size()) {
      throw LayerError(layer, "returned another number of outputs than when the model was made.");
    }
    std::vector<Tensor> declared;
    if (!as_declared.empty()) declared = LayerState::Of(layer).ComputeMask(as_declared).Flatten();
    // A model declares none, and any other layer what it would have given but for the attention.
    for (size_t i = declared.size(); i < results.size(); ++i) {
      declared.push_back(Topology::Of(layer) == nullptr ? results[i].mask() : Tensor());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      entries_.try_emplace({&node, Symbolic::kOutput, i}, Entry{results[i], declared[i]});
    }
  }

  // The node's inputs, or nothing if all carry the masks that were declared.
  Tensors WithDeclaredMasks(const Node& node) const {
    bool differs = false;
    const Tensors inputs = node.input_tensors().Map([&](const Tensor& input) {
      if (!tensor::Tracing() || Symbolic::Of(input) == nullptr || !Has(input))
        return (*this)(input);
      const Entry& entry = entries_.at(KeyOf(input));
      const Tensor carried = entry.tensor.mask();
      if (!entry.declared_mask || (carried && carried.Is(entry.declared_mask))) {
        return entry.tensor;
      }
      differs = true;
      return entry.tensor.WithMask(entry.declared_mask);
    });
    return differs ? inputs : Tensors();
  }

  std::map<Key, Entry> entries_;
};

[[noreturn]] void ThrowDisconnected(const Node& input) {
  std::string users;
  for (const auto& user : input.outbound_layer()->outbound_nodes()) {
    users += fmt::format("{}\"{}\"", users.empty() ? ", which feeds " : " and ",
                         user->outbound_layer()->name());
  }
  throw Error(fmt::format(
      "The graph is disconnected: the outputs depend on \"{}\"{}, but it is not among the model's "
      "inputs.",
      input.outbound_layer()->name(), users));
}

}  // namespace

Nodes Ancestors(const std::vector<Tensor>& tensors,
                const std::function<bool(const Tensor&)>& is_boundary,
                const std::function<void(const Node&)>& on_entry) {
  struct Visit {
    std::shared_ptr<const Node> node;
    std::vector<Tensor> sources;
    size_t next = 0;
  };
  Nodes finished;
  std::unordered_set<const Node*> entered;
  std::vector<Visit> stack = {{nullptr, tensors}};  // A chain may be too deep for recursion.
  while (!stack.empty()) {
    Visit& visit = stack.back();
    if (visit.next == visit.sources.size()) {
      if (visit.node != nullptr) finished.push_back(visit.node);
      stack.pop_back();
      continue;
    }
    const Tensor source = visit.sources[visit.next++];
    if ((is_boundary && is_boundary(source)) || !entered.insert(NodeOf(source).get()).second) {
      continue;
    }
    if (on_entry) on_entry(*NodeOf(source));
    stack.push_back({NodeOf(source), NodeOf(source)->sources()});
  }
  return finished;
}

const Ref<Layer>& ProducerOf(const Tensor& tensor) { return NodeOf(tensor)->outbound_layer(); }

Topology::Topology(Tensors inputs, Tensors outputs, std::vector<Effect> attached)
    : inputs_(std::move(inputs)), outputs_(std::move(outputs)), attached_(std::move(attached)) {
  CheckEnds();
  if (!std::ranges::all_of(inputs_.Flatten(),
                           [](const Tensor& x) { return IsInput(*NodeOf(x)); })) {
    StartFromNewInputs();
  }
  Order();
  CheckLayers();
}

const Topology* Topology::Of(const Layer& layer) {
  const auto* network = dynamic_cast<const Network*>(&layer);
  return network == nullptr ? nullptr : network->topology_.get();
}

void Topology::Attach(Network& network, Effect effect) {
  const Topology& old = network.topology();
  std::vector<Effect> attached = old.attached_;
  attached.push_back(std::move(effect));
  network.Adopt(std::make_shared<Topology>(old.inputs_, old.outputs_, std::move(attached)));
}

int Topology::CallIndexOf(const Node& node) const {
  const Nodes& calls = CallsOf(*node.outbound_layer());
  return static_cast<int>(std::ranges::lower_bound(calls, node.id(), {}, &Node::id) -
                          calls.begin());
}

Tensors Topology::Replay(const std::vector<Tensor>& inputs) const {
  Substitution substitution;
  size_t next = 0;
  inputs_.ForEach([&](const Tensor& input) { substitution.Set(input, inputs[next++]); });
  // Keras runs the nodes by depth, which decides who still sees a mask. Where there is none, depth
  // first keeps fewer values alive.
  if (makes_masks_ || std::ranges::any_of(inputs, HasMask)) {
    for (const Nodes& level : std::views::reverse(nodes_by_depth_)) substitution.Run(level);
  } else {
    substitution.Run(nodes_);
  }
  for (Effect effect : attached_) {
    effect.value = substitution(effect.value);
    CallStack::Current().Add(std::move(effect));
  }
  return outputs_.Map(substitution);
}

std::vector<Tensor> Topology::Targets() const {
  std::vector<Tensor> targets = outputs_.Flatten();
  for (const Effect& effect : attached_) targets.push_back(effect.value);
  return targets;
}

void Topology::CheckEnds() const {
  for (const auto& [role, tensors] : {std::pair("inputs", &inputs_), {"outputs", &outputs_}}) {
    const std::vector<Tensor> flat = tensors->Flatten();
    if (flat.empty() || !std::ranges::all_of(flat, Symbolic::Of)) {
      throw Error(fmt::format(
          "A model's {} must be symbolic tensors, which come from Input and from the layers that "
          "are called on it, and not arrays or tensors from a trace.",
          role));
    }
  }
  Substitution seen;
  inputs_.ForEach([&](const Tensor& input) {
    if (seen.Has(input)) {
      throw Error(
          fmt::format("\"{}\" is repeated among the model's inputs.", ProducerOf(input)->name()));
    }
    seen.Set(input, input);
  });
}

// A network always starts at InputLayers, so one that is cut out of a graph calls its layers again.
void Topology::StartFromNewInputs() {
  Substitution substitution;
  inputs_ = inputs_.Map([&](const Tensor& old) {
    Tensor input = old;
    if (!IsInput(*NodeOf(old))) {
      if (old.rank() == 0) throw Error("A model's input needs a batch axis.");
      input = Input({old.shape().begin() + 1, old.shape().end()}, {old.shape(0), old.dtype()});
    }
    substitution.Set(old, input);
    return input;
  });
  const Nodes nodes = Ancestors(Targets(), [&](const Tensor& x) { return substitution.Has(x); });
  for (const auto& node : nodes) {
    if (IsInput(*node)) ThrowDisconnected(*node);
  }
  substitution.Run(nodes);
  outputs_ = outputs_.Map(substitution);
}

// The details follow Keras's, on which the order of a file's weights depends.
void Topology::Order() {
  std::unordered_map<const Layer*, int> first_met;
  nodes_ = Ancestors(Targets(), {}, [&](const Node& node) {
    first_met.try_emplace(node.outbound_layer().get(), first_met.size());
  });
  std::unordered_set<const Node*> declared;
  inputs_.ForEach([&](const Tensor& input) {
    declared.insert(NodeOf(input).get());
    // An unused input is part of the model too.
    if (first_met.try_emplace(ProducerOf(input).get(), -1).second) nodes_.push_back(NodeOf(input));
  });

  std::unordered_map<const Node*, size_t> node_depths;
  Nodes in_order_met;
  const auto depth_of = [&](const std::shared_ptr<const Node>& node) -> size_t& {
    const auto [entry, is_new] = node_depths.try_emplace(node.get(), 0);
    if (is_new) in_order_met.push_back(node);
    return entry->second;
  };
  std::unordered_map<const Layer*, size_t> layer_depths;
  for (const auto& node : std::views::reverse(nodes_)) {
    if (IsInput(*node) && !declared.contains(node.get())) ThrowDisconnected(*node);
    size_t& depth = layer_depths[node->outbound_layer().get()];
    depth = depth_of(node) = std::max(depth, depth_of(node));
    if (depth >= nodes_by_depth_.size()) nodes_by_depth_.resize(depth + 1);
    for (const Tensor& source : node->sources()) {
      depth_of(NodeOf(source)) = std::max(depth_of(NodeOf(source)), depth + 1);
    }
  }
  for (const auto& node : in_order_met) nodes_by_depth_[node_depths[node.get()]].push_back(node);

  layers_by_depth_.resize(nodes_by_depth_.size());
  for (const auto& node : nodes_) {
    const Ref<Layer>& layer = node->outbound_layer();
    Nodes& calls = calls_[layer.get()];
    if (calls.empty()) layers_by_depth_[layer_depths[layer.get()]].push_back(layer);
    calls.push_back(node);
    makes_masks_ |= std::ranges::any_of(node->output_tensors().Flatten(), HasMask);
  }
  for (auto& [layer, calls] : calls_) std::ranges::sort(calls, {}, &Node::id);
  for (std::vector<Ref<Layer>>& level : std::views::reverse(layers_by_depth_)) {
    std::ranges::stable_sort(level, {}, [&](const Ref<Layer>& x) { return first_met[x.get()]; });
    std::ranges::copy(level, std::back_inserter(layers_));
  }
}

void Topology::CheckLayers() const {
  std::unordered_set<std::string_view> names;
  for (const Ref<Layer>& layer : layers_) {
    if (!names.insert(layer->name()).second) {
      throw Error(fmt::format(
          "The name \"{}\" is used by more than one layer of the model. Give each its own.",
          layer->name()));
    }
  }

  Tensor fixed;
  inputs_.ForEach([&](const Tensor& input) {
    if (input.rank() == 0 || input.shape(0) == kNone) return;
    if (fixed && fixed.shape(0) != input.shape(0)) {
      throw Error(fmt::format(
          "The inputs \"{}\" and \"{}\" have conflicting batch sizes, {} and {}.",
          ProducerOf(fixed)->name(), ProducerOf(input)->name(), fixed.shape(0), input.shape(0)));
    }
    fixed = input;
  });

  std::vector<Tensor> used = Targets();
  for (const auto& node : nodes_) std::ranges::copy(node->sources(), std::back_inserter(used));
  for (const Tensor& tensor : used) {
    if (Symbolic::Of(tensor)->role == Symbolic::kEffect) {
      throw LayerError(*ProducerOf(tensor),
                       "added a loss, metric or update that is now used as a tensor of the graph. "
                       "It reaches training as it is; to compute with it, return it from Call.");
    }
  }
}

}  // namespace kerf::graph
