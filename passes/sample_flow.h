// Follows the samples of a batch forwards through a program, to find the ops that could take them a
// slice at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ir/function.h"
#include "passes/parts.h"

namespace kerf::passes {

struct SampleFlow;

// The axes along which an op's operands and results are cut.
struct Cut {
  Axes operands, results;
  std::shared_ptr<const SampleFlow> body{};  // Of a scan.

  // Whether each slice gives a term of the result instead, as of a weight's gradient.
  bool IsSum() const { return std::ranges::none_of(results, &Axis::has_value); }
};

struct SampleFlow {
  Axes axes;                             // By value id: the axis that counts samples.
  std::vector<std::optional<Cut>> cuts;  // By position. None where samples meet.

  bool ReadsSamples(const ir::Instruction& op) const {
    return std::ranges::any_of(op.operands, [&](ir::Value x) { return axes[x.id()].has_value(); });
  }
};

// From the given axes of the parameters, whose sizes are multiples of `batch`.
SampleFlow FollowSamples(const ir::Function& function, const Axes& parameters, int64_t batch);

}  // namespace kerf::passes
