// A layer made of layers: a graph from inputs to outputs, or a subclass with its own Call.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf {

namespace graph {
class Topology;
}

struct InputOptions {
  std::optional<std::int64_t> batch_size{};
  DType dtype = DType::kFloat32;
  std::string name{};
};

// A symbolic tensor to start a graph from. The shape leaves out the batch axis, and may hold kNone.
KERF_API Tensor Input(const Shape& shape, const InputOptions& options = {});

// The layer behind an Input.
class KERF_API InputLayer final : public Layer {
 public:
  InputLayer() = default;
  InputLayer(const Shape& shape, const InputOptions& options);

  // The tensor that Input would have returned.
  Tensor tensor();

  std::string class_name() const override { return "InputLayer"; }
  Config GetConfig() const override;

 private:
  void Describe(OptionList& options) override;
  // Unlike dtype(), it may be a narrow float.
  DType element_type() const;

  Shape batch_shape_;
};

struct SummaryOptions {
  int line_length = 0;  // By default, as wide as the contents.
  // Where each column ends: as a fraction of the line, or in characters if the last is above 1.
  std::vector<double> positions{};
  // Takes each line, in place of the standard output.
  std::function<void(const std::string& line)> print_fn{};
  bool expand_nested = false;
  bool show_trainable = false;
};

struct LoadWeightsOptions {
  // Matches layers by their names, rather than by the structure of the model. Layers that the file
  // lacks keep their weights.
  bool by_name = false;
  // Passes over a layer whose weights differ from the file's in number or shape.
  bool skip_mismatch = false;
};

class KERF_API Network : public Layer {
 public:
  // The inputs may also be tensors from the middle of a graph. Layers are shared, not copied.
  Network(const Tensors& inputs, const Tensors& outputs, LayerOptions options = {});
  // For a subclass, which overrides Call or else calls Connect.
  explicit Network(LayerOptions options = {});
  ~Network() override;

  // Whether the network is a graph. The accessors from here to `layers` throw Error if it is not.
  bool is_graph() const { return topology_ != nullptr; }
  // The flattened input() and output().
  std::vector<Tensor> inputs() const;
  std::vector<Tensor> outputs() const;
  // The names of the layers that make them.
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;
  // A node's depth is its longest distance to an output. Ops count as layers here.
  std::vector<Nodes> nodes_by_depth() const;
  std::vector<std::vector<Ref<Layer>>> layers_by_depth() const;

  // A graph's layers from the deepest on, without its ops; or a subclass's, in tracking order.
  virtual std::vector<Ref<Layer>> layers() const;
  Ref<Layer> GetLayer(std::string_view name) const;
  Ref<Layer> GetLayer(int index) const;  // A negative index counts from the end.

  // Without an index, the graph's own inputs and outputs.
  Tensors input(std::optional<int> node_index = {}) const override;
  Tensors output(std::optional<int> node_index = {}) const override;

  void Summary(const SummaryOptions& options = {}) const;

  // "Functional" for a graph whose class is not registered.
  std::string class_name() const override;
  Config GetConfig() const override;
  void Configure(const Config& config) override;
  std::string ToJson() const;
  std::string ToYaml() const;
  static Ref<Network> FromJson(std::string_view json);
  static Ref<Network> FromYaml(std::string_view yaml);
  // The same architecture, with new layers and fresh weights.
  Ref<Network> Clone() const;

  // Writes a .keras file, which LoadModel opens.
  virtual void Save(const std::string& path) const;
  // Writes a .weights.h5 file.
  virtual void SaveWeights(const std::string& path) const;
  // Reads the weights of any Keras file. After an Error, no weight has changed.
  virtual void LoadWeights(const std::string& path, const LoadWeightsOptions& options = {});

 protected:
  // Makes the network a graph, or another graph than it was.
  void Connect(const Tensors& inputs, const Tensors& outputs);

  using Layer::Call;
  // Runs the graph. Inputs may be given as they were declared, as a flat list, or by name.
  Tensors Call(const Tensors& inputs) override;

 private:
  friend class graph::Topology;
  const graph::Topology& topology() const;
  void Adopt(std::shared_ptr<const graph::Topology> topology);

  std::shared_ptr<const graph::Topology> topology_;
};

}  // namespace kerf
