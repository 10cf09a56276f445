// Programs of one op each, over the shapes and types that models have.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/function.h"

namespace kerf::bench {

struct Case {
  std::string name;
  std::function<ir::Value(ir::Function&)> build;
};

std::vector<Case> Cases();

}  // namespace kerf::bench
