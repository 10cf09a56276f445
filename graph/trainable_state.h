// Which layers and weights were trainable at some moment, such as when a model was compiled.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "kerf/graph/layer.h"

namespace kerf::graph {

class TrainableState {
 public:
  TrainableState() = default;
  // Does not keep `root` alive, so that it can be one of root's members.
  explicit TrainableState(Layer& root);

  // Runs `function` with the flags as they were. A weight that has been made since follows its
  // layer.
  void With(const std::function<void()>& function) const;

 private:
  void Restore() const;

  Layer* root_ = nullptr;
  bool root_trainable_ = true;
  std::vector<std::pair<Ref<Layer>, bool>> layers_;
  std::vector<std::pair<Variable, bool>> weights_;
};

}  // namespace kerf::graph
