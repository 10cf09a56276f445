// A module that can be called: it builds its weights once, and its Call is a formula.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/graph/module.h"
#include "kerf/graph/named_function.h"
#include "kerf/graph/node.h"
#include "kerf/graph/option_list.h"
#include "kerf/runtime/options.h"
#include "kerf/tensor/variable.h"

// The options that every layer has. They end each layer's own struct of options, and are a macro
// because designated initializers cannot name the members of a base class.
#define KERF_LAYER_OPTIONS                                                               \
  ::kerf::Regularizer activity_regularizer{};                                            \
  std::optional<::kerf::Shape> input_shape{}; /* For the first layer of a Sequential. */ \
  std::optional<std::int64_t> batch_size{};                                              \
  std::optional<::kerf::Shape> batch_input_shape{};                                      \
  std::optional<::kerf::DType> dtype{};                                                  \
  std::vector<::kerf::Array> weights{}; /* Set as soon as the layer is built. */         \
  bool trainable = true;                                                                 \
  std::string name {}

namespace kerf {

namespace graph {
class LayerState;
}

struct LayerOptions {
  KERF_LAYER_OPTIONS;

  // The common part of any struct that ends with KERF_LAYER_OPTIONS.
  template <typename Options>
  static LayerOptions From(const Options& own) {
    return {own.activity_regularizer,
            own.input_shape,
            own.batch_size,
            own.batch_input_shape,
            own.dtype,
            own.weights,
            own.trainable,
            own.name};
  }
};

// What a layer demands of one input. An unknown size meets any demand.
struct InputSpec {
  std::optional<DType> dtype{};
  std::optional<Shape> shape{};
  std::optional<int> ndim{}, min_ndim{}, max_ndim{};
  std::map<std::int64_t, std::int64_t> axes{};  // The sizes of some axes.
};

// A value that a layer reports to Fit and Evaluate, which aggregate its elements over an epoch.
struct AddedMetric {
  enum Aggregation : std::uint8_t { kMean, kSum };

  std::string name;
  Tensor value;
  Aggregation aggregation = kMean;
};

struct Update {
  Variable variable;
  Tensor value;
};

class KERF_API Layer : public Module {
 public:
  explicit Layer(LayerOptions options = {});
  ~Layer() override;

  // Builds the layer if need be, and checks the inputs. On symbolic tensors a call records a node;
  // on arrays it compiles, once for each shape, and runs. Threads may share a layer to call it.
  Tensor operator()(const Tensors& inputs, const CallOptions& options = {});
  Array operator()(const Arrays& inputs, const CallOptions& options = {});
  // The same for a layer that has several outputs.
  Tensors Apply(const Tensors& inputs, const CallOptions& options = {});
  Arrays Apply(const Arrays& inputs, const CallOptions& options = {});

  // How calls on arrays are compiled.
  const RuntimeOptions& runtime_options() const;
  void set_runtime_options(const RuntimeOptions& options);

  // Builds the layer, and all that it calls, without running it. Shapes include the batch axis.
  void BuildFor(const Shape& input_shape);
  void BuildFor(const TensorSpecs& inputs);
  bool built() const;
  // What the layer was built for, or nothing.
  const TensorSpecs& build_specs() const;

  // The type of the weights, to which floating-point inputs are cast.
  DType dtype() const;
  // As given by the options input_shape and batch_size, or batch_input_shape.
  const std::optional<Shape>& batch_input_shape() const;
  const Regularizer& activity_regularizer() const;
  const std::vector<InputSpec>& input_spec() const;
  bool supports_masking() const;

  // Setting it reaches every layer inside. A compiled model sees it at its next Compile.
  bool trainable() const;
  void set_trainable(bool trainable);

  // In Keras 3's order: the layer's own, the trainable ones first, then those of each sublayer.
  std::vector<Variable> weights() const;
  std::vector<Variable> trainable_weights() const;
  std::vector<Variable> non_trainable_weights() const;
  // The weights, and the states of random draws.
  std::vector<Variable> variables() const override;
  std::vector<Array> GetWeights() const;
  // Changes nothing unless every array fits.
  void SetWeights(const std::vector<Array>& values);
  std::int64_t CountParams() const;

  // Inside Call, adds the sum of `loss` to what training minimises. A Network also takes a
  // symbolic tensor that depends on its inputs.
  void AddLoss(const Tensor& loss);
  // A loss that depends on no input, such as a penalty on weights. It is added once, for good.
  void AddLoss(std::function<Tensor()> loss);
  // Inside Call, or with a symbolic tensor on a Network.
  void AddMetric(const Tensor& value, const std::string& name,
                 AddedMetric::Aggregation aggregation = AddedMetric::kMean);
  // Inside Call, it is the same as variable.Assign(value).
  void AddUpdate(const Variable& variable, const Tensor& value);

  // What this layer and those inside it added. In a trace, that is in the latest outermost call.
  // Elsewhere it is in every node, as symbolic tensors; but after a call on arrays, the losses
  // are that call's.
  // The losses are scalars, and end with the regularizers' and others that depend on no input.
  std::vector<Tensor> losses() const;
  std::vector<AddedMetric> added_metrics() const;
  std::vector<Update> updates() const;
  // Those that can be reached from symbolic `inputs` or, given none, that depend on no input.
  std::vector<Tensor> GetLossesFor(const Tensors& inputs) const;
  std::vector<Update> GetUpdatesFor(const Tensors& inputs) const;

  // The calls of this layer, and the calls that use its outputs, as far as they are still alive.
  Nodes inbound_nodes() const;
  Nodes outbound_nodes() const;

  // Of one call. Without an index, it is an Error if there have been several.
  virtual Tensors input(std::optional<int> node_index = {}) const;
  virtual Tensors output(std::optional<int> node_index = {}) const;
  Tensors input_mask(std::optional<int> node_index = {}) const;
  Tensors output_mask(std::optional<int> node_index = {}) const;
  // Without an index, it is an Error if the calls differ in shape.
  Shapes input_shape(std::optional<int> node_index = {}) const;
  Shapes output_shape(std::optional<int> node_index = {}) const;

  // The options, as Keras writes them. See registry.h for the way back.
  virtual Config GetConfig() const;
  // Takes the options of a newly made layer from a config, and refuses any that it does not know.
  virtual void Configure(const Config& config);

  // The names of the arguments that Call takes, in the order in which a file may give them without
  // names. If there are any, others are refused.
  virtual std::vector<std::string> argument_names() const { return {}; }

 protected:
  // Override one Build, or none. It runs before the first Call; shapes include the batch axis.
  virtual void Build(const Shape& input);
  virtual void Build(const Shapes& inputs);
  virtual void Build(const Shapes& inputs, const Arguments& arguments);

  // Override one Call. It runs when a program is traced, and not each time that the program runs.
  virtual Tensor Call(const Tensor& input);
  virtual Tensors Call(const Tensors& inputs);
  virtual Tensors Call(const Tensors& inputs, const Arguments& arguments);

  // Lists the layer's own options, once, for GetConfig and Configure.
  virtual void Describe(OptionList& options);

  // One mask for each output that Call left without, or nothing. By default a layer that supports
  // masking passes on the mask of its first input, and any other layer drops it.
  virtual Tensors ComputeMask(const Tensors& inputs);

  // Inside Call, whether this is a training call.
  static bool training();

  // A weight whose type is not given has the layer's.
  struct WeightOptions {
    Regularizer regularizer{};
    Constraint constraint{};
    std::optional<DType> dtype{};
    bool trainable = true;
  };
  Variable AddWeight(const std::string& name, Shape shape, Initializer initializer = {});
  Variable AddWeight(const std::string& name, Shape shape, Initializer initializer,
                     WeightOptions options);

  // One spec for each flattened input.
  void set_input_spec(std::vector<InputSpec> specs);
  void set_input_spec(InputSpec spec);
  void set_supports_masking(bool supports);
  // Whether floating-point inputs are cast to dtype(), as they are by default.
  void set_autocast(bool autocast);
  // Seeds this layer's random draws, from the process's sequence if no seed is given.
  void SeedRandomState(std::optional<std::int64_t> seed);

  void Made() override;

 private:
  friend class graph::LayerState;
  std::unique_ptr<graph::LayerState> state_;
};

}  // namespace kerf
