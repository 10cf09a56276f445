#include "kerf/tensor/random.h"

#include <algorithm>
#include <mutex>
#include <numbers>
#include <random>
#include <tuple>

#include "ir/builder.h"
#include "kerf/tensor/nn.h"
#include "kerf/tensor/ops.h"
#include "tensor/checks.h"
#include "tensor/draws.h"
#include "tensor/lazy.h"
#include "tensor/trace.h"

namespace kerf {
namespace {

using tensor::DrawUnit;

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
  static const Variable state = tensor::NewRandomState(std::random_device()());
  return state;
}

// Strictly between 0 and 1, with 48 bits where one draw has 24.
Tensor DrawFine(const Sizes& shape) {
  const Tensor coarse = DrawUnit(shape, DType::kFloat64);
  return coarse + (DrawUnit(shape, DType::kFloat64) + 0x1p-25) * 0x1p-24;
}

}  // namespace

Tensor tensor::DrawUnit(const Sizes& shape, DType dtype, Variable state) {
  const tensor::Trace& trace = *tensor::Trace::Current();
  if (!state && trace.observer) state = trace.observer->RandomState();
  if (!state) state = ProcessRandomState();
  Tensor key = state;
  if (trace.element) {
    // Far apart, since people seed their layers with neighbouring numbers.
    constexpr int64_t kSeedStride = 0x1e37'79b9'7f4a'7c15;
    key += tensor::Wrap(trace.element) * Array({2}, {kSeedStride, int64_t{0}});
  }
  Tensor unit = tensor::Wrap(
      ir::RandomUniform(tensor::ValueOf(key), ir::Type::Of(dtype, tensor::DimsOf(shape))));
  state.AssignAdd(Array({2}, {int64_t{0}, int64_t{1}}));
  return unit;
}

Variable tensor::NewRandomState(std::optional<int64_t> seed) {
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
  tensor::StateOf(ProcessRandomState()).Store(InitialState(NextRandomSeed()));
}

uint64_t NextRandomSeed() {
  const std::lock_guard lock(ProcessSeeds().mutex);
  return ProcessSeeds().engine();
}

Tensor RandomUniform(const Sizes& shape, double minval, double maxval, DType dtype) {
  const auto formula = [&] {
    const Tensor unit = DrawUnit(shape, dtype);
    return minval == 0 && maxval == 1 ? unit : unit * (maxval - minval) + minval;
  };
  return tensor::InTrace(formula).leaf();
}

// Box and Muller's transform.
Tensor RandomNormal(const Sizes& shape, double mean, double stddev, DType dtype) {
  const auto formula = [&] {
    const Tensor radius = Sqrt(-2 * Log(1 - RandomUniform(shape, 0, 1, ComputedAs(dtype))));
    const Tensor angle = RandomUniform(shape, 0, 2 * std::numbers::pi, ComputedAs(dtype));
    return Cast(radius * Cos(angle) * stddev + mean, dtype);
  };
  return tensor::InTrace(formula).leaf();
}

// A class is the number of cumulative weights that a uniform draw is past.
Tensor RandomCategorical(const Tensor& logits, int64_t count) {
  if (count < 0 || logits.rank() == 0 || logits.shape(-1) == 0)
    throw Error("RandomCategorical needs logits with a last axis of classes, and a count from 0.");
  const auto formula = [&] {
    const Tensor weights = Exp(Cast(logits, DType::kFloat64) - Max(logits, -1, kKeepDims));
    const Tensor sums = ExpandDims(Cumsum(StopGradient(weights), -1), -2);
    Sizes shape = logits.sizes();
    shape.back() = count;
    const Tensor draws = ExpandDims(DrawFine(shape), -1);
    const Tensor total = Max(sums, -1, kKeepDims);
    const Tensor checked = tensor::Checked(
        total, total > 0,
        "A row of logits has a NaN, plus infinity, or no finite value, so it has no softmax.");
    return Sum(sums <= draws * checked, -1);
  };
  return tensor::InTrace(formula).leaf();
}

// It does not check for NaN, since an op that can fail would have a decoder copy its cache.
Tensor Sample(const Tensor& logits, const SampleOptions& options) {
  const bool is_in_range =
      options.temperature >= 0 && options.top_k >= 0 && options.top_p > 0 && options.top_p <= 1;
  if (logits.rank() == 0 || !is_in_range) {
    throw Error(
        "Sample needs logits with a last axis of classes, a temperature and a top_k from 0, and a "
        "top_p above 0 and at most 1.");
  }
  if (options.temperature == 0) return ArgMax(logits, -1);
  const auto formula = [&] {
    Tensor kept = Cast(StopGradient(logits), DType::kFloat32), classes;
    if (options.top_k > 0 || options.top_p < 1) {
      const int64_t all = logits.shape(-1);
      std::tie(kept, classes) = TopK(kept, options.top_k > 0 ? std::min(options.top_k, all) : all);
    }
    Tensor odds = Softmax(kept / options.temperature);
    if (options.top_p < 1) odds = Where(Cumsum(odds, -1) - odds < options.top_p, odds, 0);
    const Tensor sums = Cumsum(Cast(odds, DType::kFloat64), -1), total = Max(sums, -1, kKeepDims);
    const Tensor place = Sum(sums <= DrawFine(total.sizes()) * total, -1, kKeepDims);
    if (!classes) return Squeeze(place, -1);
    return Squeeze(
        tensor::Wrap(ir::TakeAlongLastAxis(tensor::ValueOf(classes), tensor::ValueOf(place))), -1);
  };
  return tensor::InTrace(formula).leaf();
}

Tensor RandomShuffle(const Tensor& x, int64_t axis) {
  const auto formula = [&] {
    return tensor::TakeClamped(x, ArgSort(DrawFine({x.size(axis)})), axis);
  };
  return tensor::InTrace(formula).leaf();
}

}  // namespace kerf
