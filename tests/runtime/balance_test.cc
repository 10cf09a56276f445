// How evenly kernels that are planned for many threads share their results out. The tasks run one
// after another, and each one's part is the elements that it writes.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "codegen/platforms.h"
#include "ir/buffer.h"
#include "ir/builder.h"
#include "runtime/compiler.h"
#include "tests/runtime/oracle.h"

namespace kerf::runtime {
namespace {

using ir::Value;

constexpr int kThreads[] = {3, 6, 16, 64};

class Census : codegen::Context {
 public:
  Census(const ir::Function& function, const codegen::Machine& machine) : Context{Parallel} {
    const Compiler compiler({.backend = Backend::kLlvm, .cache = false}, machine);
    const NativeProgram program = compiler.Link(compiler.Plan(function));
    std::vector<Array> arrays;
    for (const ir::Parameter& parameter : function.parameters())
      arrays.push_back(Array::Full(parameter.value.shape(), 1));
    result_ = arrays.emplace_back(Array::Full(function.results()[0].shape(), kUnwritten));
    std::vector<void*> buffers;
    for (Array& array : arrays) buffers.push_back(array.bytes());
    Array arena = Array::Zeros({program.run.arena_bytes.most()}, DType::kUInt8);
    program.run.entry(this, buffers.data(), arena.bytes());
    longest_ += static_cast<double>(result_.size() - shared_out_);
  }

  // How many threads' worth work at a time.
  double Speedup() const { return static_cast<double>(result_.size()) / longest_; }

 private:
  static constexpr float kUnwritten = -1;

  int64_t Unwritten() const { return std::ranges::count(result_.values<float>(), kUnwritten); }

  static void Parallel(Context* context, Task task, void* const* arguments, int64_t count) {
    auto& self = static_cast<Census&>(*context);
    std::vector<double> parts;
    for (int64_t i = 0, before = self.Unwritten(); i < count; ++i) {
      task(arguments, i);
      const int64_t after = self.Unwritten();
      self.shared_out_ += before - after;
      parts.push_back(static_cast<double>(std::exchange(before, after) - after));
    }
    // Where tasks help their neighbours, the first has done those of as many as found nothing left.
    parts[0] /= static_cast<double>(1 + std::min<int64_t>(std::ranges::count(parts, 0), 3));
    self.longest_ += std::ranges::max(parts);
  }

  Array result_;
  int64_t shared_out_ = 0;
  double longest_ = 0;
};

using Build = std::function<Value(const std::function<Value(Shape)>& input)>;

void ExpectEven(const Build& build, bool pairs = false) {
  for (const int threads : kThreads) {
    ir::Function function;
    function.AddResult(
        build([&](Shape shape) { return function.AddInput({.shape = std::move(shape)}); }));
    codegen::Machine machine = codegen::EmulatedHere(
        codegen::FindCpus(codegen::FindPlatform("x86_64"), {"x86-64-v4"}, threads)[0].machine);
    if (pairs) FavourPairs(machine);
    EXPECT_GE(Census(function, machine).Speedup(), 0.7 * threads) << threads << " threads";
  }
}

Build Dot(int64_t rows, int64_t depth, int64_t columns) {
  return [=](const auto& input) {
    const Value x = input({rows, depth});
    return ir::Dot(x, input({depth, columns}), {{1}, {0}});
  };
}

Build Conv(const Shape& image, const Shape& kernel, int64_t stride = 1) {
  return [=](const auto& input) {
    const Value x = input(image);
    const ir::Dims padding(2, kernel[0] / 2);
    return ir::Conv(x, input(kernel), {{stride, stride}, {}, padding, padding});
  };
}

TEST(Balance, OfDots) {
  for (const bool pairs : {false, true}) {
    ExpectEven(Dot(197, 200, 600), pairs);
    ExpectEven(Dot(49, 500, 1024), pairs);
    ExpectEven(Dot(3000, 64, 100), pairs);
  }
}

TEST(Balance, OfOneRowByAMatrix) { ExpectEven(Dot(1, 1000, 4096)); }
TEST(Balance, OfAStridedConvolution) { ExpectEven(Conv({1, 56, 56, 32}, {3, 3, 32, 96}, 2)); }
TEST(Balance, OfWinogradsConvolution) { ExpectEven(Conv({1, 112, 112, 64}, {3, 3, 64, 64})); }
TEST(Balance, OfADepthwiseConvolution) { ExpectEven(Conv({1, 57, 57, 288}, {5, 5, 1, 288, 1})); }

// Its tasks write only partial sums, and all take the same number of blocks.
TEST(Balance, OfAWeightGradient) {
  ir::Function function;
  const Value x = function.AddInput({.shape = {3000, 400}});
  function.AddResult(ir::Dot(x, function.AddInput({.shape = {3000, 500}}), {{0}, {0}}));
  for (const int threads : kThreads) {
    const auto planned = Compiler({.backend = Backend::kLlvm, .threads = threads}).Plan(function);
    const auto* plan = ir::AllLaunches(*planned)[0]->schedule.plan<ir::SplitKPlan>();
    ASSERT_NE(plan, nullptr);
    const int64_t each = plan->k_blocks * plan->depth * plan->row_blocks * plan->run * plan->runs;
    EXPECT_GE(3000.0 * 400 / static_cast<double>(each), 0.7 * threads) << threads << " threads";
  }
}

TEST(Balance, OfALoop) {
  ExpectEven([](const auto& input) { return ir::Tanh(input({7, 101, 1000})); });
}

}  // namespace
}  // namespace kerf::runtime
