// A program in SSA form: parameters, a list of instructions in execution order, and results.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/op.h"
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

struct Instruction {
  Op op;
  std::vector<Value> operands;
  Attributes attributes;
  std::shared_ptr<const Function> body;  // Sees nothing but its own parameters.
  std::vector<Value> results;
  std::string scope;  // The name scope of the layer that this came from.
  int position = 0;   // In its function.

  Value result() const { return results[0]; }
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
                            const std::vector<Type>& declared = {},
                            std::shared_ptr<const Function> body = nullptr);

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

 private:
  Value Define(Type type, const Instruction* producer);

  std::deque<Value::Definition> values_;
  std::vector<Parameter> parameters_;
  std::deque<Instruction> instructions_;
  std::vector<Value> results_;
  std::vector<Update> updates_;
  std::string scope_;
};

inline bool IsEmpty(Value value) { return value.type().size() == 0; }

// Whether it may end a run with an error: a check, a call to the host, or a region that holds one.
bool MayFail(const Instruction& instruction);

// Whether a conv or conv_input_grad has one undilated filter for each of several channels.
bool IsPlainDepthwise(const Instruction& conv);

std::vector<Type> TypesOf(const std::vector<Value>& values);

// The number, if `value` is a constant scalar or a broadcast of one.
std::optional<double> ConstantValue(Value value);

}  // namespace kerf::ir
