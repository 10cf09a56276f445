// The IR function that this thread's ops are being added to, and what the layers in it have added.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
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

  // The body of a scan or of a custom gradient. It is traced in line, so that it may use any
  // tensor in sight, and is then outlined.
  class Region {
   public:
    explicit Region(Trace& trace)
        : trace_(trace),
          outer_start_(std::exchange(trace.region_start_, trace.function_->instructions().size())) {
    }
    Region(const Region&) = delete;
    Region& operator=(const Region&) = delete;
    ~Region() { trace_.region_start_ = outer_start_; }

   private:
    Trace& trace_;
    size_t outer_start_;
  };

  struct GradientRequest {
    ir::Value y;
    std::vector<ir::Value> xs;
  };

  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  static Trace* Current();
  // The current trace, or an Error that says that `what` needs one.
  static Trace& For(std::string_view what);

  ir::Function& function() { return *function_; }
  Tensor AddInput(const TensorSpec& spec, std::string name = "");
  Tensor Wrap(ir::Value value, Tensor mask = {}, bool weak = false) const;
  ir::Value ValueOf(const Tensor& tensor);
  void Assign(const Variable& variable, ir::Value value);
  void AddEffect(Effect effect);

  // The values that a variable has had, oldest first. Each is an ir::Value of its own.
  const std::vector<ir::Value>& Versions(const std::shared_ptr<VariableState>& state) {
    return Bind(state).versions;
  }
  // The values that assignments have given to any variable.
  std::vector<ir::Value> Assigned() const;

  // RollBack undoes the assignments since a checkpoint, and returns the variables that had any.
  std::vector<size_t> Checkpoint() const;
  std::vector<Variable> RollBack(const std::vector<size_t>& checkpoint);

  // The position of the innermost region's first instruction, or zero.
  size_t region_start() const { return region_start_; }

  // Adds the results, and an update for each variable that was assigned.
  std::shared_ptr<const ir::Function> Finish(const std::vector<Tensor>& results);

  // Each in the order of the function's parameters.
  std::vector<std::shared_ptr<runtime::Storage>> Storages() const;

  std::vector<Frame> frames;
  std::vector<Effect> effects;
  std::vector<GradientRequest> gradients;  // Those that have been asked for.
  // What the outermost layer is known to hold.
  std::unordered_set<const Module*> tracked;

 private:
  struct Binding {
    std::shared_ptr<VariableState> state;
    std::vector<ir::Value> versions;  // The first is the parameter.
    Variable assigned{};
  };
  Binding& Bind(const std::shared_ptr<VariableState>& state);

  std::unique_lock<std::recursive_mutex> lock_;
  uint64_t id_;
  Trace* previous_;
  std::shared_ptr<ir::Function> function_ = std::make_shared<ir::Function>();
  std::vector<Binding> bindings_;
  std::unordered_map<const VariableState*, size_t> binding_positions_;
  std::unordered_map<const Tensor::Impl*, std::pair<Tensor, Variable>> large_constants_;
  size_t region_start_ = 0;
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
inline Tensor WrapWeak(ir::Value value) { return Trace::Current()->Wrap(value, {}, true); }
inline ir::Value ValueOf(const Tensor& tensor) { return Trace::Current()->ValueOf(tensor); }
ir::Value ValueOf(const Tensor& tensor, DType dtype);

// Whether it is a C++ number, written in the function or given to it.
bool IsNumber(const Tensor& tensor);

// Keras's promotion. A float wins over an integer, and that over bool. Two of a kind give the
// narrowest type that holds both, and float32 if no integer does.
DType Promote(DType x, DType y);
// That of all the operands. A C++ number counts only if it is of a higher kind than every tensor.
DType ResultType(const std::vector<Tensor>& operands);
// The same, but float32 in place of any integer type.
DType FloatResultType(const std::vector<Tensor>& operands);

// From zero. These throw Error for an axis that is out of range or repeated.
int64_t ResolveAxis(int64_t axis, int64_t rank);
ir::Dims ResolveAxes(const Ints& axes, int64_t rank);  // All of them if none is given.

}  // namespace graph
}  // namespace kerf
