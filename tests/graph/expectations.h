// The names of things in a form that is easy to compare, and the checks on tensors.
#pragma once

#include <string>
#include <vector>

#include "kerf/graph/layer.h"
#include "tests/tensor/expectations.h"  // IWYU pragma: export

namespace kerf::test {

// Separated by spaces.
std::string Names(const std::vector<Ref<Layer>>& layers);
std::string Paths(const std::vector<Variable>& variables);

}  // namespace kerf::test
