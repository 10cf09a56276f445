// How time flows through a program that takes a whole sequence, and so how each op can run on a
// chunk.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/function.h"

namespace kerf::aot {

// Frame j of a sequence is complete once first + j × period steps of the input have come.
struct Clock {
  int64_t period = 1, first = 1;
  auto operator<=>(const Clock&) const = default;
};

struct Flow {
  enum Kind : uint8_t {
    kTimeless,  // It does not depend on the sequence.
    kFrames,    // It has an axis of time.
    kSoFar,     // It depends on the sequence, but has no such axis.
  };

  Kind kind = kTimeless;
  int64_t axis = 0;
  Clock clock{};
  // The first op before it that has to be run again on the latest frames at each chunk.
  const ir::Instruction* repeated = nullptr;
};

// Frame j reads the source's frames j × stride - lead + i × dilation, for each tap i. It exists
// only once `wait` more have come. Frames before the first hold `fill`.
struct Reach {
  ir::Value source;
  int64_t stride = 1, lead = 0, taps = 1, dilation = 1, wait = 0;
  double fill = 0;

  int64_t history() const { return (taps - 1) * dilation + wait; }
};

struct Treatment {
  enum Kind : uint8_t {
    kAsItIs,
    kEachFrame,  // On the chunk's frames alone.
    kWindow,     // On those and some earlier ones, as `reach` says.
    kScan,       // It goes on from the last chunk's carries.
    kRunning,    // A reduction over all the frames so far.
    kCount,      // `factor` times the number of the frames of `clock`.
    kLatest,     // On as many of the latest frames as a whole sequence has, or on `frames` of them.
  };

  Kind kind = kAsItIs;
  Reach reach{};
  Clock clock{};
  int64_t factor = 1;
  std::optional<int64_t> frames{};
};

struct TimeFlow {
  std::vector<Flow> flows;            // By value id.
  std::vector<Treatment> treatments;  // By position.

  const Flow& operator[](ir::Value x) const { return flows[x.id()]; }
};

// `time_axes` has an axis or -1 for each input. Throws an Error that names a layer that needs the
// future. If the length is fixed, such a layer is repeated instead, unless an output is a sequence.
TimeFlow FollowTime(const ir::Function& whole, const std::vector<int64_t>& time_axes);

// The axis of each operand that runs with this one of the result, frame for frame, if the op treats
// all its frames alike.
using OperandAxes = std::vector<std::optional<int64_t>>;
std::optional<OperandAxes> AxesBehind(const ir::Instruction& op, size_t result, int64_t axis);

[[noreturn]] void RefuseToStream(const ir::Instruction& op);

}  // namespace kerf::aot
