// An op as a node of the layer graph, under the class name and config that keras.ops gives it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/keras_values.h"
#include "kerf/graph/layer.h"

namespace kerf::graph {

struct OperationRow;

// Its inputs are the list of Keras's positional arguments, with numbers as constant tensors.
class Operation final : public Layer {
 public:
  static bool Exists(std::string_view class_name);
  // Calls a new one on symbolic operands. Each setting goes where Keras has it: to the constructor,
  // or to the call.
  static Tensors Record(std::string_view class_name, const Tensors& operands, Config settings);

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
