// What the layers that give categories have in common.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "layers/builtin.h"

namespace kerf::layers {

template <typename T>
Array Row(const std::vector<T>& values) {
  return Array({std::ssize(values)}, values);
}

// A list that is null when empty.
template <typename T>
void DescribeList(OptionList& options, std::string_view key, std::vector<T>& list) {
  std::optional<std::vector<T>> given;
  if (!list.empty()) given = std::move(list);
  options(key, given);
  list = std::move(given).value_or(std::vector<T>());
}

// SipHash's key of two numbers, for which one will do, or none.
void DescribeSalt(OptionList& options, Ints& salt);

// In an output_mode other than "int". Categories outside [0, depth) count for nothing.
Tensor Encode(const Tensor& categories, std::string_view mode, int64_t depth, DType dtype,
              const Tensor& weights = {});

// How many of `sorted` do not exceed each element of x, by a binary search without branches.
Tensor CountUpTo(const Tensor& sorted, const Tensor& x);

// The remainder of each uint64, as int64.
Tensor Bucket(const Tensor& hashes, int64_t count);

// Lets a model be put together round a layer that is yet to be adapted, but not be run.
class Unadapted {
 public:
  // Gives `x`, in a program that fails in the name of `owner`.
  Tensor Refuse(const Tensor& x, const Layer& owner);

 private:
  Ref<Layer> layer_;  // It is made once, since programs refer to it.
};

}  // namespace kerf::layers
