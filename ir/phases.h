// Which part of a training step an op is in. The ops that differentiation makes have the scope of
// the op whose gradient they compute, with that op's name added: "model/dense/gradient(dot)".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

std::string GradientScope(const Instruction& differentiated);

struct ScopeParts {
  explicit ScopeParts(std::string_view scope);

  std::string_view layer, differentiated;  // The latter is empty in the forward pass.
};

enum class Phase : uint8_t { kForward, kBackward, kUpdate };
std::string_view Name(Phase phase);

// For each of AllLaunches. What reads a gradient and makes none is the update.
std::vector<Phase> PhasesOf(const Function& planned);

}  // namespace kerf::ir
