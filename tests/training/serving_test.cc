// Many threads predict on one model, in ever-changing shapes. ./dev races runs this under TSan.
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <random>
#include <thread>

#include "kerf/kerf.h"

namespace kerf {
namespace {

// For each sample, the sum of its steps' numbers, and one more for each step.
class Total : public Model {
 public:
  explicit Total(bool centres = false) : centres_(centres) {
    set_runtime_options({.threads = 2, .cache = false});
    BuildFor({kNone, kNone, 2});
  }

  std::atomic<int> traces = 0;

 private:
  Tensor Call(const Tensor& x) override {
    ++traces;
    const Tensor totals = Sum(dense_(x), {1, 2});
    return centres_ ? totals - Mean(totals) : totals;
  }

  bool centres_;
  Ref<Layer> dense_ =
      Track("dense", layers::Dense(1, {.kernel_initializer = "ones", .bias_initializer = "ones"}));
};

// Sample i holds the number i throughout.
Array Counting(int64_t samples, int64_t steps) {
  Array x = Array::Uninitialized({samples, steps, 2});
  for (int64_t i = 0; i < samples; ++i) std::ranges::fill(x.Rows(i, i + 1).values<float>(), i);
  return x;
}

TEST(Serving, ThreadsGetRightAnswersWhileProgramsAreCompiled) {
  Total model;
  const Predictor fixed(model, TensorSpec{{3, 20'000, 2}});  // Large enough for the thread pool.
  const auto serve = [&](int seed) {
    std::minstd_rand random(seed);
    for (int call = 0; call < 100; ++call) {
      const int64_t samples = 1 + random() % 40, steps = 1 + random() % 3;
      const Array x = Counting(samples, steps);
      const Array y = call % 50 == 0 ? model(x) : model.Predict(x);
      ASSERT_EQ(y.shape(), Shape{samples});
      for (int64_t i = 0; i < samples; ++i) ASSERT_EQ(y.At(i), steps * (2 * i + 1));
      if (call % 10 == 0) {
        ASSERT_EQ(fixed(Counting(3, 20'000)).leaf().At(2), 100'000);
      }
    }
  };
  std::vector<std::jthread> threads;
  for (int seed = 1; seed <= 8; ++seed) threads.emplace_back(serve, seed);
}

TEST(Serving, EverChangingBatchSizesNeedFewPrograms) {
  Total model;
  for (int64_t samples = 1; samples <= 200; ++samples) {
    ASSERT_EQ(model.PredictOnBatch(Counting(samples, 1)).leaf().At(samples - 1), 2 * samples - 1);
  }
  EXPECT_LE(model.traces, 4);
}

TEST(Serving, RaggedBatchesTrainOnOneProgramAsOnExactOnes) {
  const auto make = [] {
    SetRandomSeed(1);
    const Tensor tokens = Input({kNone}, {.dtype = DType::kInt32});
    Tensor x = layers::Embedding(9, 4, {.mask_zero = true})(tokens);
    x = layers::MultiHeadAttention(2, 3)(x,
                                         {.arguments = {{"value", x}, {"use_causal_mask", true}}});
    x = layers::LSTM(3, {.return_sequences = true})(layers::BatchNormalization()(x));
    return Make<Model>(tokens, layers::Dense(9, {.activation = "softmax"})(x));
  };
  const auto compile = [](Model& model) {
    model.Compile(
        {.optimizer = "sgd", .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  };
  const Ref<Model> free = make(), exact = make();
  const std::string dumps = testing::TempDir() + "ragged";
  free->set_runtime_options({.dump_dir = dumps});
  exact->set_runtime_options({.backend = Backend::kReference});
  compile(*free);
  for (const auto& [rows, steps] : {std::pair(2, 5), {3, 9}, {1, 2}, {7, 30}, {4, 1}}) {
    const Array x = Reshape(Mod(Arange(rows * steps) * 7 + 1, 9), {rows, steps}).ToArray();
    compile(*exact);  // Its next shape is then its first.
    const Logs got = free->TrainOnBatch(x, x), want = exact->TrainOnBatch(x, x);
    for (const auto& [key, value] : want) EXPECT_NEAR(got.at(key), value, 1e-5) << key << steps;
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dumps), {}), 2);
}

TEST(Serving, ABatchWhoseSamplesMeetIsNeverCut) {
  Total model(/*centres=*/true);
  for (int64_t samples = 1; samples <= 20; ++samples) {
    EXPECT_NEAR(model.PredictOnBatch(Counting(samples, 1)).leaf().At(0), 1 - samples, 1e-4);
  }
}

TEST(Serving, AModelThatCountsItsSamplesHasNoFreeBatch) {
  const Tensor x = Input({1});
  Model model(x, x / Sum(OnesLike(x), 0, kKeepDims));
  for (int64_t samples = 1; samples <= 20; ++samples) {
    EXPECT_NEAR(model.Predict(Array::Full({samples, 1}, samples)).At(0), 1, 1e-6);
  }
  EXPECT_THROW(model.Export(testing::TempDir() + "libcounts.so"), Error);
}

TEST(Serving, ThreadsTakeTurnsAtAStatefulModel) {
  Sequential model({Input({1, 1}, {.batch_size = 1}),
                    layers::SimpleRNN(1, {.activation = "linear", .stateful = true})});
  model.SetWeights({Array::Full({1, 1}, 1), Array::Full({1, 1}, 1), Array::Zeros({1})});
  const Array one = Array::Full({1, 1, 1}, 1);
  const auto count = [&] {
    for (int call = 0; call < 2000; ++call) model.Predict(one);
  };
  for (std::jthread& thread : std::to_array({std::jthread(count), std::jthread(count)}))
    thread.join();
  EXPECT_EQ(model.Predict(one).At(0), 4001);
}

TEST(Serving, APredictorRefusesOtherKeysThanItWasMadeFor) {
  const Tensor a = Input({1}, {.name = "title"}), b = Input({1}, {.name = "body"});
  const TensorSpec spec = {{1, 1}};
  const Predictor predict(Model({a, b}, a - b), {spec, spec});
  const Array x = Array::Zeros({1, 1});
  EXPECT_THROW(predict({{"title", x}, {"body", x}}), Error);
}

TEST(Serving, ProgramsAreDroppedOnceTheyTakeTooMuchMemory) {
  int traces = 0;
  const auto spread = Jit([&](const Tensor& x) {
    traces += x.size(0).is_free() ? 0 : 1;
    const Tensor wide =
        Exp(BroadcastTo(Sum(x) * x.shape(0), {4096, 4096}) * Cast(Arange(4096), DType::kFloat32));
    // It must store `wide`, which takes 64 MiB.
    return Sum(Matmul(wide, wide[{kAll, Range{0, 2}}]));
  });
  for (const int64_t size : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10, 1}) spread(Array::Zeros({size}));
  EXPECT_EQ(traces, 11);
}

// As in Keras, -1 is in range, and means the last row.
TEST(Serving, AnIdOutOfRangeIsRefusedAndTheModelGoesOn) {
  const Array ids({1, 2}, {-1, 1}), targets = Array::Zeros({1, 2, 1});
  for (const Backend backend : {Backend::kLlvm, Backend::kReference}) {
    Sequential model({Input({2}, {.dtype = DType::kInt32}), layers::Embedding(3, 1)});
    model.set_runtime_options({backend});
    model.SetWeights({Array({3, 1}, {10.0F, 20.0F, 30.0F})});
    model.Compile({.optimizer = optimizers::SGD({.learning_rate = 2}), .loss = "mae"});
    for (const int32_t unknown : {INT32_MIN, -4, 3, INT32_MAX}) {
      EXPECT_THROW(model.Predict(Array({1, 2}, {0, unknown})), Error);
      EXPECT_THROW(model.TrainOnBatch(Array({1, 2}, {0, unknown}), targets), Error);
    }
    EXPECT_EQ(model.Predict(ids).ToVector<int>(), (std::vector{30, 20}));
    model.TrainOnBatch(ids, targets);
    EXPECT_EQ(model.GetWeights()[0].ToVector<int>(), (std::vector{10, 19, 29}));
  }
}

struct Cancelled {};
int checks_left = 0;

// Cancels `work` ever later, from the first pass to LLVM's last, until it finishes.
int CancelUntilDone(const std::function<void()>& work) {
  SetCancellationCheck([] {
    if (checks_left-- == 0) throw Cancelled();
  });
  int cancellations = 0;
  for (int allowed = 0;; allowed += 1 + allowed / 3, ++cancellations) {
    checks_left = allowed;
    try {
      work();
      break;
    } catch (const Cancelled&) {
      EXPECT_EQ(checks_left, -1);
    }
  }
  SetCancellationCheck(nullptr);
  EXPECT_GE(checks_left, 0) << "A cancellation was lost.";
  return cancellations;
}

TEST(Cancelling, ACompileAtAnyPointLeavesTheModelAsItWas) {
  Total model;
  model.Compile({.optimizer = optimizers::SGD({.learning_rate = 0.25}), .loss = "mse"});
  const Array x = Array::Full({1, 1, 2}, 1);
  EXPECT_GT(CancelUntilDone([&] { model.TrainOnBatch(x, Array::Zeros({1})); }), 15);
  EXPECT_EQ(model.optimizer()->iterations(), 1);
  // Each of the three weights was 1, and had a gradient of 6.
  EXPECT_GT(CancelUntilDone([&] { EXPECT_EQ(model.Predict(x).At(0), -1.5); }), 15);
}

}  // namespace
}  // namespace kerf
