// The IR function that this thread's ops are being added to. Threads trace side by side.
#pragma once

#include <any>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/function.h"
#include "tensor/tensor_impl.h"

namespace kerf::tensor {

using Values = std::vector<ir::Value>;

// A tensor that traced code hands to its front end, apart from what it returns. Control flow brings
// it out of a region.
struct SideOutput {
  // What becomes of the values of a loop's iterations.
  enum Kind : uint8_t { kSummed, kStacked, kDropped };

  Kind kind;
  Tensor value;
  std::any label;
  bool is_from_outside = false;  // Of the innermost region.
};

// What a front end keeps for the length of a trace.
class Observer {
 public:
  virtual ~Observer() = default;

  // The state that a draw is to advance now, or no variable for the process's.
  virtual Variable RandomState() = 0;
  virtual void OnAssign(const Variable& variable, const Tensor& value) = 0;
};

// Is the current trace from its construction to its end.
class Trace {
 public:
  // What becomes of a concrete tensor that an op reads.
  enum Constants : uint8_t { kEmbedded, kAsInputs };

  // The body of control flow or of a custom gradient. It is traced in line, so that it may use any
  // tensor in sight, and is then outlined. The side outputs that it adds end with it.
  class Region {
   public:
    explicit Region(Trace& trace);
    Region(const Region&) = delete;
    Region& operator=(const Region&) = delete;
    ~Region();

    // Those that it has added, unless they are dropped.
    std::vector<SideOutput> side_outputs() const;

   private:
    Trace& trace_;
    size_t outer_start_;
    std::vector<SideOutput> outer_side_outputs_;
    ir::Value outer_element_;
  };

  struct GradientRequest {
    ir::Value y;
    Values xs;
  };

  explicit Trace(Constants constants = kEmbedded);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  static Trace* Current();
  // The current trace, or an Error that says that `what` needs one.
  static Trace& For(std::string_view what);

  ir::Function& function() { return *function_; }
  // Whether it is of an op on concrete tensors, whose parameters all have their numbers already.
  bool is_eager() const { return constants_ == kAsInputs; }
  Tensor AddInput(const TensorSpec& spec, std::string name = "");
  Tensor Wrap(ir::Value value, Tensor mask = {}, bool weak = false) const;
  ir::Value ValueOf(const Tensor& x);
  void Assign(const Variable& variable, ir::Value value);
  // Takes over a loop's side outputs, whose values for all its iterations are the last of
  // `stacked`.
  void AddStacked(std::vector<SideOutput> sides, const Values& stacked);

  // Its number in the example. The symbols in it are fixed from now on.
  int64_t Fix(const ir::Dim& size);
  // Whether it holds in the example. That, or what holds instead, joins the conditions.
  bool Decide(ir::Condition condition);
  // A symbol for a size that the program is to compute.
  ir::Dim NewSymbol(int64_t bound);
  bool IsComputed(const ir::Dim& size) const;
  // The same size, with `least` added to each that the program computes, and with their bounds as
  // far as the JIT may raise them.
  ir::Dim AsItMayGrow(const ir::Dim& size, int64_t least = 0) const;

  // The values that a variable has had, oldest first. Each is an ir::Value of its own.
  const Values& Versions(const std::shared_ptr<VariableState>& state) {
    return Bind(state).versions;
  }
  // The values that assignments have given to any variable.
  Values Assigned() const;

  // RollBack undoes the assignments since a checkpoint. It returns the variables that had any, each
  // with its last value.
  struct Assignment {
    Variable variable;
    ir::Value value;
  };
  std::vector<size_t> Checkpoint() const;
  std::vector<Assignment> RollBack(const std::vector<size_t>& checkpoint);

  // The position of the innermost region's first instruction, or zero.
  size_t region_start() const { return region_start_; }

  // Adds the results, and an update for each variable that was assigned.
  std::shared_ptr<const ir::Function> Finish(const std::vector<Tensor>& results);

  // Each in the order of the function's parameters.
  std::vector<std::shared_ptr<runtime::Storage>> Storages() const;
  std::vector<bool> Trainable() const;
  const std::vector<Tensor>& constants_as_inputs() const { return constants_as_inputs_; }

  std::unique_ptr<Observer> observer;
  std::vector<SideOutput> side_outputs;
  std::vector<GradientRequest> gradients;  // Those that have been asked for.
  // Inside Vmap, an int64 that differs between the elements, for them to draw different numbers.
  ir::Value element;
  bool notes_lines = false;  // See WithSourceLines.
  // A number for each free size, and for those that were fixed, the name scope that did so.
  ir::Bindings example_sizes;
  std::map<std::string, std::string> fixed_sizes;
  std::vector<ir::Condition> conditions;

 private:
  struct Binding {
    std::shared_ptr<VariableState> state;
    Values versions;  // The first is the parameter.
    Variable assigned{};
  };
  Binding& Bind(const std::shared_ptr<VariableState>& state);
  ir::Value ValueOfConstant(const Tensor& x);

  const Constants constants_;
  const uint64_t id_;
  Trace* const previous_;
  std::shared_ptr<ir::Function> function_ = std::make_shared<ir::Function>();
  std::vector<Binding> bindings_;
  std::unordered_map<const VariableState*, size_t> binding_positions_;
  // Each constant that has become a parameter. It is kept, so that no other takes its address.
  std::unordered_map<const Tensor::Impl*, std::pair<Tensor, ir::Value>> parameters_;
  std::vector<Tensor> constants_as_inputs_;
  size_t region_start_ = 0;
  int64_t symbol_count_ = 0;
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
inline ir::Value ValueOf(const Tensor& x) { return Trace::Current()->ValueOf(x); }
ir::Value ValueOf(const Tensor& x, DType dtype);
Values ValuesOf(const Tensors& tensors);
// A negative number is an unknown size.
ir::Sizes DimsOf(const Sizes& sizes);
// The first of `values`, in the structure of `like`.
inline Tensors WrapLike(const Tensors& like, const Values& values) {
  return like.Unflatten(values).Map(Wrap);
}

// The same two for what a region returns, where the masks follow the tensors.
Values ValuesAndMasksOf(const Tensors& tensors);
Tensors WrapWithMasks(const Tensors& like, const Values& values);
size_t CountWithMasks(const Tensors& tensors);

}  // namespace kerf::tensor
