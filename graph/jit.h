// Compiles any function of tensors into a function of arrays.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kerf/graph/tensor.h"
#include "kerf/ir/api.h"
#include "kerf/runtime/options.h"

namespace kerf {

namespace graph {
class ProgramCache;
}

// Internal. The part of Jitted that does not depend on the function's type.
class KERF_API JitCache {
 protected:
  explicit JitCache(const RuntimeOptions& options);
  // `kinds` has a letter for each input: 'd' if it was a double, and otherwise another.
  Arrays Run(const Arrays& inputs, const std::string& kinds,
             const std::function<Tensors(const Tensors&)>& function) const;

 private:
  std::shared_ptr<graph::ProgramCache> programs_;
  RuntimeOptions options_;
};

template <typename Function>
class Jitted : private JitCache {
 public:
  Jitted(Function function, const RuntimeOptions& options)
      : JitCache(options), function_(std::move(function)) {}

  // An Array or a number reaches the function as a Tensor, and Arrays as Tensors. It may return
  // nothing, a Tensor, a vector of them, Tensors, or a pair of those; each comes back as arrays.
  // A double keeps its digits until it meets a tensor, and then takes that one's type.
  // Given tensors, as inside another traced function, this simply calls the function.
  template <typename... Inputs>
  auto operator()(const Inputs&... inputs) const {
    if constexpr ((std::is_convertible_v<Inputs, Tensors> || ...)) {
      return function_(inputs...);
    } else {
      return Compiled(std::index_sequence_for<Inputs...>(), inputs...);
    }
  }

 private:
  template <std::size_t... kIndex, typename... Inputs>
  auto Compiled(std::index_sequence<kIndex...>, const Inputs&... inputs) const {
    const auto call = [&]([[maybe_unused]] const Tensors& traced) {
      return function_(AsParameter<Inputs>(traced.at(kIndex))...);
    };
    using Result = decltype(call(Tensors()));
    const Arrays results = Run(std::vector<Arrays>{AsArrays(inputs)...},
                               {(kIsDouble<Inputs> ? 'd' : '-')...}, [&](const Tensors& traced) {
                                 if constexpr (std::is_void_v<Result>) {
                                   call(traced);
                                   return Tensors();
                                 } else {
                                   return Pack(call(traced));
                                 }
                               });
    if constexpr (!std::is_void_v<Result>) return Unpack<Result>(results);
  }

  template <typename Input>
  static constexpr bool kIsDouble =
      std::is_floating_point_v<Input> && !std::is_same_v<Input, float>;

  template <typename Input>
  static Arrays AsArrays(const Input& input) {
    if constexpr (kIsDouble<Input>) {
      return Array::Full({}, static_cast<double>(input), DType::kFloat64);
    } else if constexpr (std::is_arithmetic_v<Input>) {
      return Tensor(input).ToArray();
    } else {
      return input;
    }
  }
  template <typename Input>
  static const auto& AsParameter(const Tensors& traced) {
    if constexpr (std::is_arithmetic_v<Input> || std::is_same_v<Input, Array>) {
      return traced.leaf();
    } else {
      return traced;
    }
  }
  template <typename Result>
  static Tensors Pack(const Result& result) {
    if constexpr (requires { result.second; }) {
      return {Pack(result.first), Pack(result.second)};
    } else {
      return result;
    }
  }
  template <typename Result>
  static auto Unpack(const Arrays& arrays) {
    if constexpr (requires { typename Result::second_type; }) {
      return std::pair(Unpack<typename Result::first_type>(arrays.at(0)),
                       Unpack<typename Result::second_type>(arrays.at(1)));
    } else if constexpr (std::is_base_of_v<Tensor, Result>) {
      return arrays.leaf();
    } else if constexpr (std::is_same_v<Result, std::vector<Tensor>>) {
      return arrays.Flatten();
    } else {
      return arrays;
    }
  }

  Function function_;
};

//   auto hypotenuse = Jit([](Tensor a, Tensor b) { return Sqrt(a * a + b * b); });
//   Array c = hypotenuse(as, bs);
//
// The function runs once for each combination of shapes and types, to be traced. Variables that it
// reads and assigns are read and assigned on every call; all else that it captures is fixed then.
template <typename Function>
Jitted<Function> Jit(Function function, const RuntimeOptions& options = {}) {
  return {std::move(function), options};
}

}  // namespace kerf
