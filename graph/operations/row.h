// The table of the keras.ops that a saved graph may hold. A row reads one op's parameters as Keras
// spells them, and gives its formula.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kerf/graph/node.h"
#include "kerf/graph/option_list.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"

namespace kerf::graph {

// One call's operands and parameters. A parameter that is never asked for is refused.
class Given {
 public:
  Given(const Tensors& operands, Config parameters, const Arguments& arguments);
  Given(const Given&) = delete;
  Given& operator=(const Given&) = delete;

  const Tensor& operator[](size_t position) const { return operands_[position]; }
  std::vector<Tensor> all() const { return operands_.Flatten(); }
  OptionList& options() { return options_; }

  template <typename T>
  T Get(std::string_view key, T value = {}) {
    RequireConstant(key);
    options_(key, value);
    return value;
  }
  int64_t integer(std::string_view key, int64_t fallback = 0);
  double number(std::string_view key, double fallback);
  bool flag(std::string_view key, bool fallback = false);
  std::string text(std::string_view key, const char* fallback = "");
  Ints ints(std::string_view key, Ints fallback = {});
  std::optional<int64_t> axis();
  // Whether the parameter is an empty list. To `ints` that is an error, since to Kerf's ops it
  // would stand for all axes.
  bool lists_no_axes(std::string_view key = "axis");
  std::optional<DType> dtype();
  // One that may be computed. It is no tensor if it is absent.
  Tensor tensor(const std::string& key);
  bool is_computed(const std::string& key) const { return arguments_.tensors.contains(key); }

  // The first operand as the parameter "dtype" wants it.
  Tensor typed();
  // The first operand, flattened if there is no "axis", as numpy does.
  Tensor flat_unless_axis();

 private:
  void RequireConstant(std::string_view key) const;

  const Tensors& operands_;
  const Arguments& arguments_;
  Config parameters_;
  OptionList options_;
};

inline constexpr size_t kAnyCount = std::numeric_limits<size_t>::max();

struct OperationRow {
  std::string_view module, class_name;
  size_t operand_count;
  Tensors (*call)(Given&);
  // The parameters that Keras passes to the call rather than the constructor, with spaces between.
  std::string_view arguments = "";
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Integers become float32 before a formula could wrap them.
inline Tensor Float(const Tensor& x) { return IsFloat(x.dtype()) ? x : Cast(x, DType::kFloat32); }
// And so do floats of 16 bits, before a square or a sum could overflow.
inline Tensor Wide(const Tensor& x) { return Cast(x, ComputedAs(Float(x).dtype())); }
inline Tensor AsFloatOf(const Tensor& x, const Tensor& wide) {
  return Cast(wide, Float(x).dtype());
}
inline Tensor IsInfinite(const Tensor& x) { return Equal(Abs(x), kInfinity); }

#define KERF_CALL(...) [](Given& x) -> Tensors { return __VA_ARGS__; }

template <Tensor (*kOp)(const Tensor&)>
Tensors Unary(Given& x) {
  return kOp(x[0]);
}

template <Tensor (*kOp)(const Tensor&, const Tensor&)>
Tensors Binary(Given& x) {
  return kOp(x[0], x[1]);
}

std::span<const OperationRow> ArithmeticRows();
std::span<const OperationRow> FunctionRows();
std::span<const OperationRow> LinalgRows();
std::span<const OperationRow> MovementRows();
std::span<const OperationRow> NeuralRows();

}  // namespace kerf::graph
