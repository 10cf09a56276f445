// Initializers, regularizers, constraints and activations: functions that a file can name.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/base/config.h"
#include "kerf/graph/option_list.h"
#include "kerf/tensor/tensor.h"

namespace kerf {

// Any of these makes one:
//
//   Regularizer a = "l2";
//   Regularizer b = regularizers::L2(0.1);
//   Regularizer c = [](const Tensor& w) { return Sum(Abs(w)); };   // Register it to save it.
template <typename Kind>
class KERF_API NamedFunction {
 public:
  using Function = std::function<typename Kind::Signature>;
  // Reads its options from the list, and returns the function that they describe.
  using Factory = std::function<Function(OptionList&)>;

  // None: false in a condition.
  NamedFunction() = default;
  NamedFunction(const char* name) : NamedFunction(Config(name)) {}
  NamedFunction(const std::string& name) : NamedFunction(Config(name)) {}
  // Null, a name, or Keras's {"class_name": ..., "config": ...}.
  explicit NamedFunction(const Config& config);
  NamedFunction(const std::string& class_name, const Config& options)
      : NamedFunction(Config{{"class_name", class_name}, {"config", options}}) {}
  template <typename F>
    requires(!std::is_same_v<F, NamedFunction> && std::is_constructible_v<Function, F>)
  NamedFunction(F function) : function_(std::move(function)) {}

  // A function without options, which is saved as its name.
  static void Register(const std::string& name, Function function);
  // One with options. "glorot_uniform" also finds the class "GlorotUniform".
  static void RegisterClass(const std::string& class_name, Factory factory,
                            const std::vector<std::string>& aliases = {});

  explicit operator bool() const { return function_ != nullptr; }

  template <typename... Operands>
  auto operator()(const Operands&... operands) const {
    return function_(operands...);
  }

  const Function& function() const { return function_; }

  bool has_name() const { return !config_.is_null(); }
  // Throws Error for a function that has no name.
  Config GetConfig() const;

 private:
  Function function_;
  Config config_;
};

struct KERF_API InitializerKind {
  // The result must depend on these three alone, since it is not computed until it is needed.
  using Signature = Array(const Shape& shape, DType dtype, std::uint64_t seed);
  static constexpr const char* kName = "initializer";
};
struct KERF_API RegularizerKind {
  using Signature = Tensor(const Tensor&);  // The penalty, a scalar.
  static constexpr const char* kName = "regularizer";
};
struct KERF_API ConstraintKind {
  using Signature = Tensor(const Tensor&);  // What a weight becomes after each update.
  static constexpr const char* kName = "constraint";
};
struct KERF_API ActivationKind {
  using Signature = Tensor(const Tensor&);
  static constexpr const char* kName = "activation";
};

using Initializer = NamedFunction<InitializerKind>;
using Regularizer = NamedFunction<RegularizerKind>;
using Constraint = NamedFunction<ConstraintKind>;
using ActivationFunction = NamedFunction<ActivationKind>;

extern template class NamedFunction<InitializerKind>;
extern template class NamedFunction<RegularizerKind>;
extern template class NamedFunction<ConstraintKind>;
extern template class NamedFunction<ActivationKind>;

}  // namespace kerf
