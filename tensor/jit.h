// Compiles any function of tensors.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/runtime/options.h"
#include "kerf/tensor/packing.h"
#include "kerf/tensor/program.h"

namespace kerf {

namespace tensor {
class CompiledCache;
}

// Internal. The part of Jitted that does not depend on the function's type.
class KERF_API JitCache {
 protected:
  explicit JitCache(const RuntimeOptions& options);

  // In a trace, and on symbolic tensors, the function is simply called.
  static bool IsInlined(const Tensors& inputs);
  // The function reaches `variables` by itself, so other ones make another program.
  Arrays Run(const Tensors& inputs, const std::vector<Variable>& variables,
             const TensorFunction& function) const;
  const RuntimeOptions& options() const { return options_; }

 private:
  std::shared_ptr<tensor::CompiledCache> programs_;
  RuntimeOptions options_;
};

template <typename Function>
class Jitted : private JitCache {
 public:
  Jitted(Function function, const RuntimeOptions& options)
      : JitCache(options), function_(std::move(function)) {}

  // An Array or a number reaches the function as a Tensor, and Arrays as Tensors. It may return
  // nothing, a Tensor, a vector of them, Tensors, or a pair of those. Each comes back as arrays,
  // or as tensors if any argument is one. A Variable reaches the function as itself.
  // A double keeps its digits until it meets a tensor, and then takes that one's type.
  template <typename... Inputs>
  auto operator()(const Inputs&... inputs) const {
    using Result = std::invoke_result_t<const Function&, Parameter<Inputs>...>;
    constexpr bool kOnTensors = (std::is_convertible_v<Inputs, Tensors> || ...);
    const Tensors packed = std::vector<Tensors>{Pack<kOnTensors>(inputs)...};
    const auto call = [&]([[maybe_unused]] const Tensors& list) {
      return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
        return tensor::PackResult([&] { return function_(Unpack(inputs, list.at(kIndex))...); });
      }(std::index_sequence_for<Inputs...>());
    };
    std::vector<Variable> variables;
    (AddIfVariable(inputs, variables), ...);
    if constexpr (kOnTensors) {
      return tensor::Unpack<Result>(IsInlined(packed) ? call(packed)
                                                      : tensor::Pack(Run(packed, variables, call)));
    } else {
      return tensor::Unpack<Result>(Run(packed, variables, call));
    }
  }

  // For a Predictor, Export and the views of inspect. The outputs are "y0" and so on, or the keys
  // of a map, unless they are named here.
  //
  //   Jit(step).ToProgram({{"state", {4}}, {"seconds", {}}}, {"next_state"})
  template <std::size_t kCount>
  Program ToProgram(const Program::Input (&inputs)[kCount],
                    std::vector<std::string> output_names = {}) const {
    const auto call = [function = function_](const Tensors& list) {
      return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
        return tensor::PackResult([&] { return function(list[kIndex]...); });
      }(std::make_index_sequence<kCount>());
    };
    return Program(call, {inputs, inputs + kCount}, std::move(output_names), options());
  }

 private:
  template <typename Input>
  static constexpr bool kIsVariable = std::is_same_v<Input, Variable>;
  template <typename Input>
  using Parameter = std::conditional_t<kIsVariable<Input>, Variable, tensor::AsTraced<Input>>;

  // Beside arrays, a number that is no double has a type of its own.
  template <bool kOnTensors, typename Input>
  static Tensors Pack(const Input& input) {
    if constexpr (kIsVariable<Input>) {
      return {};
    } else if constexpr (!kOnTensors &&
                         (std::is_integral_v<Input> || std::is_same_v<Input, float>)) {
      return Tensor(Tensor(input).ToArray());
    } else {
      return tensor::Pack(input);
    }
  }
  template <typename Input>
  static Parameter<Input> Unpack([[maybe_unused]] const Input& given,
                                 [[maybe_unused]] const Tensors& traced) {
    if constexpr (kIsVariable<Input>) {
      return given;
    } else {
      return tensor::Unpack<Input>(traced);
    }
  }
  template <typename Input>
  static void AddIfVariable([[maybe_unused]] const Input& input,
                            [[maybe_unused]] std::vector<Variable>& variables) {
    if constexpr (kIsVariable<Input>) variables.push_back(input);
  }

  Function function_;
};

//   auto hypotenuse = Jit([](Tensor a, Tensor b) { return Sqrt(a * a + b * b); });
//   Array c = hypotenuse(as, bs);
//
// The function runs only to be traced: for the first shapes, and again with free sizes once they
// vary. Variables that it reads and assigns are read and assigned on every call; all else that it
// captures is fixed then.
template <typename Function>
Jitted<Function> Jit(Function function, const RuntimeOptions& options = {}) {
  return {std::move(function), options};
}

}  // namespace kerf
