// An op as a node of the layer graph, under the class name and config that keras.ops gives it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/keras_values.h"
#include "kerf/graph/layer.h"

namespace kerf::graph {

// What an op does when there is no trace. On symbolic operands it records a node, and on concrete
// ones it runs. Either way it is then traced through its row in the table of operations/.
Tensors RecordAll(std::string_view class_name, const Tensors& operands, Config parameters = {},
                  const Arguments& arguments = {});
Tensor Record(std::string_view class_name, const Tensors& operands, Config parameters = {},
              const Arguments& arguments = {});

// In a trace: what is left of a division that truncates. It has the sign of x, unlike Mod's.
Tensor Fmod(const Tensor& x, const Tensor& y);
// The sum of OneHot(indices, classes) × weights over axis 1, or over the only axis. Its time goes
// with the indices plus the classes, and not with their product.
Tensor CountIndices(const Tensor& indices, int64_t classes, const Tensor& weights);

struct OperationRow;

// Its inputs are the list of Keras's positional arguments, with numbers as constant tensors.
class Operation final : public Layer {
 public:
  static bool Exists(std::string_view class_name);

  Operation(std::string_view class_name, Config parameters);

  std::string module_name() const;
  // How many positional arguments are inputs; argument_names() names any that follow.
  size_t operand_count() const;
  // Early versions of Keras 3 passed to the call some of what they now give the constructor.
  void TakeParameters(Arguments& arguments);

  std::string class_name() const override;
  Config GetConfig() const override;
  std::vector<std::string> argument_names() const override;

 private:
  using Layer::Call;
  Tensors Call(const Tensors& inputs, const Arguments& arguments) override;

  const OperationRow& row_;
  Config parameters_;
};

inline bool IsOperation(const Layer& layer) {
  return dynamic_cast<const Operation*>(&layer) != nullptr;
}

}  // namespace kerf::graph
