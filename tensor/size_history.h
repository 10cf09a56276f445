// Which axes of a function's inputs to leave free, and up to what bounds, from the shapes so far.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tensor/free_sizes.h"

namespace kerf::tensor {

// All the inputs that it sees have the same number and ranks.
class SizeHistory {
 public:
  // See RuntimeOptions::max_sizes.
  explicit SizeHistory(Shape declared) : declared_(std::move(declared)) {}

  bool empty() const { return first_.empty(); }
  void Add(const TensorSpecs& inputs);

  // What to compile for when no program holds for these, the latest. Nothing if no axis is free.
  std::optional<InputSizes> Choose(const TensorSpecs& inputs) const;

  // The axes that a trace for these had to fix are not tried again.
  void Learn(const TensorSpecs& inputs, const FreeTrace& trace);

 private:
  const Shape declared_;
  std::vector<Shape> first_, largest_;
  std::set<std::pair<size_t, size_t>> varied_, fixed_;  // An input, and an axis of it.
};

}  // namespace kerf::tensor
