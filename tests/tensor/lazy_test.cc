// Ops outside a trace, and Jit on tensors.
#include <cmath>
#include <latch>
#include <thread>

#include "kerf/tensor/all_reduce.h"
#include "kerf/tensor/gradient.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/predictor.h"
#include "kerf/tensor/random.h"
#include "tensor/ranks.h"
#include "tensor/tensor_impl.h"
#include "tests/tensor/expectations.h"

namespace kerf::test {
namespace {

using X = const Tensor&;
constexpr int64_t kLarge = 50'000;

bool Waits(X x) { return tensor::As<tensor::Pending>(x) != nullptr; }

TEST(Lazy, ASmallOpRunsAtOnceAndALargeOneWaits) {
  EXPECT_FALSE(Waits(Ones({4}) + 1));
  const Tensor total = Sum(Ones({kLarge}) * 3 + 1);
  EXPECT_TRUE(Waits(total));
  EXPECT_TRUE(Near(total, {4 * kLarge}));
  EXPECT_FALSE(Waits(total + 1));
}

TEST(Lazy, ReadsItsOperandsAsTheyWereAtTheOp) {
  Array array = Array::Full({kLarge}, 2);
  const Variable variable("variable", array);
  const Tensor product = array * variable;
  array.data<float>()[0] = 100;
  variable.Assign(7);
  EXPECT_EQ(product.ToArray().At(0), 4);
  const Tensor later = product + 1;
  product.ToArray().data<float>()[0] = -1;
  EXPECT_EQ(later.ToArray().At(0), 5);
}

TEST(Lazy, GraphsOfOneStructureKeepTheirOwnNumbers) {
  for (int gain = 1; gain < 4; ++gain)
    EXPECT_TRUE(Near(Mean(Full({kLarge}, gain) * (gain + 0.5)), {gain * (gain + 0.5)}));
}

TEST(Lazy, KeepsWhatATensorStillHolds) {
  const Tensor hidden = Ones({kLarge}) * 2;
  const Tensor total = Sum(hidden);
  EXPECT_TRUE(Waits(hidden[0]));
  total.ToArray();
  EXPECT_FALSE(Waits(hidden[0]));
  EXPECT_TRUE(Near(hidden[0], {2}));
}

TEST(Lazy, ALongChainRunsInPieces) {
  Tensor x = Zeros({kLarge});
  int pieces = 0;
  for (int i = 0; i < 1000; ++i) pieces += !Waits(x += 1);
  EXPECT_GT(pieces, 5);
  EXPECT_TRUE(Near(x[-1], {1000}));
}

TEST(Lazy, AnOpFailsAndDrawsWhereItIsWritten) {
  EXPECT_REFUSED(Take(Ones({3}), Full({kLarge}, 3, DType::kInt32), 0), "index 3 is outside");
  SetRandomSeed(1);
  const Tensor first = RandomUniform({kLarge}), second = RandomUniform({kLarge});
  SetRandomSeed(1);
  EXPECT_FALSE(Near(second, first.ToArray()));
  EXPECT_TRUE(Near(RandomUniform({kLarge}), first.ToArray()));
}

TEST(Lazy, ThreadsShareATensorThatWaits) {
  const Tensor shared = Ones({kLarge}) + 1;
  std::vector<double> sums(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(sums.size());
    for (int i = 0; i < 4; ++i)
      threads.emplace_back([&, i] { sums[i] = Sum(shared * i).ToArray().At(0); });
  }
  EXPECT_EQ(sums, std::vector<double>({0, 2 * kLarge, 4 * kLarge, 6 * kLarge}));
}

TEST(Jit, CompilesWhenItIsGivenTensors) {
  int traces = 0;
  const auto scale = Jit([&](X x, X gain) { return x * gain + 0 * ++traces; });
  const Tensor once = scale(Tensor(Floats({2}, {1, 2})), 3.0);
  EXPECT_TRUE(Near(scale(once, 0.5), Floats({2}, {1.5, 3})));
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(scale(Ones({1}, DType::kUInt8), 2).dtype(), DType::kUInt8);
  const Tensor masked = once.WithMask(Array({2}, {true, false}));
  EXPECT_TRUE(Near(Jit([](X x) { return Where(x.mask(), x, 0); })(masked), {3, 0}));
}

TEST(Jit, TakesAVariableAsItself) {
  const auto increment = Jit([](const Variable& count, X by) { count.AssignAdd(by); });
  const Variable a("a", Floats({}, {0})), b("b", Floats({}, {10}));
  increment(a, 1.0);
  increment(b, 2.0);
  increment(a, 3.0);
  EXPECT_TRUE(Near(Stack({a, b}), {4, 12}));
}

TEST(Jit, ThreadsTraceAtTheSameTime) {
  std::latch both(2);
  const auto work = [&] {
    const auto meet = Jit([&](X x) {
      both.arrive_and_wait();
      return x + 1;
    });
    EXPECT_EQ(meet(1.0F).At(0), 2);
  };
  const std::jthread other(work);
  work();
}

TEST(TensorLayer, TrainsARegressionByItself) {
  SetRandomSeed(1);
  const Tensor x = RandomNormal({64, 3}), y = Matmul(x, Floats({3, 1}, {1, -2, 3})) + 0.5;
  const Variable w("w", {3, 1}), b("b", Floats({}, {0}));
  const auto step = Jit([&](X inputs, X targets) {
    const Tensor loss = Mean(Square(Matmul(inputs, w) + b - targets));
    const std::vector<Tensor> gradients = Grad(loss, std::vector{w, b});
    w.AssignSub(0.2 * gradients[0]);
    b.AssignSub(0.2 * gradients[1]);
  });
  for (int i = 0; i < 200; ++i) step(x, y);
  EXPECT_TRUE(Near(w, {1, -2, 3}));
  EXPECT_TRUE(Near(b, {0.5}));
}

TEST(Program, AFunctionAndATextEachGiveOne) {
  const Program scaled =
      Jit([](X x, X gain) { return x * gain; }).ToProgram({{"x", {2}}, {"gain", {}}});
  EXPECT_EQ(scaled.input_names(), std::vector<std::string>({"x", "gain"}));
  EXPECT_TRUE(Near(Predictor(scaled)({Floats({2}, {1, 2}), Floats({}, {3})}).leaf(), {3, 6}));
  const Program text = Program::FromText(
      "func (%x: f32[2], var %b: f32[2] = [10, 20]) { %0 = add %x, %b : f32[2] return %0 }");
  EXPECT_TRUE(Near(Predictor(text)(Floats({2}, {1, 2})).leaf(), {11, 22}));

  const auto same = Jit([](X x) { return x; });
  EXPECT_REFUSED(Predictor(same.ToProgram({{"x", {kNone}}})), "\"x\" has the shape (None,)");
  EXPECT_REFUSED(Predictor(same.ToProgram({{"x", {1}}}, {"a", "b"})), "has names for 2");
}

// Two ranks that have the same numbers.
class Twins : public tensor::Ranks {
 public:
  Twins() { SetCurrent(this); }
  ~Twins() override { SetCurrent(nullptr); }

  int rank() const override { return 0; }
  int count() const override { return 2; }
  void Broadcast(Array& /*array*/) override {}
  void Broadcast(std::string& /*bytes*/) override {}
  int Max(int value) override { return value; }
  void StartSum(Array& array, bool /*in_background*/) override {
    for (float& x : array.values<float>()) x *= 2;
  }
  void FinishSums() override {}
  void Abandon() override {}
};

TEST(AllReduce, SumsValuesAndGradientsOverTheRanks) {
  const auto both = Jit(ValueAndGrad([](X x) { return Square(AllReduce(x)); }));
  EXPECT_EQ(both(3.0F).second.At(0), 6);
  const Twins twins;
  EXPECT_EQ(both(3.0F).first.At(0), 36);
  EXPECT_EQ(both(3.0F).second.At(0), 24);
}

}  // namespace
}  // namespace kerf::test
