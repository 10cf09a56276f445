// Internal. How the transforms carry a function's arguments and results of any type in a nest.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "kerf/tensor/variable.h"

namespace kerf::tensor {

template <typename T>
concept IsPair = requires { typename T::second_type; };

// A number, an Array or a Tensor; or a nest, a vector or a pair of them.
template <typename T>
Tensors Pack(const T& value) {
  if constexpr (IsPair<T>) {
    return std::vector<Tensors>{Pack(value.first), Pack(value.second)};
  } else if constexpr (std::is_convertible_v<T, Tensor>) {
    return Tensor(value);
  } else if constexpr (std::is_convertible_v<T, Arrays>) {
    return Arrays(value).Map([](const Array& array) { return Tensor(array); });
  } else if constexpr (std::is_same_v<T, std::vector<Variable>>) {
    return std::vector<Tensor>(value.begin(), value.end());
  } else {
    return value;
  }
}

// What was packed from a T, with other leaves: one leaf, a pair, a vector for a vector of tensors,
// and otherwise a nest.
template <typename T, typename Leaf>
auto Unpack(const Nest<Leaf>& nest) {
  if constexpr (std::is_void_v<T>) {
    return;
  } else if constexpr (IsPair<T>) {
    return std::pair(Unpack<typename T::first_type>(nest.at(0)),
                     Unpack<typename T::second_type>(nest.at(1)));
  } else if constexpr (std::is_convertible_v<T, Tensor>) {
    return nest.leaf();
  } else if constexpr (std::is_same_v<T, std::vector<Tensor>> ||
                       std::is_same_v<T, std::vector<Variable>>) {
    return nest.Flatten();
  } else {
    return nest;
  }
}

// The type in which a traced function gets an argument that was a T.
template <typename T>
using AsTraced = decltype(Unpack<T>(Tensors()));

template <typename Function, typename... Arguments>
using ResultOf = std::invoke_result_t<const Function&, AsTraced<Arguments>...>;

// What `function` returns, packed. It may return nothing.
template <typename Function>
Tensors PackResult(const Function& function) {
  if constexpr (std::is_void_v<decltype(function())>) {
    function();
    return {};
  } else {
    return Pack(function());
  }
}

// `function` on a list that has an item for each of its arguments. It is borrowed.
template <typename... Arguments, typename Function>
TensorFunction OnList(const Function& function) {
  return [&function]([[maybe_unused]] const Tensors& list) {
    return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      return PackResult([&] { return function(Unpack<Arguments>(list.at(kIndex))...); });
    }(std::index_sequence_for<Arguments...>());
  };
}

}  // namespace kerf::tensor
