// The IR function that this thread's ops are being added to, and what the layers in it have added.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/tensor_impl.h"
#include "ir/function.h"

namespace kerf {

class Layer;
class Module;

namespace graph {

// A by-product of a layer's call.
struct Effect {
  enum Kind : uint8_t { kLoss, kMeanMetric, kSumMetric, kUpdate };

  Kind kind;
  Tensor value;
  std::string name;                   // Of a metric.
  Variable variable;                  // Of an update.
  std::vector<const Layer*> callers;  // The layer that added it, and those round it.
  bool depends_on_inputs = true;
};

// Is the current trace from its construction to its end. One thread traces at a time, since
// tracing builds layers.
class Trace {
 public:
  // A layer's call that is under way.
  struct Frame {
    Layer* layer;
    bool training;
    bool given_mask;  // By the call itself, and not just by its inputs.
  };

  // A region of `outer` may use its tensors, which become further parameters: see captures().
  explicit Trace(Trace* outer = nullptr);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  static Trace* Current();
  // The current trace, or an Error that says that `what` needs one.
  static Trace& For(std::string_view what);

  ir::Function& function() { return *function_; }
  Tensor AddInput(const TensorSpec& spec, std::string name = "");
  Tensor Wrap(ir::Value value, Tensor mask = {}) const;
  ir::Value ValueOf(const Tensor& tensor);
  void Assign(const Variable& variable, ir::Value value);
  void AddEffect(Effect effect);

  // RollBack undoes the assignments since a checkpoint, and returns the variables that had any.
  std::vector<ir::Value> Checkpoint() const;
  std::vector<Variable> RollBack(const std::vector<ir::Value>& checkpoint);

  // Adds the results, and an update for each variable that was assigned.
  std::shared_ptr<const ir::Function> Finish(const std::vector<Tensor>& results);

  // Each in the order of the function's parameters.
  std::vector<std::shared_ptr<runtime::Storage>> Storages() const;
  const std::vector<ir::Value>& captures() const { return captures_; }

  std::vector<Frame> frames;
  std::vector<Effect> effects;
  // What the outermost layer is known to hold.
  std::unordered_set<const Module*> tracked;

 private:
  struct Binding {
    std::shared_ptr<VariableState> state;
    ir::Value parameter, current;
    Variable assigned{};
  };
  Binding& Bind(const std::shared_ptr<VariableState>& state);
  ir::Value Capture(const Tensor& tensor);

  std::unique_lock<std::recursive_mutex> lock_;
  uint64_t id_;
  Trace* outer_;
  Trace* previous_;
  std::shared_ptr<ir::Function> function_ = std::make_shared<ir::Function>();
  std::vector<Binding> bindings_;
  std::unordered_map<const VariableState*, size_t> binding_positions_;
  std::unordered_map<const Tensor::Impl*, std::pair<Tensor, Variable>> large_constants_;
  std::vector<ir::Value> captures_;
};

// Sets the current trace aside, for work that is to happen now and not in the program.
class TracePause {
 public:
  TracePause();
  TracePause(const TracePause&) = delete;
  TracePause& operator=(const TracePause&) = delete;
  ~TracePause();

 private:
  Trace* paused_;
};

// Shorthands for the ops, all on the current trace.

inline bool Tracing() { return Trace::Current() != nullptr; }
inline Tensor Wrap(ir::Value value) { return Trace::Current()->Wrap(value); }
inline ir::Value ValueOf(const Tensor& tensor) { return Trace::Current()->ValueOf(tensor); }
ir::Value ValueOf(const Tensor& tensor, DType dtype);

// Keras's promotion: the widest of bool < uint8 < int32 < int64 < float32 < float64, in which a
// C++ number counts only if it is of a higher kind than every tensor.
DType ResultType(const std::vector<Tensor>& operands);
// The same, but float32 in place of any integer type.
DType FloatResultType(const std::vector<Tensor>& operands);

// From zero. These throw Error for an axis that is out of range or repeated.
int64_t ResolveAxis(int64_t axis, int64_t rank);
ir::Dims ResolveAxes(const Ints& axes, int64_t rank);  // All of them if none is given.

}  // namespace graph
}  // namespace kerf
