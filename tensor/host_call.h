// C++ on arrays, in the middle of the program that is being traced.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "kerf/tensor/tensor.h"

namespace kerf::tensor {

// The arrays are valid during the call only. What it returns is copied at once.
using HostFunction = std::function<std::vector<Array>(std::span<const Array> operands)>;

// Host calls run in the order in which they were traced, unless nothing uses their results.
std::vector<Tensor> HostCall(std::string name, HostFunction host,
                             const std::vector<Tensor>& operands, const TensorSpecs& results);

}  // namespace kerf::tensor
