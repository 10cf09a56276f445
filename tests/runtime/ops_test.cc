// Generated elementwise code against the interpreter, at the edges of every type.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "base/element.h"
#include "ir/builder.h"
#include "ir/interpreter.h"
#include "runtime/compile.h"

namespace kerf::runtime {
namespace {

using ir::Op;
using ir::Value;
using Limits = std::numeric_limits<float>;

std::vector<Array> Compiled(const ir::Function& function, const std::vector<Array>& inputs) {
  const auto executable = Compile(function, {.cache = false}).value();
  return executable->Call(*executable->Bind({}).value(), inputs).value();
}

bool AreSame(double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); }

// Every result, to so many units in the last place of its type.
void ExpectAsInterpreted(const ir::Function& function, const std::vector<Array>& inputs, int ulps) {
  const std::vector<Array> got = Compiled(function, inputs);
  const std::vector<Array> want = ir::Interpret(function, inputs).results;
  for (size_t r = 0; r < want.size(); ++r) {
    const Value result = function.results()[r];
    const std::string what = std::string(Name(result.producer()->op)) + " from " +
                             ToString(result.producer()->operands[0].type()) + " to " +
                             ToString(result.type());
    if (!IsFloat(result.dtype())) {
      EXPECT_EQ(got[r].ToVector<int64_t>(), want[r].ToVector<int64_t>()) << what;
      continue;
    }
    const double unit = std::ldexp(2, -InfoOf(result.dtype()).digits);
    const std::vector<double> actual = got[r].ToVector<double>(),
                              expected = want[r].ToVector<double>();
    for (size_t i = 0; i < expected.size(); ++i) {
      const double error = std::abs(actual[i] - expected[i]);
      const double allowed = ulps * unit * std::abs(expected[i]) + (ulps > 0 ? Limits::min() : 0);
      ASSERT_TRUE(AreSame(actual[i], expected[i]) || (std::isfinite(error) && error <= allowed))
          << what << " of " << inputs[0].At(i) << " and " << inputs.back().At(i) << " is "
          << actual[i] << ", not " << expected[i];
    }
  }
}

std::vector<float> BothSigns(std::vector<float> xs) {
  for (const float x : std::vector(xs)) xs.push_back(-x);
  return xs;
}

// Each element of x beside each of y.
std::vector<Array> AllPairs(const Array& x, const Array& y) {
  ir::Function pairs;
  for (const int64_t axis : {0, 1}) {
    const Value spread =
        ir::Broadcast(ir::Constant(pairs, axis == 0 ? x : y), {x.size(), y.size()}, {axis});
    pairs.AddResult(ir::Reshape(spread, {x.size() * y.size()}));
  }
  return ir::Interpret(pairs, {}).results;
}

Array Listed(const std::vector<float>& xs) { return {{std::ssize(xs)}, xs}; }

TEST(GeneratedCode, MathIsWithinFourUlpsOfLibmAndRightAtTheEdges) {
  std::vector<float> xs = {
      0, 1, Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::denorm_min()};
  for (float x = 1e-30F; x < 1e30F; x *= x > 0.01F && x < 100 ? 1.0003F : 1.05F) xs.push_back(x);
  // Where a sine or a cosine is nearly zero, the reduction of its angle shows.
  for (double quarters = 1; quarters < 1e9; quarters = std::ceil(quarters * 1.01))
    xs.push_back(static_cast<float>(quarters * std::acos(0.0)));
  const Array input = Listed(BothSigns(xs));
  ir::Function function;
  const Value x = function.AddInput({.shape = input.shape()});
  for (const Op op : {Op::kExp, Op::kExpm1, Op::kLog, Op::kLog1p, Op::kTanh, Op::kSigmoid, Op::kErf,
                      Op::kSin, Op::kCos, Op::kSinh, Op::kCosh, Op::kAsinh, Op::kAcosh, Op::kAtanh,
                      Op::kRsqrt, Op::kRelu, Op::kRelu6, Op::kSign}) {
    function.AddResult(ir::Apply(op, {x}));
  }
  ExpectAsInterpreted(function, {input}, 4);
}

TEST(GeneratedCode, PowIsWithinAnUlpOfLibmInEachOfItsCases) {
  std::vector<float> xs = {0,
                           0.5,
                           1,
                           2,
                           3,
                           0.999F,
                           1.0000001F,
                           0x1p24F,
                           1e9F,
                           Limits::infinity(),
                           Limits::quiet_NaN(),
                           Limits::max(),
                           Limits::denorm_min()};
  for (float x = 1e-4F; x < 1e4F; x *= 1.37F) xs.push_back(x);
  const std::vector<Array> inputs = AllPairs(Listed(BothSigns(xs)), Listed(BothSigns(xs)));
  ir::Function function;
  const Value x = function.AddInput({.shape = inputs[0].shape()});
  function.AddResult(ir::Apply(Op::kPow, {x, function.AddInput(x.type())}));
  ExpectAsInterpreted(function, inputs, 1);
}

// Small numbers, and those round each power of two at which some type ends.
Array Edges(DType dtype) {
  if (IsFloat(dtype)) {
    return Listed(BothSigns({0, 0.1F, 0.5, 1, 1.5, 2.5, 7, 127.5, 300, 40000, 65520, 3e9F, 1e19F,
                             1e-7F, Limits::infinity(), Limits::quiet_NaN()}))
        .AsType(dtype);
  }
  std::vector<uint64_t> numbers = {0,           1, 2, 3, 7, 8, 16, 31, 32, 63, 64, ~uint64_t{0},
                                   ~uint64_t{6}};
  for (const int bit : {7, 15, 31, 63})
    numbers.insert(numbers.end(), {uint64_t{1} << bit, (uint64_t{1} << bit) - 1});
  return Array({std::ssize(numbers)}, numbers).AsType(dtype);
}

TEST(GeneratedCode, EachOpThatRoundsCorrectlyAgreesOnEachType) {
  for (const DTypeInfo& info : kDTypes) {
    const std::vector<Array> inputs = AllPairs(Edges(info.dtype), Edges(info.dtype));
    ir::Function function;
    const Value x = function.AddInput({info.dtype, inputs[0].shape()}),
                y = function.AddInput(x.type());
    for (const DTypeInfo& other : kDTypes) {
      if (other.dtype != info.dtype) function.AddResult(ir::Convert(x, other.dtype));
    }
    for (const Op op : ir::AllOps()) {
      if (!IsElementwise(op) || !Has(op, ir::kArithmetic) || IsTranscendental(op)) continue;
      for (const std::vector<Value>& operands : {std::vector{x}, std::vector{x, y}}) {
        try {
          function.AddResult(ir::Apply(op, operands));
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it takes other operands.
        }
      }
    }
    EXPECT_GT(function.results().size(), kDTypes.size() + 5);
    ExpectAsInterpreted(function, inputs, 0);
  }
}

TEST(GeneratedCode, SortsEachTypeAtItsEdges) {
  for (const DTypeInfo& info : kDTypes) {
    const Array input = AllPairs(Edges(info.dtype), Edges(info.dtype))[1];
    ir::Function function;
    const Value x = function.AddInput({info.dtype, input.shape()});
    function.AddResult(ir::Sort(x).positions);
    function.AddResult(ir::TopK(x, 40).positions);
    ExpectAsInterpreted(function, {input}, 0);
  }
}

TEST(GeneratedCode, ConvertsEveryNarrowFloatAndEveryTieBetweenTwo) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    std::vector<int16_t> bits(1 << 16);
    std::iota(bits.begin(), bits.end(), INT16_MIN);
    const Array all = Array::Borrow({std::ssize(bits)}, dtype, bits.data());
    ir::Function widen;
    widen.AddResult(ir::Convert(widen.AddInput({dtype, all.shape()}), DType::kFloat32));
    ExpectAsInterpreted(widen, {all}, 0);

    const std::vector<float> exact = all.ToVector<float>();
    std::vector<float> near;
    for (size_t i = 1; i < exact.size(); ++i) {
      const float tie = exact[i - 1] / 2 + exact[i] / 2;
      near.insert(near.end(),
                  {exact[i], tie, std::nextafter(tie, exact[i]), std::nextafter(tie, 0.0F)});
    }
    ir::Function narrow;
    narrow.AddResult(ir::Convert(narrow.AddInput({.shape = {std::ssize(near)}}), dtype));
    ExpectAsInterpreted(narrow, {Listed(near)}, 0);
  }
}

}  // namespace
}  // namespace kerf::runtime
