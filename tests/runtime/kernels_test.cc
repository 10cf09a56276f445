// Each generated kernel against the interpreter, on shapes that are large or that fit no tile.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>
#include <random>

#include "codegen/loop_nest.h"
#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/text.h"
#include "tests/runtime/oracle.h"

namespace kerf::runtime {
namespace {

using ir::Op;
using ir::Value;

// Makes parameters, with arguments of about unit size once they are multiplied and summed.
class Operands {
 public:
  Value Input(Shape shape) {
    return Add(program.function->AddInput({.shape = std::move(shape)}), 1);
  }
  Value Weight(Shape shape) {
    const int64_t terms = ElementCount(shape) / shape.back();
    return Add(program.function->AddVariable({.shape = std::move(shape)}), 1 / std::sqrt(terms));
  }

  RandomProgram program = {std::make_unique<ir::Function>()};

 private:
  Value Add(Value parameter, double scale) {
    Array& argument = program.arguments.emplace_back(Array::Uninitialized(parameter.shape()));
    std::normal_distribution<float> normal(0, static_cast<float>(scale));
    for (float& x : argument.values<float>()) x = normal(random_);
    return parameter;
  }

  std::mt19937 random_;
};

using Values = std::vector<Value>;

struct Case {
  std::string name;
  std::string kernel;  // What the planned program must hold, or the case tests nothing.
  std::function<Values(Operands&)> build;
};

Value Relu(Value x) { return ir::Apply(Op::kRelu, {x}); }
Value Matmul(Value x, Value y) { return ir::Dot(x, y, {{x.rank() - 1}, {0}}); }

Case Dense(int64_t rows, int64_t terms, int64_t columns) {
  return {"Dense" + std::to_string(rows), "kernel=tiles", [=](Operands& o) {
            const Value y = Matmul(o.Input({rows, terms}), o.Weight({terms, columns}));
            return Values{Relu(y + o.Weight({columns})) + o.Input({rows, columns})};
          }};
}

Case Convolution(std::string name, std::string kernel, const Shape& image, const Shape& weights,
                 const ir::Window& window, bool pooled = false) {
  return {std::move(name), std::move(kernel), [=](Operands& o) {
            const Value y = Relu(ir::Conv(o.Input(image), o.Weight(weights), window));
            return Values{pooled ? ir::MaxPool(y, {2, 2}, {{2, 2}}) : y};
          }};
}

// Both gradients of a convolution whose kernel is trained.
Case Backward(const std::string& name, const Shape& image, const Shape& weights,
              const ir::Window& window, std::string planned = "conv_kernel_grad") {
  return {name + "Backward", std::move(planned), [=](Operands& o) {
            const Value x = o.Input(image);
            const Value kernel = o.Input(weights);
            const Value y = ir::Conv(x, kernel, window);
            return ir::Gradient(ir::Sum(y * o.Input(y.shape()), ir::AxesBesides(y.rank())),
                                {x, kernel});
          }};
}

Case WinogradGradient(int64_t side, const Shape& image, int64_t outputs, const ir::Window& window) {
  return {fmt::format("WinogradGradient{}", image.back()), fmt::format("winograd(side={}", side),
          [=](Operands& o) {
            const Value x = o.Input(image), w = o.Input({3, 3, image.back(), outputs});
            const Value dw =
                ir::ConvKernelGrad(x, o.Input(ir::Conv(x, w, window).shape()), window, w.shape());
            return Values{dw, w - ir::Tanh(dw * 0.02)};
          }};
}

template <int64_t kRows>
Values InvertedResidual(Operands& o) {
  const Value x = o.Input({1, kRows, 37, 6});
  const Value wide = Relu(ir::Conv(x, o.Weight({1, 1, 6, 52}), {}) + o.Weight({52}));
  const Value mixed = Relu(ir::Conv(wide, o.Weight({3, 3, 1, 52, 1}), {{}, {}, {1, 1}, {1, 1}}));
  return {ir::Conv(mixed, o.Weight({1, 1, 52, 6}), {}) + x};
}

// With a cap on its scores, it is no work for the attention kernel.
template <bool kIsCapped>
Values Attention(Operands& o) {
  const Shape shape = {1, 61, 12, 9};
  const Value scores = ir::Dot(o.Input(shape), o.Input(shape), {{3}, {3}, {0, 2}, {0, 2}});
  return {ir::Dot(ir::Softmax(kIsCapped ? ir::Tanh(scores * 0.3) : scores * 0.3, {3}),
                  o.Input(shape), {{3}, {1}, {0, 1}, {0, 2}})};
}

Case Recurrence(int64_t batch, int64_t units, std::string planned) {
  return {fmt::format("Recurrence{}", batch), std::move(planned), [=](Operands& o) {
            const Value kernel = o.Weight({units, units}), first = o.Input({batch, units});
            const Value steps = ir::Transpose(o.Input({batch, 7, units}), {1, 0, 2});
            const ir::ScanValues made =
                ir::Scan({{first}, {steps}}, [&](const ir::ScanValues& step) {
                  const Value state = ir::Tanh(Matmul(step.carries[0], kernel) + step.sequences[0]);
                  return ir::ScanValues{{state}, {state}};
                });
            return ir::Gradient(ir::Sum(made.sequences[0], {0, 1, 2}), {kernel});
          }};
}

Values TwoConvolutionsBackward(Operands& o) {
  const Value x = o.Input({12, 21, 19, 2});
  const Values kernels = {o.Weight({3, 3, 2, 13}), o.Weight({3, 3, 13, 5})};
  const Value y = ir::Conv(ir::MaxPool(ir::Tanh(ir::Conv(x, kernels[0], {})), {2, 2}, {{2, 2}}),
                           kernels[1], {});
  return ir::Gradient(ir::Sum(y * y, {0, 1, 2, 3}), kernels);
}

Values Pooling(Operands& o) {
  const Value x = o.Input({2, 31, 29, 43});
  const Value y = ir::MaxPool(x, {3, 3}, {{2, 2}, {}, {1, 1}, {1, 1}});
  const Value z = ir::AvgPool(y, {2, 5}, {{1, 2}, {}, {0, 2}, {1, 2}});
  return {z, ir::Gradient(ir::Sum(z * z, {0, 1, 2, 3}), {x})[0]};
}

Case Fourier(int64_t length) {
  return {fmt::format("Fourier{}", length), "kernel=tiles", [=](Operands& o) {
            const auto [real, imaginary] = ir::Rfft(o.Input({3, length}));
            return Values{real, imaginary,
                          ir::Irfft({o.Input(real.shape()), o.Input(real.shape())}, length)};
          }};
}

Values Routines(Operands& o) {
  const Value x = o.Input({5, 9001});
  return {ir::Sort(x).positions, ir::TopK(x, 7).values, ir::Cumulative(Op::kCumsum, x, 1, true),
          ir::Cumulative(Op::kCumprod, x, 0)};
}

Case IntegerProduct(DType dtype) {
  return {fmt::format("ProductOf_{}", DTypeName(dtype)), "kernel=tiles", [=](Operands& o) {
            const auto whole = [&](const Shape& shape) {
              return ir::Convert(o.Input(shape) * 64, dtype);
            };
            return Values{ir::Dot(whole({37, 300}), whole({300, 41}), {{1}, {0}}, DType::kInt32),
                          ir::Dot(whole({300, 37}), whole({300, 41}), {{0}, {0}}),
                          ir::Conv(whole({1, 9, 9, 11}), whole({3, 3, 11, 19}), {}, DType::kInt64)};
          }};
}

std::vector<Case> Cases() {
  const ir::Window same = {{}, {}, {1, 1}, {1, 1}};
  const ir::Window halving = {{2, 2}, {}, {0, 0}, {1, 1}};
  return {
      Dense(1, 1031, 517),
      Dense(5, 3001, 67),
      Dense(131, 129, 97),
      Dense(1009, 33, 3),
      {"DenseBackward", "kernel=tiles",
       [](Operands& o) {
         const Value x = o.Input({83, 71});
         const Value kernel = o.Input({71, 101});
         return ir::Gradient(ir::Sum(ir::Tanh(Matmul(x, kernel) * 0.1), {0, 1}), {x, kernel});
       }},
      {"SplitK", "split_k",
       [](Operands& o) {
         const Value sum =
             ir::Dot(o.Input({7, 251, 53}), o.Input({7, 251, 3, 23}), {{0, 1}, {0, 1}});
         return Values{ir::Tanh(sum * 0.02), sum};
       }},
      {"Gates", "slice",
       [](Operands& o) {
         const Value z = Matmul(o.Input({3, 77}), o.Weight({77, 144}));
         const Value state = ir::SliceAxis(z, 1, 0, 48) * ir::Sigmoid(ir::SliceAxis(z, 1, 96, 144));
         return Values{state, ir::Tanh(state) + ir::SliceAxis(z, 1, 48, 96)};
       }},
      {"MaskOfALaterDot", "less",
       [](Operands& o) {
         const Value x = o.Input({9, 31});
         const Value values = Matmul(x, o.Weight({31, 41})), gate = Matmul(x, o.Weight({31, 41}));
         const Value zero = ir::ScalarLike(x, 0);
         return Values{ir::Select(ir::Less(zero, gate), values, zero)};
       }},
      {"Transposition", "transpose",
       [](Operands& o) {
         return Values{ir::Transpose(o.Input({3, 67, 40}), {0, 2, 1}) + o.Input({3, 40, 67})};
       }},
      {"PaddedQuotients", "pad",
       [](Operands& o) {
         Values results;
         for (const int64_t columns : {1, 2, 3, 6}) {
           const Value y = o.Input({2, columns}), quotient = o.Input({2, columns}) / y * y;
           results.push_back(ir::Pad(quotient, {0, 0}, {0, 1}, ir::ScalarLike(y, 0)));
         }
         return results;
       }},
      {"ReductionsOfOneTransposedTerm", "reduce_sum",
       [](Operands& o) {
         Values results;
         for (const Op op : {Op::kReduceSum, Op::kReduceProd, Op::kReduceMax, Op::kReduceMin}) {
           const Value transposed = ir::Transpose(o.Input({21, 1, 16}), {2, 1, 0});
           results.push_back(ir::Reduce(op, transposed * o.Input({16, 1, 21}), {1}));
         }
         return results;
       }},
      Convolution("Stem", "kernel=tiles", {1, 45, 39, 3}, {7, 7, 3, 35},
                  {{2, 2}, {}, {3, 3}, {3, 3}}),
      Convolution("Dilated", "kernel=tiles", {2, 13, 17, 19}, {3, 2, 19, 21},
                  {{}, {2, 3}, {2, 1}, {2, 2}}),
      Convolution("Grouped", "kernel=tiles", {1, 15, 14, 27}, {3, 3, 9, 3, 17}, halving),
      Convolution("Pooled", "max_pool", {3, 27, 25, 2}, {3, 3, 2, 33}, {}, true),
      Convolution("Volume", "kernel=tiles", {1, 5, 7, 9, 11}, {2, 3, 3, 11, 13}, {{1, 2, 1}}),
      Convolution("Depthwise", "channelwise", {2, 29, 31, 75}, {3, 3, 1, 75, 1}, halving),
      Convolution("WideDepthwise", "channelwise", {1, 17, 13, 41}, {7, 7, 1, 41, 1},
                  {{}, {}, {3, 3}, {3, 3}}),
      Convolution("Winograd", "winograd", {1, 23, 18, 37}, {3, 3, 37, 45}, same),
      Convolution("PooledWinograd", "winograd", {2, 15, 17, 35}, {3, 3, 35, 50}, {}, true),
      Convolution("OneFilter", " = dot ", {2, 13, 11, 33}, {3, 4, 33, 1},
                  {{}, {2, 1}, {1, 3}, {2, 0}}),
      Convolution("TwoFilters", " = dot ", {3, 41, 40}, {5, 40, 2}, {{}, {}, {4}, {0}}),
      Backward("Plain", {3, 13, 11, 17}, {3, 3, 17, 29}, same),
      Backward("OneFilter", {2, 13, 11, 33}, {3, 4, 33, 1}, {{}, {2, 1}, {1, 6}, {5, 0}},
               " = dot "),
      Backward("TwoFilters", {3, 5, 7, 6, 40}, {2, 3, 2, 40, 2}, {}, " = dot "),
      Backward("OneChannel", {2, 14, 15, 1}, {5, 5, 1, 32}, halving, " = dot "),
      Backward("Wide", {8, 14, 14, 48}, {1, 1, 48, 70}, {}),
      Backward("Strided", {2, 21, 20, 5}, {5, 3, 5, 19}, {{3, 2}, {}, {2, 0}, {1, 1}}),
      Backward("Depthwise", {2, 19, 23, 45}, {3, 3, 1, 45, 1}, halving),
      Backward("EvenDepthwise", {2, 12, 22, 19}, {3, 3, 1, 19, 1}, halving),
      Backward("WideDepthwise", {1, 14, 21, 21}, {7, 5, 1, 21, 1}, {{2, 3}, {}, {3, 4}, {2, 1}}),
      WinogradGradient(4, {3, 23, 18, 19}, 35, same),
      WinogradGradient(4, {2, 17, 21, 90}, 83, {}),
      WinogradGradient(2, {23, 6, 6, 50}, 53, same),
      {"InvertedResidual", "parallel", InvertedResidual<48>},
      {"RaggedInvertedResidual", "parallel", InvertedResidual<47>},
      {"Attention", "attention(tasks=2)", Attention<false>},
      {"CappedAttention", "parallel", Attention<true>},
      Recurrence(3, 203, "scan"),
      Recurrence(18, 67, "tasks=2"),
      Recurrence(19, 67, "tasks=2"),
      {"SlicesOfABatch", "tasks=2", TwoConvolutionsBackward},
      {"Pooling", "channelwise", Pooling},
      {"Routines", "routine(tasks=2)", Routines},
      Fourier(400),
      Fourier(1031),  // A prime.
      Fourier(2 * 37 * 37),
      IntegerProduct(DType::kInt8),
      IntegerProduct(DType::kUInt8),
  };
}

class Kernels : public testing::TestWithParam<Case> {};

// A small cache makes the blocks and tiles that a real one would for much larger shapes.
TEST_P(Kernels, MatchTheInterpreterAtEveryVectorWidth) {
  Operands operands;
  for (const Value result : GetParam().build(operands))
    operands.program.function->AddResult(result);
  const Oracle oracle(operands.program);
  std::string plans;
  for (const Setting& setting :
       {Setting{Backend::kLlvm, 2, "avx512", 64 << 10}, Setting{Backend::kLlvm, 3, "avx2", 1 << 20},
        Setting{Backend::kLlvm, 1, "sse4", 16 << 10}, Setting{Backend::kAuto, 2, "", 1 << 20}}) {
    std::string plan;
    EXPECT_EQ(oracle.CheckCompiled(setting, &plan), "") << plan;
    plans += plan;
  }
  EXPECT_THAT(plans, testing::HasSubstr(GetParam().kernel));
}

INSTANTIATE_TEST_SUITE_P(, Kernels, testing::ValuesIn(Cases()),
                         [](const auto& tested) { return tested.param.name; });

// In float32, a running sum of equal terms rounds the same way at each step.
TEST(ScatterAdd, KeepsTheDigitsOfManyTermsInOneRow) {
  constexpr int64_t kTerms = 200'000;
  for (const int64_t columns : {1, 3, 19}) {
    RandomProgram program = {std::make_unique<ir::Function>(),
                             {Array::Full({kTerms, columns}, 0.1, DType::kFloat32),
                              Array::Full({kTerms}, 1, DType::kInt32)}};
    ir::Function& function = *program.function;
    const Value terms = function.AddInput({DType::kFloat32, {kTerms, columns}});
    const Value rows = function.AddInput({DType::kInt32, {kTerms}});
    function.AddResult(ir::Scatter(Op::kScatterAdd, ir::Full(function, {.shape = {3, columns}}, 1),
                                   terms, {rows}, {}));
    const Oracle oracle(program);
    for (const char* isa : {"avx512", "avx2", "sse4"})
      EXPECT_EQ(oracle.CheckCompiled({Backend::kLlvm, 2, isa, 1 << 20}), "") << columns;
  }
}

// Merged with the loops around it, it would have hundreds of lanes, over which LLVM takes minutes.
TEST(LoopNest, KeepsTheWidthOfItsOneVector) {
  for (const bool is_one_vector : {false, true}) {
    codegen::LoopNest nest = {.loops = {{4}, {8}, {8}}, .is_one_vector = is_one_vector};
    CollapseLoops(nest);
    EXPECT_EQ(nest.loops.back().extent.most(), is_one_vector ? 8 : 256);
  }
}

TEST(OneDnn, RunsWithinTheTasksOfAParallelLoop) {
  Operands o;
  for (const Value result : TwoConvolutionsBackward(o)) o.program.function->AddResult(result);
  std::string plan;
  EXPECT_EQ(Oracle(o.program).CheckCompiled({Backend::kAuto, 3, "", 64 << 10, {}, true}, &plan),
            "");
  EXPECT_THAT(plan, testing::ContainsRegex("tasks=3.*\n    %[^\n]*kernel=onednn"));
}

TEST(OneDnn, IsNotGivenTheGradientOfAStridedPointwiseKernel) {
  Operands o;
  o.program.function->AddResult(
      ir::ConvKernelGrad(o.Input({1, 32, 4, 4}), o.Input({1, 32, 2, 1}), {{1, 2}}, {1, 1, 4, 1}));
  std::string plan;
  EXPECT_EQ(Oracle(o.program).CheckCompiled({Backend::kOneDnn, 1, "", 1 << 20}, &plan), "");
  EXPECT_THAT(plan, testing::Not(testing::HasSubstr("1x1")));
}

TEST(OneDnn, TakesARowAndAColumnThatLieAlikeInMemory) {
  Operands o;
  const Value right = o.Input({66, 1});
  o.program.function->AddResult(ir::Dot(o.Input({1, 25}), right, {{0}, {1}}));
  o.program.function->AddResult(ir::Dot(o.Input({25, 1}), right, {{1}, {1}}));
  EXPECT_EQ(Oracle(o.program).CheckCompiled({Backend::kOneDnn, 1, "", 1 << 20}), "");
}

}  // namespace
}  // namespace kerf::runtime
