// Internal. What a front end outside the library needs of the tracer, besides the ops.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/tensor/program.h"
#include "kerf/tensor/variable.h"

namespace kerf::front_end {

KERF_API bool IsTracing();

// Adds `formula` to the current trace, or if there is none runs it as one eager op.
KERF_API Tensors AsOneOp(const std::function<Tensors()>& formula);
// Does `work` now, even in the middle of a trace.
KERF_API void OutsideTrace(const std::function<void()>& work);

// Traces `work` for the shapes that it finds, and runs none of it. It must assign to nothing.
KERF_API void Rehearse(const std::function<void()>& work);
// In a trace: a tensor whose numbers nothing can know.
KERF_API Tensor Unknown(const Sizes& shape, DType dtype);

// The numbers, unless they depend on what a program is given or on a loop's iteration.
KERF_API std::optional<Array> ValueIfKnown(const Tensor& x);

// In a trace: what a free size is in the example that the trace began with, or kNone if it depends
// on values. It fixes nothing.
KERF_API std::int64_t ExampleOf(const Size& size);

// `x`, or a failed run unless `holds` is true throughout. {} stands for the first element at fault.
KERF_API Tensor Checked(const Tensor& x, const Tensor& holds, const std::string& message);

// At a tie each operand gets half of the gradient, as in JAX. Maximum gives it all to the first.
KERF_API Tensor MaximumSharingTies(const Tensor& x, const Tensor& y);
KERF_API Tensor MinimumSharingTies(const Tensor& x, const Tensor& y);

// Floats in [0, 1) that depend on `state` alone, an int64 seed and counter.
KERF_API Tensor UniformFrom(const Tensor& state, const Sizes& shape, DType dtype);

// If `initial` has not been computed yet, it never is unless the variable is read before it is set.
KERF_API Variable VariableFrom(const std::string& path, const Tensor& initial);

// A model of the front end's own. Axis 0 of its inputs and targets is over samples.
struct Steps {
  std::string name;
  std::vector<Program::Input> inputs;
  std::vector<std::string> output_names;
  std::vector<TensorSpec> targets;
  TensorFunction predict;  // Of the inputs.
  TensorFunction train;    // Of the inputs and the targets. It gives a map of logs.
  RuntimeOptions options;
  Variable learning_rate{};  // The training step's, unless it follows a schedule.
};
KERF_API Program ProgramOf(Steps steps);

}  // namespace kerf::front_end
