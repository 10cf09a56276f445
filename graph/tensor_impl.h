// What a Tensor of each kind holds.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>

#include "ir/function.h"
#include "kerf/graph/variable.h"
#include "runtime/storage.h"

namespace kerf {

class Node;

namespace graph {

struct Constant {
  Array value;
  // A C++ number, which is kept at full width until the tensors that it meets decide its type.
  bool weak = false;
  Tensor mask;
};

struct Traced {
  uint64_t trace_id;
  ir::Value value;  // Dangles once that trace has ended.
  // As in Keras, it belongs to the tensor object, and a layer may change it for all who hold that.
  mutable Tensor mask;
  // A double that was given to Jit, or was computed from such alone. It too takes the type of the
  // tensors that it meets.
  bool weak = false;
  Tensor logits{};  // See logits.h.
};

struct Symbolic {
  // An effect is a loss, a metric or an update that the node's layer added.
  enum Role : uint8_t { kOutput, kMask, kEffect };

  std::shared_ptr<const Node> node;
  Role role = kOutput;
  int index = 0;
  std::optional<Shape> mask;
};

class VariableState {
 public:
  std::string name, path;
  TensorSpec spec;
  VariableOptions options;  // As declared: freezing a layer leaves options.trainable alone.
  uint64_t seed = 0;
  bool trainable = true;
  bool is_random_state = false;

  // Runs the initializer if there is no value yet.
  std::shared_ptr<runtime::Storage> storage();
  // Copies an array of the right shape and type.
  void Store(const Array& value);
  // The same, but takes over the array's memory if there is no value yet.
  void Adopt(const Array& value);

 private:
  std::mutex mutex_;
  std::shared_ptr<runtime::Storage> storage_;
};

}  // namespace graph

struct Tensor::Impl {
  TensorSpec spec;
  std::variant<graph::Constant, graph::Traced, graph::Symbolic,
               std::shared_ptr<graph::VariableState>>
      source;
};

namespace graph {

inline Tensor MakeTensor(Tensor::Impl impl) {
  return Tensor(std::make_shared<const Tensor::Impl>(std::move(impl)));
}

// Null unless there is a tensor, and it is of that kind.
template <typename Kind>
const Kind* As(const Tensor& tensor) {
  return tensor ? std::get_if<Kind>(&tensor.impl().source) : nullptr;
}

inline bool IsWeak(const Tensor& tensor) {
  const Constant* constant = As<Constant>(tensor);
  return constant != nullptr && constant->weak;
}

// Changes the mask of a traced tensor in place.
inline void SetMask(const Tensor& tensor, Tensor mask) {
  if (const Traced* traced = As<Traced>(tensor)) traced->mask = std::move(mask);
}

VariableState& StateOf(const Variable& variable);

// The variable that random draws advance, which is seeded with NextRandomSeed by default.
Variable NewRandomState(std::optional<int64_t> seed);

}  // namespace graph
}  // namespace kerf
