// State that outlives a call: weights, moving averages, an optimizer's slots.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "kerf/base/api.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

struct VariableOptions {
  // Any Initializer will do. By default floats are Glorot's uniform ones, and other types zeros.
  std::function<Array(const Shape& shape, DType dtype, std::uint64_t seed)> initializer{};
  // For whoever trains the variable: its penalty, and what it becomes after each update.
  std::function<Tensor(const Tensor&)> regularizer{}, constraint{};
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
  const std::function<Tensor(const Tensor&)>& regularizer() const;
  const std::function<Tensor(const Tensor&)>& constraint() const;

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
