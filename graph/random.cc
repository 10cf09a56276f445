#include "kerf/graph/random.h"

#include <mutex>
#include <numbers>
#include <random>

#include "graph/layer_state.h"
#include "graph/program.h"
#include "graph/trace.h"
#include "ir/builder.h"
#include "kerf/graph/ops.h"

namespace kerf {
namespace {

struct Seeds {
  std::mutex mutex;
  std::mt19937_64 engine{std::random_device()()};
};

Seeds& ProcessSeeds() {
  static Seeds seeds;
  return seeds;
}

Array InitialState(uint64_t seed) { return Array({2}, {static_cast<int64_t>(seed), int64_t{0}}); }

// Its first seed is not from the sequence, so that when it is made changes no other number.
const Variable& ProcessRandomState() {
  static const Variable state = graph::NewRandomState(std::random_device()());
  return state;
}

}  // namespace

Variable graph::NewRandomState(std::optional<int64_t> seed) {
  Variable state("seed_generator_state", InitialState(seed ? *seed : NextRandomSeed()),
                 {.trainable = false});
  StateOf(state).is_random_state = true;
  return state;
}

void SetRandomSeed(uint64_t seed) {
  {
    const std::lock_guard lock(ProcessSeeds().mutex);
    ProcessSeeds().engine.seed(seed);
  }
  graph::StateOf(ProcessRandomState()).Store(InitialState(NextRandomSeed()));
}

uint64_t NextRandomSeed() {
  const std::lock_guard lock(ProcessSeeds().mutex);
  return ProcessSeeds().engine();
}

Tensor RandomUniform(const Shape& shape, double minval, double maxval, DType dtype) {
  const graph::Trace* trace = graph::Trace::Current();
  if (trace == nullptr) {
    return graph::RunAtOnce([&] { return RandomUniform(shape, minval, maxval, dtype); }).leaf();
  }
  const Variable state = trace->frames.empty()
                             ? ProcessRandomState()
                             : graph::LayerState::Of(*trace->frames.back().layer).RandomState();
  const Tensor unit = graph::Wrap(ir::RandomUniform(graph::ValueOf(state), {dtype, shape}));
  state.AssignAdd(Array({2}, {int64_t{0}, int64_t{1}}));
  return minval == 0 && maxval == 1 ? unit : unit * (maxval - minval) + minval;
}

// Box and Muller's transform.
Tensor RandomNormal(const Shape& shape, double mean, double stddev, DType dtype) {
  if (!graph::Tracing()) {
    return graph::RunAtOnce([&] { return RandomNormal(shape, mean, stddev, dtype); }).leaf();
  }
  const Tensor radius = Sqrt(-2 * Log(1 - RandomUniform(shape, 0, 1, dtype)));
  const Tensor angle = RandomUniform(shape, 0, 2 * std::numbers::pi, dtype);
  return radius * Cos(angle) * stddev + mean;
}

}  // namespace kerf
