// Kernels of narrow types against the interpreter, for each instruction set: in its own
// instructions where this machine has them, and otherwise with its tiles and layouts in plainer
// ones.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <random>

#include "codegen/platforms.h"
#include "ir/builder.h"
#include "ir/interpreter.h"
#include "ir/text.h"
#include "runtime/compiler.h"

namespace kerf::runtime {
namespace {

using ir::Op;
using ir::Value;
using testing::ContainsRegex;
using testing::Not;
using enum DType;

struct Target {
  std::string name;
  codegen::Machine machine;
  Backend backend = Backend::kLlvm;
};

std::vector<Target> AllTargets() {
  std::vector<Target> targets = {{"host", codegen::HostMachine(2)},
                                 {"oneDNN", codegen::HostMachine(2), Backend::kOneDnn}};
  for (const char* isa : {"avx512", "avx2", "sse4"}) {
    setenv("KERF_MAX_ISA", isa, /*replace=*/1);
    targets.push_back({isa, codegen::HostMachine(3)});
  }
  unsetenv("KERF_MAX_ISA");
  for (const auto& [architecture, cpu] :
       {std::pair{"x86_64", "x86-64-v4-bf16"}, {"aarch64", "neon-dotprod"}, {"aarch64", "neon"}})
    targets.push_back(
        {cpu, codegen::EmulatedHere(
                  codegen::FindCpus(codegen::FindPlatform(architecture), {cpu}, 1)[0].machine)});
  return targets;
}

const std::vector<Target>& Targets() {
  static const std::vector<Target> targets = AllTargets();
  return targets;
}

class Trial {
 public:
  // Half of the codes are at the ends of their range, and all of the first rows.
  Value Codes(DType dtype, const Shape& shape, bool is_weight) {
    const int least = dtype == kInt8 ? -128 : 0;
    std::vector<int> codes(ElementCount(shape));
    for (size_t i = 0; i < codes.size(); ++i) {
      const int end = dtype == kInt8 ? 0 : 255, any = static_cast<int>(random_() % 256);
      codes[i] = least + (i < codes.size() / 4 ? end : random_() % 2 == 0 ? any : any % 2 * 255);
    }
    return Add(Array(shape, codes).AsType(dtype), is_weight);
  }
  Value Floats(const Shape& shape, bool is_weight, DType dtype = kFloat32, double mean = 0) {
    std::vector<double> numbers(ElementCount(shape));
    for (double& x : numbers) x = mean + std::uniform_real_distribution(-1.0, 1.0)(random_);
    return Add(Array(shape, numbers).AsType(dtype), is_weight);
  }
  Value Add(const Array& argument, bool is_weight) {
    arguments_.push_back(argument);
    const ir::Type type = {argument.dtype(), argument.shape()};
    return is_weight ? function.AddVariable(type) : function.AddInput(type);
  }

  // The largest difference is at most `tolerance` times the largest element. Gives the plan.
  std::string Expect(const Target& target, double tolerance, DType precision = kFloat32) {
    if (exact_.empty()) exact_ = ir::Interpret(function, arguments_).results;
    Compiler compiler({.backend = target.backend, .precision = precision, .cache = false},
                      target.machine);
    const auto planned = compiler.Plan(function);
    const auto executable = NativeExecutable(SignatureOf(function), compiler.Link(planned));
    std::vector<Array> inputs;
    std::vector<std::shared_ptr<Storage>> variables;
    for (size_t i = 0; const ir::Parameter& parameter : function.parameters()) {
      const Array& argument = arguments_[i++];
      parameter.is_variable ? variables.push_back(std::make_shared<Storage>(argument))
                            : inputs.push_back(argument);
    }
    const std::vector<Array> got =
        Checked(executable->Call(*Checked(executable->Bind(variables)), inputs));
    for (size_t i = 0; i < got.size(); ++i) {
      double largest = 0, worst = 0;
      for (int64_t place = 0; place < got[i].size(); ++place) {
        const double difference = std::abs(got[i].At(place) - exact_[i].At(place));
        largest = std::max(largest, std::abs(exact_[i].At(place)));
        worst = difference <= worst ? worst : std::isnan(difference) ? INFINITY : difference;
      }
      EXPECT_LE(worst, tolerance * largest) << target.name << ", result " << i << '\n'
                                            << ir::Print(*planned);
    }
    return ir::Print(*planned);
  }

  ir::Function function;

 private:
  std::mt19937 random_;
  std::vector<Array> arguments_, exact_;
};

Value Wide(Value codes) { return ir::Convert(codes, kInt32); }
Value Real(Value codes) { return ir::Convert(codes, kFloat32); }
Value Matmul(Value x, Value y) { return ir::Dot(x, y, {{x.rank() - 1}, {0}}); }

void ExpectExact(Trial& trial) {
  for (const Target& target : Targets())
    EXPECT_THAT(trial.Expect(target, 0), ContainsRegex("fusion[^\n]*kernel=(tiles|onednn)"))
        << target.name;
}

TEST(IntegerKernels, MultiplyMatricesExactly) {
  Trial t;
  const auto add = [&](Value x, Value w) { t.function.AddResult(Matmul(x, w)); };
  add(Wide(t.Codes(kUInt8, {13, 301}, false)), Wide(t.Codes(kInt8, {301, 83}, true)));
  add(Wide(t.Codes(kInt8, {1, 1024}, false)), Wide(t.Codes(kInt8, {1024, 10}, true)));
  add(Wide(t.Codes(kUInt8, {2, 5, 6}, false)) - 255, Wide(t.Codes(kUInt8, {6, 3}, false)) - 128);
  add(Wide(t.Codes(kInt8, {9, 70}, false)) - Wide(t.Codes(kInt8, {9, 1}, false)),
      Wide(t.Codes(kUInt8, {70, 33}, true)) - Wide(t.Codes(kUInt8, {33}, true)));
  add(Wide(t.Codes(kUInt8, {7, 64}, false)), Wide(t.Codes(kInt8, {64, 1}, true)));
  t.function.AddResult(ir::Dot(Wide(t.Codes(kUInt8, {3, 22, 5}, false)) - 7,
                               Wide(t.Codes(kInt8, {19, 3, 22}, false)), {{1}, {2}, {0}, {1}}));
  ExpectExact(t);
}

TEST(IntegerKernels, ConvolveExactly) {
  Trial t;
  const ir::Window same = {{}, {}, {1, 1}, {1, 1}}, strided = {{2, 3}, {2, 1}, {2, 0}, {1, 2}};
  const auto add = [&](DType dtype, int zero, const Shape& image, const Shape& kernel,
                       const ir::Window& window, int kernel_zero = 0) {
    t.function.AddResult(ir::Conv(Wide(t.Codes(dtype, image, false)) - zero,
                                  Wide(t.Codes(kInt8, kernel, true)) - kernel_zero, window));
  };
  add(kUInt8, 0, {2, 7, 5, 24}, {3, 3, 24, 37}, same);
  add(kUInt8, 131, {1, 11, 13, 3}, {3, 3, 3, 16}, strided);
  add(kInt8, -128, {1, 6, 6, 10}, {3, 3, 10, 7}, same, 127);
  add(kInt8, 0, {1, 5, 6, 16}, {3, 3, 8, 2, 9}, same);
  add(kUInt8, 9, {1, 5, 4, 9}, {2, 2, 3, 3, 5}, {});
  add(kUInt8, 0, {1, 9, 11, 35}, {3, 3, 1, 35, 1}, same);
  add(kInt8, 5, {1, 9, 11, 19}, {3, 5, 1, 19, 1}, strided);
  ExpectExact(t);
}

TEST(IntegerKernels, UseTheInstructionsOfEachMachine) {
  Trial t;
  t.function.AddResult(
      Matmul(Wide(t.Codes(kUInt8, {8, 64}, false)), Wide(t.Codes(kInt8, {64, 64}, true))));
  for (const Target& target : Targets()) {
    if (target.backend == Backend::kOneDnn) continue;
    const ir::NarrowInstructions& has = target.machine.narrow;
    EXPECT_THAT(t.Expect(target, 0), ContainsRegex(has.byte_dot   ? "i8.64,64..ba[0-9]+b4a"
                                                   : has.pair_dot ? "i8.64,64..ba[0-9]+b2a"
                                                                  : "i16.8,64"))
        << target.name;
  }
}

TEST(Rounding, ToBytesSaturatesAndTakesTiesToEven) {
  std::vector<float> numbers = {NAN, -NAN, INFINITY, -INFINITY, 3e9, -3e9, 2e7, -2e7};
  for (int quarter = -1100; quarter < 1100; ++quarter)
    numbers.push_back(static_cast<float>(quarter) / 4);
  Trial t;
  const Value x = ir::Apply(Op::kRound, {t.Add(Array({std::ssize(numbers)}, numbers), false)});
  for (const DType dtype : {kUInt8, kInt8, kInt16}) {
    for (const double zero : {0, 1, 128, 255}) t.function.AddResult(ir::Convert(x + zero, dtype));
  }
  for (const Target& target : Targets()) t.Expect(target, 0);
}

// The scales are powers of two, so that no order of the multiplications rounds differently.
TEST(QuantizedLayers, KeepBytesBetweenThem) {
  Trial t;
  const auto dequantized = [](Value codes, int zero, double scale) {
    return Real(Wide(codes) - zero) * scale;
  };
  const auto rounded = [&](Value x, int zero, double scale) {
    return dequantized(ir::Convert(ir::Apply(Op::kRound, {x / scale}) + zero, kUInt8), zero, scale);
  };
  const auto conv = [&](Value x, const Shape& kernel, const ir::Window& window) {
    const Shape channels = {kernel.size() == 5 ? kernel[3] : kernel.back()};
    const Value scales =
        ir::Broadcast(t.Add(Array::Full(channels, 0x1p-10, kFloat32), true), kernel, {3});
    return ir::Conv(x, Real(t.Codes(kInt8, kernel, true)) * scales, window) +
           t.Add(Array::Full(channels, 1.5, kFloat32), true);
  };
  const ir::Window same = {{}, {}, {1, 1}, {1, 1}};
  Value x = dequantized(t.Codes(kUInt8, {1, 12, 14, 4}, false), 120, 0.25);
  x = rounded(ir::MaxPool(ir::Apply(Op::kRelu, {conv(x, {3, 3, 4, 24}, same)}), {3, 3}, {{2, 2}}),
              0, 0.25);
  const Value mixed = rounded(ir::Apply(Op::kRelu6, {conv(x, {3, 3, 1, 24, 1}, same)}), 0, 0x1p-5);
  x = rounded(conv(mixed, {1, 1, 24, 24}, {}) + x, 31, 0.5);
  t.function.AddResult(conv(x, {1, 1, 24, 5}, {}));
  for (const Target& target : Targets()) {
    const std::string plan = t.Expect(target, 0);
    if (target.backend == Backend::kLlvm) {
      EXPECT_THAT(plan, Not(ContainsRegex("fusion[^\n]*: f32.1,[0-9]+,[0-9]+,24"))) << target.name;
    }
  }
}

Value Nibbles(Value bytes) { return ir::Apply(Op::kAnd, {bytes, ScalarLike(bytes, 15)}); }

TEST(NarrowWeights, AreWidenedInTheKernel) {
  for (const int64_t rows : {1, 19}) {
    Trial t;
    const Value x = t.Floats({rows, 72}, false);
    std::vector<int> order(72);
    for (int k = 0; k < 72; ++k) order[k] = k * 7 % 3;
    const Value groups = t.Add(Array({72}, order), true);
    const auto spread = [&](Value table) { return ir::Gather(table, groups, 0); };
    const Value grouped = (Real(Nibbles(t.Codes(kUInt8, {72, 150}, true))) -
                           spread(Real(Nibbles(t.Codes(kUInt8, {3, 150}, true))))) *
                          spread(t.Floats({3, 150}, true));
    const Value by_row =
        Real(t.Codes(kInt8, {150, 72}, true)) / t.Floats({150, 1}, true, kFloat32, 3);
    const Value codes = t.Codes(kInt8, {150, 3, 24}, true);
    const Value clipped = ir::Apply(
        Op::kMin, {ir::Apply(Op::kMax, {codes, ScalarLike(codes, -7)}), ScalarLike(codes, 7)});
    const Value in_blocks = ir::Reshape(Real(clipped) * t.Floats({150, 3, 1}, true), {150, 72});
    const std::vector<Value> weights = {grouped,
                                        ir::Transpose(in_blocks, {1, 0}),
                                        ir::Transpose(by_row, {1, 0}),
                                        Real(Nibbles(t.Codes(kInt8, {72, 150}, true))) - 8,
                                        Real(t.Floats({72, 150}, true, kFloat16)),
                                        Real(t.Floats({72, 150}, true, kBFloat16))};
    for (const Value w : weights) t.function.AddResult(ir::Tanh(Matmul(x, w) * 0.01));
    t.function.AddResult(
        ir::Gather(ir::Transpose(grouped, {1, 0}), t.Add(Array({2, 2}, {149, 0, 7, 7}), false), 0));
    for (const Target& target : Targets()) {
      const std::string plan = t.Expect(target, 1e-5);
      EXPECT_THAT(plan, Not(ContainsRegex("(prepare|fusion)[^\n]*f32.(72,150|150,72|9,8,150)")))
          << target.name;
      EXPECT_THAT(plan, ContainsRegex("prepare[^\n]*i32.9,150")) << target.name;
    }
  }
}

TEST(NarrowWeights, OfAConvolutionToo) {
  Trial t;
  const Value kernel = Real(t.Codes(kInt8, {3, 3, 40, 70}, true)) * t.Floats({70}, true);
  t.function.AddResult(
      ir::Conv(t.Floats({1, 16, 16, 40}, false), kernel, {{}, {}, {1, 1}, {1, 1}}));
  for (const Target& target : Targets())
    EXPECT_THAT(t.Expect(target, 1e-5), Not(ContainsRegex("prepare[^\n]*f32.(3,3|36|16),40,70")))
        << target.name;
}

// Its operands are bfloat16 numbers already, so rounding them loses nothing.
TEST(BFloat16Products, MatchTheInterpreterForwardsAndBackwards) {
  Trial t;
  const auto exact = [&](const Shape& shape, bool is_weight) {
    return Real(t.Floats(shape, is_weight, kBFloat16));
  };
  const Value x = exact({301, 34}, false), dy = exact({301, 51}, false),
              image = exact({3, 9, 11, 34}, false);
  const ir::Window strided = {{2, 2}, {}, {1, 1}, {1, 1}};
  const std::vector<Value> products = {
      Matmul(x, exact({34, 51}, true)), ir::Dot(x, exact({51, 34}, false), {{1}, {1}}),
      ir::Dot(x, dy, {{0}, {0}}), ir::Conv(image, exact({3, 3, 34, 21}, false), strided),
      ir::ConvKernelGrad(image, exact({3, 5, 6, 21}, false), strided, {3, 3, 34, 21})};
  for (const Value y : products) t.function.AddResult(y);
  for (const Target& target : Targets()) {
    const std::string plan = t.Expect(target, 1e-5);
    if (target.machine.narrow.bfloat16_dot && target.backend == Backend::kLlvm) {
      EXPECT_THAT(plan, ContainsRegex("split_k[^\n]*terms=2")) << target.name;
    }
  }
}

// Rounding two factors to 8 digits moves a sum of random terms by about 2^-9 of its size.
TEST(Precision, RoundsProductsOnlyWhenAskedAndWhereTheMachineGains) {
  Trial t;
  t.function.AddResult(Matmul(t.Floats({40, 128}, false), t.Floats({128, 48}, true)));
  for (const Target& target : Targets()) {
    EXPECT_THAT(t.Expect(target, 1e-5), Not(ContainsRegex("bf16.40")));
    const bool gains = target.machine.narrow.bfloat16_dot;
    EXPECT_EQ(
        t.Expect(target, gains ? 0x1p-7 : 1e-5, kBFloat16).find("bf16[40") != std::string::npos,
        gains)
        << target.name;
  }
}

}  // namespace
}  // namespace kerf::runtime
