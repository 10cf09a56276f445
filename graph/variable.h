// State that outlives a call: weights, moving averages, an optimizer's slots.
#pragma once

#include <string>

#include "kerf/graph/named_function.h"
#include "kerf/graph/tensor.h"
#include "kerf/ir/api.h"

namespace kerf {

struct VariableOptions {
  Initializer initializer{};  // By default "glorot_uniform" for floats, and otherwise zeros.
  Regularizer regularizer{};
  Constraint constraint{};
  DType dtype = DType::kFloat32;
  bool trainable = true;
};

// A handle: copies are the same variable. In an op it is a tensor that has its current value.
class KERF_API Variable : public Tensor {
 public:
  Variable() = default;
  // The initializer runs when the value is first needed, and never if Assign comes first.
  Variable(std::string name, Shape shape, VariableOptions options = {});
  // Copies `value`, and takes its type.
  Variable(std::string name, const Array& value, VariableOptions options = {});

  const std::string& name() const;
  // The name after the name scope in which the variable was made: "encoder/dense/kernel".
  const std::string& path() const;

  bool trainable() const;
  void set_trainable(bool trainable) const;
  const Regularizer& regularizer() const;
  const Constraint& constraint() const;

  // A copy of the numbers.
  Array value() const { return ToArray(); }
  // The value as it is now, which later assignments leave alone.
  Tensor Read() const;

  // The value is cast to the variable's type; a scalar is broadcast. In a trace, later ops see the
  // new value, and each run of the program stores it.
  void Assign(const Tensor& value) const;
  void AssignAdd(const Tensor& value) const;
  void AssignSub(const Tensor& value) const;

  // These would change the handle and not the variable.
  void operator+=(const Tensor&) = delete;
  void operator-=(const Tensor&) = delete;
  void operator*=(const Tensor&) = delete;
  void operator/=(const Tensor&) = delete;
};

}  // namespace kerf
