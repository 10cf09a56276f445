// One call of a layer on symbolic tensors, with all that the call was given.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/graph/ref.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

class Layer;

// A call's keyword arguments, each either tensors or plain data: {{"value", v}, {"scale", 0.5}}.
struct KERF_API Arguments {
  struct Entry {
    template <typename T>
    Entry(std::string name, T given) : name(std::move(name)) {
      if constexpr (std::is_convertible_v<T, Config>) {
        value = std::move(given);
      } else if constexpr (std::is_same_v<T, Array>) {
        tensors = Tensor(std::move(given));
      } else {
        tensors = std::move(given);
      }
    }
    std::string name;
    Tensors tensors;
    Config value;
  };

  Arguments() = default;
  Arguments(std::initializer_list<Entry> entries);

  // The tensor of that name, or no tensor.
  Tensor tensor(const std::string& name) const;
  std::vector<std::string> names() const;

  std::map<std::string, Tensors> tensors;
  Config values;  // Read them with values.Get("scale", 1.0).
};

struct CallOptions {
  // Binds this call, and the calls inside it, whether the model is being fitted or not.
  std::optional<bool> training{};
  // One mask for each input, in place of those that the inputs carry.
  Tensors mask{};
  Arguments arguments{};
};

// Tensors keep the node that made them alive, and a node its layer and its inputs.
class KERF_API Node : public std::enable_shared_from_this<Node> {
 public:
  // Internal.
  struct Output {
    TensorSpec spec;
    std::optional<Shape> mask;
  };

  // Internal.
  Node(Ref<Layer> layer, Tensors inputs, CallOptions options, Nest<Output> outputs);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  // The layer that was called.
  const Ref<Layer>& outbound_layer() const { return layer_; }
  const CallOptions& call_options() const { return options_; }
  const Tensors& input_tensors() const { return inputs_; }
  Tensors output_tensors() const;

  // The symbolic tensors among the inputs, the mask and the arguments, in that order.
  std::vector<Tensor> sources() const;
  // For each source: the layer that made it, in which of its calls, and as which of the outputs.
  std::vector<Ref<Layer>> inbound_layers() const;
  std::vector<int> node_indices() const;
  std::vector<int> tensor_indices() const;

  // Later nodes have larger ids.
  std::uint64_t id() const { return id_; }

 private:
  Ref<Layer> layer_;
  Tensors inputs_;
  CallOptions options_;
  Nest<Output> outputs_;
  std::uint64_t id_;
};

using Nodes = std::vector<std::shared_ptr<const Node>>;

}  // namespace kerf
