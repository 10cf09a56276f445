// What a compiled program promises beyond its answers.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <stdexcept>
#include <thread>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "runtime/compile.h"
#include "runtime/compiler.h"
#include "runtime/thread_pool.h"
#include "tests/runtime/allocations.h"

namespace kerf::runtime {
namespace {

using ir::Op;
using ir::Value;
using testing::HasSubstr;
using testing::Not;

ir::Type Floats(Shape shape) { return {DType::kFloat32, std::move(shape)}; }

std::shared_ptr<Storage> Filled(Shape shape, double value) {
  return std::make_shared<Storage>(Array::Full(std::move(shape), value));
}

struct Bound {
  Bound(const ir::Function& function, std::vector<std::shared_ptr<Storage>> variables = {},
        const RuntimeOptions& options = {})
      : executable(Compile(function, options).value()),
        runner(executable->Bind(std::move(variables)).value()) {}

  Array operator()(const Array& input) const {
    return executable->Call(*runner, {&input, 1}).value()[0];
  }

  std::shared_ptr<const Executable> executable;
  std::unique_ptr<Runner> runner;
};

// relu(x · 2w), whose weights are folded and packed ahead of the call.
void ScaledDense(ir::Function& function) {
  const Value x = function.AddInput(Floats({4, 64}));
  const Value w = function.AddVariable(Floats({64, 80}));
  function.AddResult(ir::Apply(Op::kRelu, {ir::Dot(x, w, {{1}, {0}}) * 2}));
}

TEST(Runtime, FlushesSubnormalsInEveryThreadOfAnUpdateAndNowhereElse) {
  const Shape shape = {1 << 20};
  const float least = std::numeric_limits<float>::min();
  ir::Function decay, halve;
  const Value momentum = decay.AddVariable(Floats(shape));
  decay.AddUpdate(momentum, momentum * 0.5);
  halve.AddResult(halve.AddInput(Floats(shape)) * 0.5);
  const auto state = Filled(shape, least);
  ASSERT_TRUE(Bound(decay, {state}, {.threads = 7}).runner->Run({}, {}).ok());
  EXPECT_EQ(std::ranges::count(state->contents().values<float>(), 0.0F), shape[0]);
  const Array halves = Bound(halve, {}, {.threads = 7})(Array::Full(shape, least));
  EXPECT_EQ(std::ranges::count(halves.values<float>(), 0.0F), 0);
}

TEST(Runtime, PreparesWeightsAgainAfterAnyWrite) {
  ir::Function dense, halve;
  ScaledDense(dense);
  const Value w = halve.AddVariable(Floats({64, 80}));
  halve.AddUpdate(w, w * 0.5);
  const auto weights = Filled({64, 80}, 1);
  const Bound run(dense, {weights});
  const Array ones = Array::Full({4, 64}, 1);
  EXPECT_EQ(run(ones).At(0), 128);
  weights->Replace(Array::Full({64, 80}, 3));
  EXPECT_EQ(run(ones).At(0), 384);
  ASSERT_TRUE(Bound(halve, {weights}).runner->Run({}, {}).ok());
  EXPECT_EQ(run(ones).At(0), 192);
  EXPECT_EQ(Bound(dense, {Filled({64, 80}, 5)})(ones).At(0), 640);
}

TEST(Runtime, ThreadsShareAnExecutable) {
  ir::Function dense;
  ScaledDense(dense);
  const auto executable = Compile(dense, {.threads = 1}).value();
  const auto weights = Filled({64, 80}, 1);
  std::vector<std::jthread> threads;
  for (int value = 1; value <= 4; ++value) {
    threads.emplace_back([&, value] {
      const auto runner = executable->Bind({weights}).value();
      const std::vector inputs = {Array::Full({4, 64}, value)};
      for (int call = 0; call < 200; ++call) {
        ASSERT_EQ(executable->Call(*runner, inputs).value()[0].At(call), 128 * value);
      }
    });
  }
}

// oneDNN allocates as it executes, so this program is all generated code.
TEST(Runtime, AWarmTrainingStepAllocatesNothing) {
  ir::Function step;
  const Value x = step.AddInput(Floats({512, 512}));
  const Value w = step.AddVariable(Floats({512}));
  const Value frozen = step.AddVariable(Floats({512}));
  const Value loss = ir::Mean(ir::Tanh(x * w * ir::Exp(frozen)), {0, 1});
  step.AddUpdate(w, w - ir::Gradient(loss, {w})[0]);
  step.AddResult(loss);
  const Bound run(step, {Filled({512}, 1), Filled({512}, 0)}, {.threads = 2});
  const Array input = Array::Full({512, 512}, 0.5);
  const double first = run(input).At(0);
  float second = 0;
  const int64_t before = AllocationCount();
  EXPECT_TRUE(
      run.runner->Run(std::array<const void*, 1>{input.bytes()}, std::array<void*, 1>{&second})
          .ok());
  EXPECT_EQ(AllocationCount(), before);
  EXPECT_LT(second, first);
}

TEST(Runtime, AResidualBlockIsOneOptimisedPrimitiveForEachConvolution) {
  ir::Function block;
  const Value x = block.AddInput(Floats({1, 14, 14, 64}));
  const auto normalized_conv = [&](Value input) {
    const Value y =
        ir::Conv(input, block.AddVariable(Floats({3, 3, 64, 64})), {.low = {1, 1}, .high = {1, 1}});
    return (y - block.AddVariable(Floats({64}))) *
           ir::Rsqrt(block.AddVariable(Floats({64})) + 0.001);
  };
  const Value hidden = ir::Apply(Op::kRelu, {normalized_conv(x)});
  block.AddResult(ir::Apply(Op::kRelu, {normalized_conv(hidden) + x}));
  const std::string text = ir::Print(*Compiler({Backend::kOneDnn}).Plan(block));
  const std::string call = text.substr(text.find("\n  }\n"));  // What follows `prepare`.
  EXPECT_THAT(call, testing::MatchesRegex("([^\"]*kernel=onednn\\(primitive=\"[^\"]*\"){2}[^\"]*"));
  EXPECT_THAT(call, Not(testing::ContainsRegex("ref|reorder|mul|sub")));
}

TEST(Runtime, TuningAndTheCacheLeaveTheAnswerAlone) {
  const std::string folder = testing::TempDir() + "tuning";
  setenv("KERF_CACHE", folder.c_str(), /*replace=*/1);
  ir::Function dense;
  ScaledDense(dense);
  const auto entries_after = [&](const RuntimeOptions& options) {
    EXPECT_EQ(Bound(dense, {Filled({64, 80}, 1)}, options)(Array::Full({4, 64}, 1)).At(319), 128);
    std::error_code absent;
    return std::distance(std::filesystem::directory_iterator(folder + "/code", absent), {});
  };
  EXPECT_EQ(entries_after({.cache = false}), 0);
  EXPECT_EQ(entries_after({}), 1);
  EXPECT_EQ(entries_after({}), 1);
  const auto tuned = entries_after({.tune = true});
  EXPECT_GT(tuned, 1);  // The choice is kept too.
  EXPECT_EQ(entries_after({.tune = true}), tuned);
  EXPECT_THAT(Compile(dense, {.backend = Backend::kLlvm, .tune = true}).status().message(),
              HasSubstr("auto"));
  unsetenv("KERF_CACHE");
}

TEST(Runtime, AnExceptionOnTheHostFailsTheCallAndLeavesTheRunnerUsable) {
  ir::Function function;
  const Value x = function.AddInput(Floats({}));
  const auto check = [](std::span<const Array> arrays) {
    if (arrays[0].At(0) < 0) throw std::domain_error("negative");
    return std::vector{arrays[0].At(0) == 0 ? Array() : arrays[0]};
  };
  function.AddResult(ir::HostCall(function, "check", check, {x}, {x.type()})[0] * 2);
  for (const Backend backend : {Backend::kAuto, Backend::kReference}) {
    const Bound run(function, {}, {backend});
    const auto failure = [&](double value) {
      return std::string(
          run.executable->Call(*run.runner, std::array{Array::Full({}, value)}).status().message());
    };
    EXPECT_EQ(failure(-1), "negative");
    EXPECT_EQ(failure(0), "\"check\" returned f32[0], but stated f32[].");
    EXPECT_EQ(run(Array::Full({}, 4)).At(0), 8);
  }
}

// The counter's update comes first in the program, and the check sits in a task of a parallel loop.
TEST(Runtime, AFailedCheckNamesTheValueAndLeavesTheVariablesAlone) {
  ir::Function function;
  const Value x = function.AddInput(Floats({4, 11}));
  const Value calls = function.AddVariable(Floats({}));
  function.AddUpdate(calls, calls + 1);
  auto row = std::make_shared<ir::Function>();
  const Value in = row->AddInput(Floats({11}));
  row->set_scope("lookup");
  row->AddResult(ir::Check(in, ir::Less(in, ir::ScalarLike(in, 5)), "{} is too large.") * 2);
  function.AddResult(
      function.Append(Op::kParallel, {x}, ir::Parts{4}, {x.type()}, {row}, {.tasks = 2}).result());
  for (const Backend backend : {Backend::kAuto, Backend::kReference}) {
    const auto count = Filled({}, 0);
    const Bound run(function, {count}, {backend, /*threads=*/2});
    for (const int64_t place : {0, 7, 10, 43}) {
      Array input = Array::Full({4, 11}, 1);
      input.data<float>()[place] = 7.5;
      EXPECT_EQ(run.executable->Call(*run.runner, {&input, 1}).status().message(),
                "In \"lookup\": 7.5 is too large.");
    }
    EXPECT_EQ(count->contents().At(0), 0);
    EXPECT_EQ(run(Array::Full({4, 11}, 4)).At(43), 8);
    EXPECT_EQ(count->contents().At(0), 1);
  }
}

TEST(Runtime, AStepThatFindsANanOrWhoseHostCallThrowsIsNotApplied) {
  const auto refuse = [](std::span<const Array> arrays) {
    if (std::isnan(arrays[0].At(0))) throw std::domain_error("no number");
    return std::vector{arrays[0]};
  };
  for (const bool check_finite : {false, true}) {
    ir::Function step;
    const Value x = step.AddInput(Floats({}));
    const Value first = step.AddVariable(Floats({})), second = step.AddVariable(Floats({3}));
    step.AddUpdate(first, first + 1);
    const Value root = ir::Apply(Op::kSqrt, {x});
    step.AddUpdate(
        second,
        second + (check_finite ? root : ir::HostCall(step, "", refuse, {root}, {x.type()})[0]));
    const std::vector variables = {Filled({}, 5), Filled({3}, 6)};
    const Bound run(step, variables, {.check_finite = check_finite});
    EXPECT_FALSE(run.executable->Call(*run.runner, std::array{Array::Full({}, -1)}).ok());
    EXPECT_EQ(variables[0]->contents().At(0), 5);
    EXPECT_EQ(variables[1]->contents().At(2), 6);
  }
}

// With the pool taken by another caller, every one of its tasks runs on this thread.
TEST(Runtime, OneDnnWritesAllOfAResultHoweverFewThreadsItGets) {
  for (const Shape& size : {Shape{512, 4096, 1}, Shape{1, 4096, 512}, Shape{256, 2048, 96}}) {
    ir::Function product;
    const Value x = product.AddInput(Floats({size[0], size[1]}));
    product.AddResult(ir::Dot(x, product.AddVariable(Floats({size[1], size[2]})), {{1}, {0}}));
    const Bound run(product, {Filled({size[1], size[2]}, 1)}, {Backend::kOneDnn, /*threads=*/5});
    std::function<void()> expect = [&] {
      const Array sums = run(Array::Full(x.shape(), 1));
      EXPECT_EQ(std::ranges::count(sums.values<float>(), size[1]), sums.size());
    };
    expect();
    void* const argument = &expect;
    const auto task = [](void* const* arguments, int64_t /*index*/) {
      (*static_cast<std::function<void()>*>(arguments[0]))();
    };
    PoolParallel(nullptr, task, &argument, 1);
  }
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "omp_get_max_threads"), nullptr);
}

// A cache that is a variable is written in place: the program has no other buffer of its size.
TEST(Runtime, UpdatesAPartOfAVariableWithoutACopyOfIt) {
  for (const bool scatters : {false, true}) {
    ir::Function append;
    const Value place = append.AddInput({DType::kInt32});
    const Value cache = append.AddVariable(Floats({1000, 64}));
    const Value row = ir::Full(append, Floats({1, 64}), 7);
    const Value next = scatters
                           ? ir::Scatter(Op::kScatterSet, cache, row, {ir::Reshape(place, {1})}, {})
                           : ir::UpdateSlice(cache, row, {place}, {0});
    append.AddUpdate(cache, next);
    append.AddResult(ir::Sum(next, {0, 1}));
    const Bound run(append, {Filled({1000, 64}, 0)});
    EXPECT_LT(run.executable->footprint().each.most(), cache.type().bytes() / 8);
    EXPECT_EQ(run(Array({}, {3})).At(0), 7 * 64);
    EXPECT_EQ(run(Array({}, {999})).At(0), 2 * 7 * 64);
    EXPECT_EQ(run(Array({}, {3})).At(0), 2 * 7 * 64);
  }
}

// Row i becomes one more than the row before it.
TEST(Runtime, UpdatesAPartOfACarryWithoutACopyOfIt) {
  using State = const std::vector<Value>&;
  ir::Function fill;
  const Value rows = fill.AddInput({DType::kInt32});
  const Value cache = fill.AddVariable(Floats({1000, 64}));
  const auto append = [](State state) {
    const Value row = ir::DynamicSlice(state[1], {state[0] - 1}, {0}, {1, 64});
    return std::vector{state[0] + 1, ir::UpdateSlice(state[1], row + 1, {state[0]}, {0})};
  };
  const auto goes_on = [&](State state) { return ir::Less(state[0], rows); };
  const Value filled = ir::While({ir::ScalarLike(rows, 1), cache}, goes_on, append)[1];
  fill.AddUpdate(cache, filled);
  fill.AddResult(ir::Sum(filled, {0, 1}));
  const Bound run(fill, {Filled({1000, 64}, 0)});
  EXPECT_LT(run.executable->footprint().each.most(), cache.type().bytes() / 8);
  EXPECT_EQ(run(Array({}, {0})).At(0), 0);
  EXPECT_EQ(run(Array({}, {5})).At(0), (1 + 2 + 3 + 4) * 64);
}

// The inner loop would never end, and the outer one takes no trip.
TEST(Runtime, RunsNothingOfALoopThatTakesNoTrip) {
  using State = const std::vector<Value>&;
  ir::Function nested;
  const Value trips = nested.AddInput({DType::kInt32}), odd = trips + 1;
  const auto is_not_zero = [](State state) { return ir::Convert(state[0], DType::kBool); };
  const auto less_two = [](State state) { return std::vector{state[0] - 2}; };
  const auto outer = [&](State state) {
    return std::vector{state[0] - ir::While({odd}, is_not_zero, less_two)[0]};
  };
  nested.AddResult(ir::While({trips}, is_not_zero, outer)[0]);
  EXPECT_EQ(Bound(nested)(Array({}, {0})).At(0), 0);
}

TEST(Runtime, CompilesDeeplyNestedBranches) {
  ir::Function choose;
  const Value n = choose.AddInput({DType::kInt32});
  const auto from = [&](const auto& self, int i) -> std::vector<Value> {
    const auto square = [&] { return std::vector{n * i}; };
    if (i == 30) return square();
    return ir::If(ir::Equal(n, ir::ScalarLike(n, i)), square, [&] { return self(self, i + 1); });
  };
  choose.AddResult(from(from, 0)[0]);
  EXPECT_EQ(Bound(choose)(Array({}, {29})).At(0), 29 * 29);
}

TEST(Runtime, SortsInMemoryThatIsLinearInTheInput) {
  ir::Function sort;
  sort.AddResult(ir::Sort(sort.AddInput(Floats({50'000}))).values);
  EXPECT_LT(Bound(sort).executable->footprint().each.most(), 50'000 * 40);
}

// Collatz's sequence from 27 reaches 1 after 111 steps. The check is in the branch that 0 would
// take.
TEST(Runtime, LoopsAndBranchesAsTheValuesDecide) {
  using State = const std::vector<Value>&;
  ir::Function collatz;
  const Value start = collatz.AddInput({DType::kInt64});
  const auto next = [](State state) {
    const Value n = state[0];
    const auto halved = [&] {
      return std::vector{ir::Check(n, ir::Convert(n, DType::kBool), "zero") / 2};
    };
    const Value is_odd = ir::Convert(ir::Apply(Op::kAnd, {n, ir::ScalarLike(n, 1)}), DType::kBool);
    return std::vector{
        ir::If(is_odd, [&] { return std::vector{n * 3 + 1}; }, halved)[0], state[1] + 1};
  };
  const auto goes_on = [](State state) { return ir::Convert(state[0] - 1, DType::kBool); };
  collatz.AddResult(ir::While({start, ir::ScalarLike(start, 0)}, goes_on, next)[1]);
  for (const Backend backend : {Backend::kAuto, Backend::kReference}) {
    const Bound run(collatz, {}, {backend});
    for (const auto& [n, steps] : {std::pair(1, 0), {2, 1}, {4, 2}, {27, 111}}) {
      EXPECT_EQ(run(Array::Full({}, n, DType::kInt64)).At(0), steps);
    }
    EXPECT_EQ(run.executable->Call(*run.runner, std::array{Array::Zeros({}, DType::kInt64)})
                  .status()
                  .message(),
              "zero");
  }
}

TEST(Runtime, RefusesWhatDoesNotFit) {
  ir::Function dense, unknown;
  ScaledDense(dense);
  unknown.AddInput(Floats({kNone}));
  const Bound run(dense, {Filled({64, 80}, 1)});
  EXPECT_THAT(run.executable->Bind({Filled({64}, 1)}).status().message(), HasSubstr("got f32[64]"));
  EXPECT_THAT(run.executable->Call(*run.runner, {}).status().message(), HasSubstr("takes 1 input"));
  EXPECT_THAT(Compile(unknown, {}).status().message(), HasSubstr("known sizes"));
  EXPECT_THAT(Compile(dense, {.threads = -1}).status().message(), HasSubstr("threads is -1"));
  EXPECT_THAT(Compile(dense, {.disabled_passes = {"simplify"}}).status().message(),
              HasSubstr("fold-weights"));
}

TEST(GeneratedCode, LongSumsKeepTheirDigitsAtAnyThreadCount) {
  for (const Shape& shape : {Shape{10'000'000}, Shape{9'999'991}, Shape{1'000'003, 3}}) {
    ir::Function function;
    function.AddResult(ir::Mean(function.AddInput(Floats(shape)), {0}));
    const Array tenths = Array::Full(shape, 0.1);
    const double mean = Bound(function, {}, {.threads = 1})(tenths).At(0);
    EXPECT_NEAR(mean, 0.1, 1e-6) << ShapeToString(shape);
    EXPECT_EQ(Bound(function, {}, {.threads = 3})(tenths).At(0), mean);
  }
}

TEST(GeneratedCode, LongDotsKeepTheirDigits) {
  for (const int64_t terms : {1 << 19, 500'009}) {
    ir::Function function;
    const Value x = function.AddInput(Floats({8, terms}));
    function.AddResult(ir::Dot(x, function.AddVariable(Floats({terms, 16})), {{1}, {0}}));
    for (const Backend backend : {Backend::kAuto, Backend::kLlvm}) {
      const Bound dot(function, {Filled({terms, 16}, 1)}, {.backend = backend});
      EXPECT_NEAR(dot(Array::Full({8, terms}, 0.1)).At(0) / terms, 0.1, 1e-5) << terms;
    }
  }
}

}  // namespace
}  // namespace kerf::runtime
