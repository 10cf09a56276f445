// A Jit function on ever-changing shapes, and on sizes that depend on values.
#include <thread>

#include "kerf/tensor/indexing.h"
#include "kerf/tensor/jit.h"
#include "kerf/tensor/ops.h"
#include "kerf/tensor/predictor.h"
#include "kerf/tensor/stream.h"
#include "tests/tensor/expectations.h"

namespace kerf::test {
namespace {

TEST(FreeJit, AnAxisIsFreeOnceItHasVariedAndItsBoundGrows) {
  int traces = 0;
  const auto mean_position = Jit([&](const Tensor& x) {
    ++traces;
    return Sum(x * Arange(x.size(1))) / x.size(1);
  });
  const auto expect_at = [&](int64_t length) {
    EXPECT_TRUE(Near(mean_position(Array::Full({1, length}, 1)), {(length - 1) / 2.0})) << length;
  };
  for (const int64_t length : {7, 9, 1, 100, 256, 7, 33}) expect_at(length);
  EXPECT_EQ(traces, 2);
  for (const int64_t length : {257, 1024, 3}) expect_at(length);
  EXPECT_EQ(traces, 3);
}

TEST(FreeJit, SizesThatAreDeclaredNeedOneProgram) {
  int free_traces = 0, traces = 0;
  const auto total = Jit(
      [&](const Tensor& x) {
        ++(x.size(0).is_free() ? free_traces : traces);
        return Sum(x);
      },
      {.max_sizes = {600}});
  for (const int64_t length : {5, 600, 1, 77})
    EXPECT_EQ(total(Array::Full({length}, 1)).At(0), length);
  EXPECT_EQ(free_traces, 1);
  EXPECT_EQ(traces, 1);
  EXPECT_EQ(total(Array::Full({601}, 1)).At(0), 601);
  EXPECT_REFUSED(Jit([](const Tensor& x) { return x; }, {.max_sizes = {-1}})(Noise({1})),
                 "max_sizes");
}

TEST(FreeJit, SumsOverAnAreaWithItsBorderCutOff) {
  const auto inner_sum =
      Jit([](const Tensor& x) { return Sum(Reshape(x[{Range{1}, Range{2}}], {-1, 200}), 0); },
          {.max_sizes = {512, 512}});
  for (const auto& [height, width] : {std::pair(2, 3), {90, 131}, {512, 40}}) {
    EXPECT_EQ(inner_sum(Array::Full({height, width, 200}, 1)).At(199), (height - 1) * (width - 2));
  }
}

TEST(FreeJit, AComparisonHoldsForEveryCall) {
  const auto by_length = Jit([](const Tensor& x) { return x.size(0) > 4 ? Sum(x) : -Sum(x); });
  for (const int64_t length : {2, 3, 9, 4, 5, 1, 12})
    EXPECT_EQ(by_length(Array::Full({length}, 1)).At(0), length > 4 ? length : -length);
}

TEST(FreeJit, ANumberThatIsAskedForIsThatOfEachCall) {
  const auto scaled = Jit([](const Tensor& x) { return Sum(x) * x.shape(1); });
  for (const int64_t length : {2, 3, 9, 3}) {
    for (const int64_t rows : {1, 4, 5})
      EXPECT_EQ(scaled(Array::Full({rows, length}, 1)).At(0), rows * length * length);
  }
}

TEST(FreeJit, SizesThatDoNotFitAreRefusedAndOneBroadcasts) {
  const auto add = Jit([](const Tensor& x, const Tensor& y) { return Sum(x + y); });
  const auto on = [&](int64_t m, int64_t n) {
    return add(Array::Full({m}, 1), Array::Full({n}, 2)).At(0);
  };
  for (const int64_t size : {2, 3, 8}) EXPECT_EQ(on(size, size), 3 * size);
  EXPECT_THROW(on(4, 5), Error);
  EXPECT_EQ(on(1, 5), 15);
  EXPECT_EQ(on(6, 1), 18);
  EXPECT_EQ(on(0, 0), 0);
  EXPECT_EQ(on(7, 7), 21);
}

TEST(FreeJit, APredictorTakesAnySizeUpToItsBound) {
  const Program doubling =
      Jit([](const Tensor& x) { return Concatenate({x, -x}); }).ToProgram({{"x", {kNone}}});
  const Predictor predict(doubling, TensorSpec{{UpTo(4)}});
  EXPECT_TRUE(Near(predict(Floats({2}, {1, 2})).leaf(), {1, 2, -1, -2}));
  EXPECT_EQ(predict.For(std::vector{TensorSpec{{4}}}).outputs().leaf().shape, Shape{8});
  EXPECT_THROW(predict(Noise({5})), Error);
  const Program counting =
      Jit([](const Tensor& x) { return x * x.shape(0); }).ToProgram({{"x", {kNone}}});
  EXPECT_REFUSED(Predictor(counting, TensorSpec{{UpTo(4)}}), "asks for its number");
}

TEST(ComputedSizes, ARangeOutgrowsItsBound) {
  for (const Backend backend : {Backend::kAuto, Backend::kReference}) {
    const Variable calls("calls", Array::Zeros({}));
    const auto squares = Jit(
        [&](const Tensor& count) {
          calls.AssignAdd(1);
          return Square(ArangeTo(count, /*bound=*/8));
        },
        {backend});
    for (const int count : {3, 0, 8, 9, 500, -2, 2}) {
      const Array got = squares(count);
      ASSERT_EQ(got.shape(), Shape{std::max(count, 0)});
      for (int i = 0; i < count; ++i) ASSERT_EQ(got.At(i), i * i);
    }
    EXPECT_EQ(calls.value().At(0), 7);
  }
}

TEST(ComputedSizes, NonzeroPicksElementsAtAnyLength) {
  const auto positive = [](const Tensor& x) { return Gather(x, Nonzero(x > 0)); };
  const auto compiled = Jit(positive);
  EXPECT_TRUE(Near(compiled(Floats({2, 2}, {1, -2, 0, 4})), {1, 4}));
  EXPECT_TRUE(Near(compiled(Floats({3, 2}, {-1, 2, 3, -4, 5, 6})), {2, 3, 5, 6}));
  EXPECT_EQ(compiled(Floats({1, 2}, {-1, 0})).shape(), Shape{0});
  EXPECT_TRUE(Near(positive(Floats({3}, {7, -8, 9})), {7, 9}));
  EXPECT_REFUSED(Jit([&](const Tensor& x) { return Ones(positive(x).shape()); })(Noise({3})),
                 "depends on values");
}

TEST(ComputedSizes, SlicesClampBelowAndBeyondTheFirstBound) {
  const auto parts = Jit([](const Tensor& count) {
    const Tensor numbers = ArangeTo(count, /*bound=*/8);
    return Tensors{GetItem(numbers, {Range{0, 20}}), GetItem(numbers, {Range{-3}}),
                   GetItem(Arange(5), {Range{0, numbers.size(0)}})};
  });
  for (const int count : {2, 7, 15, 50}) {
    const Arrays got = parts(count);
    EXPECT_EQ(got[0].size(), std::min(count, 20));
    EXPECT_EQ(got[1].size(), std::min(count, 3));
    EXPECT_EQ(got[1].At(0), std::max(count - 3, 0));
    EXPECT_EQ(got[2].size(), std::min(count, 5));
  }
  EXPECT_REFUSED(
      Jit([](const Tensor& count) { return Tensor(ArangeTo(count, 8).size(0) <= 9); })(3),
      "depends on values");
}

TEST(ComputedSizes, OneThatDoesNotFitFailsTheRun) {
  const auto first = Jit([](const Tensor& x) { return Take(Nonzero(x)[0], 0, 0); });
  EXPECT_EQ(first(Floats({3}, {0, 5, 5})).At(0), 1);
  EXPECT_THROW(first(Floats({3}, {0, 0, 0})), Error);
}

TEST(Streams, RunAtOnceEachOnItsOwnState) {
  const Variable weight("weight", Array::Full({}, 2)), total("total", Array::Zeros({}));
  const auto add = Jit([&](const Tensor& x) {
    total.AssignAdd(weight * x);
    return total.Read();
  });
  const auto count = [&](float step) {
    const Stream stream;
    for (int call = 1; call <= 500; ++call)
      ASSERT_EQ(stream.Run([&] { return add(step); }).At(0), 2 * step * call);
    EXPECT_EQ(stream.Run([&] { return total.value(); }).At(0), 1000 * step);
    stream.Reset();
    EXPECT_EQ(stream.Run([&] { return add(step); }).At(0), 2 * step);
  };
  {
    const std::jthread first(count, 1), second(count, 3), third(count, 5);
  }
  EXPECT_EQ(total.value().At(0), 0);

  const Stream stream;
  stream.Run([&] { add(1.0F); });
  weight.Assign(10);
  EXPECT_EQ(stream.Run([&] { return add(1.0F); }).At(0), 12);
}

}  // namespace
}  // namespace kerf::test
