// What a Tensor of each kind holds.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>

#include "ir/function.h"
#include "kerf/tensor/variable.h"
#include "runtime/storage.h"

namespace kerf {
namespace tensor {

struct Constant {
  Array value;
  // A C++ number, which is kept at full width until the tensors that it meets decide its type.
  bool weak = false;
  Tensor mask;
};

struct Deferred;

// A result of an op that may not have run yet. See lazy.h.
struct Pending {
  std::shared_ptr<Deferred> op;
  size_t index;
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
  // Both are empty unless a size is free: the sizes, and their numbers in the trace's example.
  ir::Sizes sizes{};
  Shape example{};
};

struct OpCall;

// What a symbolic tensor holds. A front end that keeps a graph of its own derives from this.
class Placeholder {
 public:
  virtual ~Placeholder() = default;

  // Called for an op that has this among its operands.
  virtual Tensors Record(const OpCall& call) const = 0;
  virtual Tensor Mask() const = 0;
  virtual bool Is(const Placeholder& other) const = 0;
  // For an error: `the symbolic output of "dense"`.
  virtual std::string Describe() const = 0;
};

class VariableState {
 public:
  std::string name, path;
  TensorSpec spec;
  VariableOptions options;  // As declared: freezing a layer leaves options.trainable alone.
  uint64_t seed = 0;
  uint64_t id = 0;  // No other variable has had it.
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

}  // namespace tensor

struct Tensor::Impl {
  TensorSpec spec;  // A free size is kNone here, so reading it fixes nothing.
  std::variant<tensor::Constant, tensor::Pending, tensor::Traced,
               std::shared_ptr<const tensor::Placeholder>, std::shared_ptr<tensor::VariableState>>
      source;
};

namespace tensor {

inline Tensor MakeTensor(Tensor::Impl impl) {
  return Tensor(std::make_shared<const Tensor::Impl>(std::move(impl)));
}

// Null unless there is a tensor, and it is of that kind.
template <typename Kind>
const Kind* As(const Tensor& x) {
  return x ? std::get_if<Kind>(&x.impl().source) : nullptr;
}

inline const Placeholder* PlaceholderOf(const Tensor& x) {
  const auto* held = As<std::shared_ptr<const Placeholder>>(x);
  return held != nullptr ? held->get() : nullptr;
}

inline bool IsVariable(const Tensor& x) { return As<std::shared_ptr<VariableState>>(x) != nullptr; }

// Whether it has numbers that never change, computed yet or not.
inline bool IsConstant(const Tensor& x) {
  return As<Constant>(x) != nullptr || As<Pending>(x) != nullptr;
}

inline bool IsWeak(const Tensor& x) {
  const Constant* constant = As<Constant>(x);
  return constant != nullptr && constant->weak;
}

// Changes the mask of a traced tensor in place.
inline void SetMask(const Tensor& x, Tensor mask) {
  if (const Traced* traced = As<Traced>(x)) traced->mask = std::move(mask);
}

VariableState& StateOf(const Variable& variable);

// The variable that random draws advance, which is seeded with NextRandomSeed by default.
Variable NewRandomState(std::optional<int64_t> seed);

}  // namespace tensor
}  // namespace kerf
