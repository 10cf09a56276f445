// A program in SSA form: parameters, a list of instructions in execution order, and results.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/attributes.h"
#include "ir/op.h"
#include "ir/plan.h"
#include "ir/type.h"

namespace kerf::ir {

class Function;
struct Instruction;

// A handle to a parameter or to an instruction's result, valid as long as its function.
class Value {
 public:
  Value() = default;

  const Type& type() const { return definition_->type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  Sizes sizes() const { return type().sizes(); }
  Shape bounds() const { return type().bounds(); }
  Dim size(int64_t axis) const {
    return type().is_symbolic() ? type().symbolic[axis] : ToSizes({shape()[axis]})[0];
  }
  int64_t rank() const { return type().rank(); }

  // Dense within a function, so that analyses can use vectors.
  int id() const { return definition_->id; }
  Function& function() const { return *definition_->function; }

  // Null for a parameter.
  const Instruction* producer() const { return definition_->producer; }
  // Null unless the producer is an `op`.
  const Instruction* ProducedBy(Op op) const;

  explicit operator bool() const { return definition_ != nullptr; }
  bool operator==(const Value&) const = default;

 private:
  friend class Function;
  struct Definition {
    Type type;
    Function* function;
    const Instruction* producer;
    int id;
  };
  explicit Value(const Definition* definition) : definition_(definition) {}

  const Definition* definition_ = nullptr;
};

// Functions inside an instruction. Each sees nothing but its own parameters.
using Regions = std::vector<std::shared_ptr<const Function>>;

// What the back half of the pipeline has decided. It never changes what an instruction means.
struct Schedule {
  std::optional<KernelPlan> kernel;  // Of a fusion.
  int64_t cycles = 0;                // Of an anchor's kernel with its reorders, as estimated.
  Dims in_place;                     // The operands that a result of the same size may overwrite.
  int64_t tasks = 0;                 // Of a parallel loop: how many threads share its parts out.
  Dim scratch;                       // Bytes.
  Sizes offsets;  // In the arena: each result's (-1 if it lies outside), then the scratch's.
  Dim arena;      // Of a function's first launch, if its offsets have symbols: how far they reach.

  // Null unless it is a kernel with a plan of that kind.
  template <typename Plan>
  const Plan* plan() const {
    return kernel ? std::get_if<Plan>(&*kernel) : nullptr;
  }

  static void Fields(auto& self, auto visit) {
    visit("kernel", self.kernel);
    visit("cycles", self.cycles);
    visit("in_place", self.in_place);
    visit("tasks", self.tasks);
    visit("scratch", self.scratch);
    visit("offsets", self.offsets);
    visit("arena", self.arena);
  }
};

struct Instruction {
  Op op;
  std::vector<Value> operands;
  Attributes attributes;
  Regions regions;
  Schedule schedule;
  std::vector<Value> results;
  std::string scope;  // The name scope of the layer that this came from.
  int position = 0;   // In its function.

  Value result() const { return results[0]; }
  const Function& body() const { return *regions[0]; }

  // The attributes, which must be of that type.
  template <typename T>
  const T& as() const {
    return std::get<T>(attributes);
  }
  // Of Along or of Normalization.
  const Dims& axes() const {
    const auto* along = std::get_if<Along>(&attributes);
    return along != nullptr ? along->axes : as<Normalization>().axes;
  }
};

struct Parameter {
  Value value;
  std::string name;
  // A variable keeps its value between calls, so work on it alone can be done ahead of them.
  bool is_variable = false;
};

// Every instruction reads a variable's old value; the new one is there when the call returns.
struct Update {
  Value variable;
  Value value;
};

// Functions only grow, and each instruction is checked as it is appended. A pass builds a new one.
class Function {
 public:
  Function() = default;
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  // Parameters may be added at any time, as a trace meets them.
  Value AddInput(Type type, std::string name = "");
  Value AddVariable(Type type, std::string name = "");

  // Throws Error if the op's shape rule refuses. `declared` holds the result types of an op whose
  // operands do not determine them; other ops ignore it.
  const Instruction& Append(Op op, std::vector<Value> operands, Attributes attributes = {},
                            const std::vector<Type>& declared = {}, Regions regions = {},
                            Schedule schedule = {});

  void AddResult(Value value) { results_.push_back(value); }
  void AddUpdate(Value variable, Value value) { updates_.push_back({variable, value}); }

  // The scope that appended instructions are given.
  const std::string& scope() const { return scope_; }
  void set_scope(std::string scope) { scope_ = std::move(scope); }

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::deque<Instruction>& instructions() const { return instructions_; }
  const std::vector<Value>& results() const { return results_; }
  const std::vector<Update>& updates() const { return updates_; }
  size_t PositionOf(Value parameter) const;  // The number of parameters, for any other value.
  int value_count() const { return static_cast<int>(values_.size()); }
  // In a type, an attribute or a region.
  bool has_symbols() const { return has_symbols_; }

 private:
  Value Define(Type type, const Instruction* producer);

  std::deque<Value::Definition> values_;
  std::vector<Parameter> parameters_;
  std::deque<Instruction> instructions_;
  std::vector<Value> results_;
  std::vector<Update> updates_;
  std::string scope_;
  bool has_symbols_ = false;
};

inline bool IsEmpty(Value value) { return value.type().size() == 0; }

// Whether the predicate holds of the instruction, or of any within its regions.
bool AnyWithin(const Instruction& instruction,
               const std::function<bool(const Instruction&)>& holds);

// Whether it may end a run with an error: a check, a call to the host, or a region that holds one.
bool MayFail(const Instruction& instruction);

// Whether a conv or conv_input_grad has one undilated filter for each of several channels.
bool IsPlainDepthwise(const Instruction& conv);

std::vector<Type> TypesOf(const std::vector<Value>& values);

// The number, if `value` is a constant scalar or a broadcast of one.
std::optional<double> ConstantValue(Value value);

}  // namespace kerf::ir
