// Every op's gradient against central differences, in f64.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <set>

#include "ir/attention.h"
#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/interpreter.h"
#include "kerf/base/error.h"
#include "passes/differentiate.h"

namespace kerf::passes {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace): the cases are formulas in its words.
using In = const std::vector<Value>&;

struct Case {
  std::string name;
  std::vector<Shape> shapes;
  std::function<Value(In)> formula;
};

// The nth operand of a case is Noise(shape, n).
Array Noise(const Shape& shape, uint32_t seed) {
  std::mt19937 random(seed);
  Array noise = Array::Zeros(shape, DType::kFloat64);
  for (double& x : noise.values<double>()) x = random() * 0x1p-30 - 2;
  return noise;
}

Value Indices(Value like) { return Constant(like.function(), Array({2, 2}, {2, 0, 2, 7})); }
Value Positive(Value x) { return Apply(Op::kAbs, {x}) + 0.5; }
Value SumAll(Value x) { return Sum(x, AxesBesides(x.rank())); }

// Differentiating this differentiates the ops of the inner gradient.
Value Slope(Value y, Value x) { return Gradient(SumAll(Tanh(y)), {x})[0]; }

// Two indices for each of two rows of a batch, of which the second row's are the same.
std::vector<Value> Pairs(Value like) {
  return {Constant(like.function(), Array({2, 2}, {1, 0, 2, 2})),
          Constant(like.function(), Array({2, 2}, {0, 9, 1, 1}))};
}
Value Start(Value like, int start) { return Scalar(like.function(), start, DType::kInt32); }

// The fourth operand is a bias. Under a causal mask the first query sees no key.
Value Attended(In x, const Attending& how) {
  AttentionInputs in = {x[0], x[1], x[2], Start(x[0], -1), {x[3]}};
  if (how.dropout > 0)
    in.modifiers.push_back(Constant(x[0].function(), Array({1, 1, 3, 1}, {5, 6, 7})));
  return Attention(in, how);
}

// The first operand, less its own values where the mask is 1.
Value WithZeros(Value x, const std::vector<double>& mask) {
  return x - Constant(x.function(), Noise(x.shape(), 0)) *
                 Constant(x.function(), Array(x.shape(), mask));
}

Value Branched(In x, bool taken) {
  const Value larger = x[1] * x[1];
  return If(
      Less(ScalarLike(x[0], taken ? -100 : 100), SumAll(x[0])),
      [&] { return std::vector{Tanh(x[0] * larger) * x[1]}; },
      [&] { return std::vector{x[0]}; })[0];
}

// It takes three trips, unless its bound is less.
Value Repeated(In x, int64_t most_trips) {
  return While(
      {Start(x[0], 0), x[0]}, [](In state) { return Less(state[0], ScalarLike(state[0], 3)); },
      [&](In state) { return std::vector{state[0] + 1, Tanh(state[1] * x[1]) + x[0]}; },
      most_trips)[1];
}

// x[0] is the sequence, x[1] the first state and x[2] a weight, of which the cell sees two forms.
Value Recurrent(In x, bool backwards) {
  const Value squared = x[2] * x[2];
  const auto cell = [&](const ScanValues& given) {
    const Value count = given.carries[1] + 1;
    const Value h = Tanh(given.carries[0] * squared + given.sequences[0] * x[2]);
    return ScanValues{{h, count}, {h * Convert(count, h.dtype())}};
  };
  const ScanValues ends =
      Scan({{x[1], Scalar(x[0].function(), 0, DType::kInt32)}, {x[0]}}, cell, backwards);
  return ends.sequences[0] + ends.carries[0];
}

std::vector<Case> Cases() {
  const Window strided = {.strides = {2, 1}, .dilations = {1, 2}, .low = {1, 0}, .high = {0, 2}};
  const Window padded = {.strides = {2, 1}, .low = {1, 0}, .high = {1, 1}};
  std::vector<Case> cases = {
      {"pow", {{4}, {4}}, [](In x) { return Apply(Op::kPow, {Positive(x[0]), x[1]}); }},
      {"pow_of_zero",
       {{4}},
       [](In x) { return Apply(Op::kPow, {ZerosLike(x[0]), Positive(x[0])}); }},
      {"select", {{6}, {6}, {}}, [](In x) { return Select(Less(x[0], x[1]), x[1], x[2]); }},
      {"check", {{4}}, [](In x) { return Check(x[0], Equal(x[0], x[0]), "") * x[0]; }},
      {"max_of_itself", {{4}}, [](In x) { return Apply(Op::kMax, {x[0], x[0]}); }},
      {"convert",
       {{4}},
       [](In x) { return x[0] * Convert(Convert(x[0] * 2, DType::kInt32), x[0].dtype()); }},
      {"broadcast", {{3, 1}, {2, 1, 4}}, [](In x) { return x[0] * x[1]; }},
      {"reshape", {{2, 3}}, [](In x) { return Reshape(x[0], {3, 2}); }},
      {"transpose", {{2, 3, 4}}, [](In x) { return Transpose(x[0], {1, 2, 0}); }},
      {"reverse", {{2, 3}}, [](In x) { return Reverse(x[0], {1}); }},
      {"slice", {{5, 8}}, [](In x) { return Slice(x[0], {1, 2}, {5, 7}, {2, 3}); }},
      {"pad", {{2, 3}, {}}, [](In x) { return Pad(x[0], {1, 0}, {2, 1}, x[1]); }},
      {"concatenate", {{2, 1}, {2, 3}}, [](In x) { return Concatenate({x[0], x[1], x[0]}, 1); }},
      {"gather", {{2, 4, 3}}, [](In x) { return Gather(x[0], Indices(x[0]), 1); }},
      {"gather_pairs", {{2, 2, 3, 2, 2}}, [](In x) { return Gather(x[0], Pairs(x[0]), {2, 1}); }},
      {"scatter_mul_with_zeros",
       {{2, 2}, {2, 3, 2}},
       [](In x) {
         return Scatter(Op::kScatterMul, x[1], WithZeros(x[0], {1, 0, 0, 1}), Pairs(x[0]), {1, 1});
       }},
      {"dynamic_slice",
       {{3, 5}},
       [](In x) { return DynamicSlice(x[0], {Start(x[0], 4)}, {1}, {3, 2}); }},
      {"update_slice",
       {{3, 5}, {3, 2}},
       [](In x) { return UpdateSlice(x[0], x[1], {Start(x[0], 1)}, {1}); }},
      {"sort", {{2, 5}}, [](In x) { return Sort(x[0]).values; }},
      {"top_k", {{2, 5}}, [](In x) { return TopK(x[0], 2).values; }},
      {"cumprod_with_zeros",
       {{2, 4}},
       [](In x) { return Cumulative(Op::kCumprod, WithZeros(x[0], {0, 1, 0, 0, 1, 0, 1, 0}), 1); }},
      {"rfft", {{2, 6}, {2, 7}}, [](In x) { return Rfft(x[0]).real * Rfft(x[1]).imaginary; }},
      {"irfft_even", {{2, 4}, {2, 4}}, [](In x) { return Irfft({x[0], x[1]}, 6); }},
      {"irfft_odd", {{2, 4}, {2, 4}}, [](In x) { return Irfft({x[0], x[1]}, 7); }},
      {"if_true", {{3}, {3}}, [](In x) { return Branched(x, true); }},
      {"if_false", {{3}, {3}}, [](In x) { return Branched(x, false); }},
      {"if_twice", {{3}, {3}}, [](In x) { return Slope(Branched(x, true), x[1]); }},
      {"while_ended_by_its_test", {{2}, {2}}, [](In x) { return Repeated(x, 5); }},
      {"while_ended_by_its_bound", {{2}, {2}}, [](In x) { return Repeated(x, 2); }},
      {"while_twice", {{2}, {2}}, [](In x) { return Slope(Repeated(x, 4), x[1]); }},
      {"acosh", {{8}}, [](In x) { return Apply(Op::kAcosh, {Positive(x[0]) + 1}); }},
      {"product_with_zeros",
       {{3, 3}},
       [](In x) {
         return Reduce(Op::kReduceProd, WithZeros(x[0], {0, 0, 0, 1, 0, 0, 1, 1, 0}), {1});
       }},
      {"matmul", {{2, 3, 4}, {4, 5}}, [](In x) { return Dot(x[0], x[1], {{2}, {0}}); }},
      {"dot",
       {{2, 3, 4, 5}, {5, 6, 2, 3}},
       [](In x) { return Dot(x[0], x[1], {{3, 0}, {0, 2}, {1}, {3}}); }},
      {"outer_product", {{2}, {3}}, [](In x) { return Dot(x[0], x[1], {}); }},
      {"conv", {{2, 5, 4, 2}, {3, 2, 2, 3}}, [=](In x) { return Conv(x[0], x[1], strided); }},
      {"conv_grouped", {{1, 5, 4}, {2, 2, 2, 3}}, [](In x) { return Conv(x[0], x[1], {}); }},
      {"conv_input_grad",
       {{2, 2, 4, 3}, {3, 2, 2, 3}},
       [=](In x) { return ConvInputGrad(x[0], x[1], strided, {2, 5, 4, 2}); }},
      {"conv_kernel_grad",
       {{2, 5, 4, 2}, {2, 2, 4, 3}},
       [=](In x) { return ConvKernelGrad(x[0], x[1], strided, {3, 2, 2, 3}); }},
      {"max_pool", {{2, 5, 4, 2}}, [=](In x) { return MaxPool(x[0], {3, 2}, padded); }},
      {"avg_pool", {{2, 5, 4, 2}}, [=](In x) { return AvgPool(x[0], {3, 2}, padded); }},
      {"max_pool_grad",
       {{1, 5, 4, 2}},
       [=](In x) { return Slope(MaxPool(x[0], {3, 2}, padded), x[0]); }},
      {"avg_pool_grad",
       {{1, 5, 4, 2}},
       [=](In x) { return Slope(AvgPool(x[0], {3, 2}, padded), x[0]); }},
      {"attention",
       {{1, 3, 4, 2}, {1, 4, 2, 2}, {1, 4, 2, 3}, {1, 4, 1, 4}},
       [](In x) {
         return Attended(x, {.scale = 0.5, .causal = true, .window = 2, .averages = true});
       }},
      {"attention_with_dropout",
       {{1, 3, 2, 2}, {1, 4, 1, 2}, {1, 4, 1, 3}, {1, 1, 3, 4}},
       [](In x) { return Attended(x, {.scale = 0.5, .dropout = 0.25}); }},
      {"attention_grad",
       {{1, 3, 2, 2}, {1, 4, 1, 2}, {1, 4, 1, 2}, {1, 1, 1, 4}},
       [](In x) { return Slope(Attended(x, {.scale = 0.5, .causal = true}), x[1]); }},
      {"softmax", {{2, 3, 4}}, [](In x) { return Softmax(x[0], {0, 2}); }},
      {"log_softmax", {{2, 3, 4}}, [](In x) { return LogSoftmax(x[0], {1}); }},
      {"normalize", {{3, 2, 4}}, [](In x) { return Normalize(x[0], {0, 2}, 0.1).value; }},
      {"moments",
       {{3, 2, 4}},
       [](In x) {
         const Normalized moments = Normalize(x[0], {0, 2}, 0.1);
         return moments.mean * moments.variance;
       }},
      {"scan", {{4, 2}, {2}, {2}}, [](In x) { return Recurrent(x, false); }},
      {"scan_backwards", {{4, 2}, {2}, {2}}, [](In x) { return Recurrent(x, true); }},
      {"scan_twice", {{3, 2}, {2}, {2}}, [](In x) { return Slope(Recurrent(x, false), x[2]); }},
      {"map",
       {{4, 2}, {2}},
       [](In x) {
         return Map({x[0]}, [&](In row) {
           return std::vector{Recurrent({BroadcastTo(row[0], {3, 2}), x[1], x[1]}, false)};
         })[0];
       }},
      {"unused_operand", {{2}, {3}}, [](In x) { return x[0]; }},
  };

  const auto add = [&](Op op, const std::vector<Shape>& shapes, std::function<Value(In)> formula) {
    cases.push_back({std::string(Name(op)), shapes, std::move(formula)});
  };
  for (const Op op : {Op::kNeg,  Op::kAbs,   Op::kSign,  Op::kFloor,   Op::kCeil, Op::kRound,
                      Op::kExp,  Op::kExpm1, Op::kTanh,  Op::kSigmoid, Op::kErf,  Op::kSin,
                      Op::kCos,  Op::kRelu,  Op::kRelu6, Op::kSilu,    Op::kGelu, Op::kGeluTanh,
                      Op::kCopy, Op::kErfc,  Op::kSinh,  Op::kCosh,    Op::kAsinh}) {
    add(op, {{8}}, [op](In x) { return Apply(op, x); });
  }
  for (const Op op : {Op::kTan, Op::kAsin, Op::kAcos, Op::kAtan, Op::kAtanh}) {
    add(op, {{8}}, [op](In x) { return Apply(op, {x[0] * 0.4}); });
  }
  for (const Op op :
       {Op::kScatterSet, Op::kScatterAdd, Op::kScatterMul, Op::kScatterMax, Op::kScatterMin}) {
    add(op, {{2, 3, 2, 2}, {2, 2, 2}},
        [op](In x) { return Scatter(op, x[0], x[1], Pairs(x[0]), {1, 1}); });
  }
  for (const Op op : {Op::kCumsum, Op::kCumprod}) {
    add(op, {{3, 4}},
        [op](In x) { return Cumulative(op, x[0], 0) + Cumulative(op, x[0], 1, true); });
  }
  for (const Op op : {Op::kSqrt, Op::kRsqrt, Op::kLog, Op::kLog1p}) {
    add(op, {{8}}, [op](In x) { return Apply(op, {Positive(x[0])}); });
  }
  for (const Op op :
       {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kRem, Op::kMax, Op::kMin, Op::kAtan2}) {
    add(op, {{8}, {8}, {}},
        [op](In x) { return Apply(op, {x[0], x[1]}) + Apply(op, {x[2], x[1]}); });
  }
  for (const Op op : {Op::kReduceSum, Op::kReduceProd, Op::kReduceMax, Op::kReduceMin}) {
    add(op, {{2, 3, 2}}, [op](In x) { return Reduce(op, x[0], {0, 2}); });
  }
  return cases;
}

// Returns a random weighting of the formula's elements, then its gradients.
std::unique_ptr<Function> Trace(const Case& tested) {
  auto function = std::make_unique<Function>();
  std::vector<Value> xs;
  for (const Shape& shape : tested.shapes)
    xs.push_back(function->AddInput({DType::kFloat64, shape}));
  const Value y = tested.formula(xs);
  const Value loss = SumAll(y * Constant(*function, Noise(y.shape(), 99)));
  function->AddResult(loss);
  for (const Value gradient : Gradient(loss, xs)) function->AddResult(gradient);
  return function;
}

class Gradients : public testing::TestWithParam<Case> {};

TEST_P(Gradients, AgreeWithCentralDifferences) {
  constexpr double kStep = 1e-6;
  const auto function = Differentiate(*Trace(GetParam()));
  std::vector<Array> xs;
  for (const Shape& shape : GetParam().shapes) xs.push_back(Noise(shape, xs.size()));
  const std::vector<Array> results = Interpret(*function, xs).results;
  for (size_t operand = 0; operand < xs.size(); ++operand) {
    for (int64_t i = 0; i < xs[operand].size(); ++i) {
      const auto loss_at = [&](double offset) {
        std::vector<Array> moved = xs;
        moved[operand] = xs[operand].Clone();
        moved[operand].data<double>()[i] += offset;
        return Interpret(*function, moved).results[0].At(0);
      };
      const double slope = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
      ASSERT_NEAR(results[operand + 1].At(i), slope, 1e-6 * (1 + std::abs(slope)))
          << "operand " << operand << ", element " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EachOp, Gradients, testing::ValuesIn(Cases()),
                         [](const auto& tested) { return tested.param.name; });

TEST(GradientCases, CoverEveryOpThatTakesAndGivesFloats) {
  std::set<Op> covered = {// No float comes in, or none goes out.
                          Op::kAnd, Op::kOr, Op::kXor, Op::kShiftLeft, Op::kShiftRight,
                          Op::kBitcast, Op::kEqual, Op::kNotEqual, Op::kLessEqual, Op::kIota,
                          Op::kRandomUniform, Op::kSize, Op::kRange, Op::kHash, Op::kTokenize,
                          Op::kSubstring,
                          // Made after differentiation.
                          Op::kReorder, Op::kWinogradConv, Op::kFusion, Op::kPrepare, Op::kParallel,
                          // Their point is to depart from the differences. See below.
                          Op::kStopGradient, Op::kCustomGradient, Op::kHostCall, Op::kGradient};
  for (const Case& tested : Cases()) {
    const auto traced = Trace(tested);
    for (const Instruction& instruction : traced->instructions()) covered.insert(instruction.op);
    // The backward ops of pooling appear only in a gradient, so they have second-order cases.
    if (const std::optional<Op> op = ParseOp(tested.name)) covered.insert(*op);
  }
  for (const Op op : AllOps()) EXPECT_TRUE(covered.contains(op)) << Name(op);
}

double SlopeAtThree(const std::function<Value(Value)>& formula) {
  Function function;
  const Value x = function.AddInput({DType::kFloat64});
  function.AddResult(Gradient(formula(x), {x})[0]);
  return Interpret(*Differentiate(function), {Array({}, {3.0})}).results[0].At(0);
}

Value OnHost(Value x) {
  const auto same = [](std::span<const Array> arrays) { return std::vector{arrays[0]}; };
  return HostCall(x.function(), "lookup", same, {x}, {x.type()})[0];
}

TEST(Differentiate, CrossesAChangeOfFloatType) {
  EXPECT_EQ(SlopeAtThree([](Value x) { return Convert(x * x, DType::kFloat32); }), 6);
}

TEST(Differentiate, CrossesAProductThatSumsInAWiderType) {
  const auto square = [](Value x) {
    const Value half = Convert(x, DType::kFloat16);
    return Dot(half, half, {}, DType::kFloat32);
  };
  EXPECT_EQ(SlopeAtThree(square), 6);
}

TEST(Differentiate, AsksForABoundOnALoopThatItMustCross) {
  const auto grow = [](Value x) {
    return While(
        {x}, [](In state) { return Less(state[0], ScalarLike(state[0], 100)); },
        [](In state) { return std::vector{state[0] * 2}; })[0];
  };
  EXPECT_THAT([&] { SlopeAtThree(grow); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("bound")));
}

TEST(Differentiate, StopsWhereAsked) {
  EXPECT_EQ(SlopeAtThree([](Value x) { return x * StopGradient(OnHost(x)); }), 3);
}

TEST(Differentiate, TakesACustomGradientInPlaceOfTheOps) {
  auto backward = std::make_shared<Function>();
  const Value dy = backward->AddInput({DType::kFloat64});
  const Value y = backward->AddInput({DType::kFloat64});
  backward->AddResult(dy * (y + backward->AddInput({DType::kFloat64})));
  EXPECT_EQ(
      SlopeAtThree([&](Value x) { return CustomGradient({OnHost(x * x)}, {x}, backward)[0] * 2; }),
      2 * (9 + 3));
}

TEST(Differentiate, NamesAHostCallThatHasNoGradient) {
  EXPECT_THAT([] { SlopeAtThree(OnHost); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("lookup")));
}

}  // namespace
}  // namespace kerf::passes
