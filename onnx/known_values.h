// Shape arithmetic: the small tensors of a trace that follow from constants and sizes alone.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/function.h"
#include "kerf/tensor/tensor.h"

namespace kerf::onnx {

// It serves one trace, and works a tensor out only when it is asked for.
class KnownValues {
 public:
  // Shapes, paddings and lists of axes are far smaller.
  static constexpr int64_t kMostElements = 4096;
  // Only a caller that has the program's inputs at hand can trace again with their values.
  explicit KnownValues(bool has_inputs) : has_inputs_(has_inputs) {}

  // Each gives nothing if the tensor depends on what the program is given.
  // The elements of an integer tensor, which stay free where the sizes in them are.
  std::optional<Sizes> SizesIn(const Tensor& x);
  // This fixes any size that is in it.
  std::optional<Array> NumbersIn(const Tensor& x);
  // A constant in place of a small tensor that no free size goes into, so that rows and passes see
  // what it is.
  Tensor Folded(const Tensor& x);

  // The positions of the inputs whose values would make it known, or none if there are no such.
  std::vector<size_t> InputsBehind(const Tensor& x) const;
  // Each element that is not known becomes a size that the program computes.
  Sizes ComputeSizesIn(const Tensor& x);

 private:
  struct Known {
    Array numbers;
    Sizes sizes{};  // In place of those, if any is free.

    static Known Of(Sizes sizes, const ir::Type& type);
    Sizes AsSizes() const;
    Array AsNumbers() const;
  };
  using Operands = std::vector<const Known*>;

  // Without `may_decide` it neither fixes nor compares a free size.
  const std::optional<Known>& Find(ir::Value wanted, bool may_decide = true);
  const Known& FindOrCompute(ir::Value value);
  static Known Evaluate(const ir::Instruction& op, const Operands& operands);
  static std::optional<Known> Move(const ir::Instruction& op, const Operands& operands);
  static std::optional<Known> Compute(const ir::Instruction& op, const Operands& operands);

  const bool has_inputs_;
  std::unordered_map<int, std::optional<Known>> decided_, undecided_;  // By id.
  std::unordered_map<int, Known> computed_;
};

}  // namespace kerf::onnx
