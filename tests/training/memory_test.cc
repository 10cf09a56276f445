// Reading data, saving, exporting and serving take little memory beside the weights'.
#include <gtest/gtest.h>

#include <barrier>
#include <chrono>
#include <filesystem>
#include <thread>

#include "kerf/kerf.h"
#include "tests/runtime/resident_memory.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

class Memory : public testing::Test {
 protected:
  void SetUp() override {
    if (!kMeasuresMemory) GTEST_SKIP() << "The sanitizer holds on to freed memory.";
    fs::create_directories(folder_);
  }
  void TearDown() override { fs::remove_all(folder_); }

  std::string Path(const std::string& name) const { return folder_ + name; }

 private:
  std::string folder_ = testing::TempDir() + "memory/";
};

// The most that was held at the end of any batch.
class MemoryWatch : public Callback {
 public:
  double most_mib = 0;

 private:
  void OnPredictBatchEnd(int64_t /*batch*/) override {
    most_mib = std::max(most_mib, AnonymousMib());
  }
};

TEST_F(Memory, ALargeUnalignedFileIsReadAndCastABatchAtATime) {
  constexpr int64_t kRows = 8500, kWidth = 4096;  // 266 MiB in float64.
  {
    Array x = Array::Zeros({kRows, kWidth}, DType::kFloat64);
    for (int64_t row = 0; row < kRows; ++row) x.data<double>()[row * kWidth + row % kWidth] = row;
    SaveNpz(Path("data.npz"), {{"x", x}});
  }
  Sequential model({Input({kWidth}), layers::Dense(1, {.kernel_initializer = "ones"})});
  const Ref<MemoryWatch> watch = Make<MemoryWatch>();
  const double before = AnonymousMib();
  const Array x = LoadNpz(Path("data.npz")).at("x");
  ASSERT_NE(reinterpret_cast<uintptr_t>(x.bytes()) % sizeof(double), 0);
  const Array y = model.Predict(x, {.callbacks = {watch}});
  EXPECT_LT(watch->most_mib - before, 48);
  for (int64_t row = 0; row < kRows; ++row) ASSERT_EQ(y.At(row), row);
  EXPECT_EQ(x.At(7 * kWidth + 7), 7);
  EXPECT_EQ(x.Rows(9, 10).ToVector<int32_t>()[9], 9);
}

TEST_F(Memory, ClassWeightsDoNotWidenAllTheTargets) {
  constexpr int64_t kRows = 30'000, kClasses = 1000;  // 114 MiB in float32.
  Array y = Array::Zeros({kRows, kClasses}, DType::kUInt8);
  for (int64_t row = 0; row < kRows; ++row) y.data<uint8_t>()[row * kClasses + row % 3] = 1;
  Sequential model({Input({1}), layers::Dense(kClasses, {.kernel_initializer = "zeros"})});
  model.Compile({.optimizer = optimizers::SGD({.learning_rate = 0}), .loss = "mae"});
  const auto fit = [&] {
    return model.Fit(Array::Zeros({kRows, 1}), y,
                     {.batch_size = 100, .class_weight = {{2, 7}}, .verbose = false});
  };
  EXPECT_NEAR(fit().at("loss")[0], (1 + 1 + 7) / 3.0 / kClasses, 1e-7);
  EXPECT_LT(PeakGrowthMib(fit), 16);
}

constexpr int64_t kWidth = 1024, kLayers = 24;
constexpr double kWeightsMib = 96;

// Each layer copies its input, but for the last element, which it sets to `mark` + its own number.
std::vector<Array> Copying(float mark) {
  std::vector<Array> weights;
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    Array kernel = Array::Zeros({kWidth, kWidth}), bias = Array::Zeros({kWidth});
    for (int64_t i = 0; i + 1 < kWidth; ++i) kernel.data<float>()[i * kWidth + i] = 1;
    // No two are equal, or a library would store them once.
    kernel.data<float>()[kWidth - 1] = static_cast<float>(layer);
    bias.data<float>()[kWidth - 1] = mark + static_cast<float>(layer);
    weights.insert(weights.end(), {kernel, bias});
  }
  return weights;
}

Ref<Model> Large() {
  const Tensor x = Input({kWidth});
  Tensor y = x;
  for (int64_t layer = 0; layer < kLayers; ++layer)
    y = layers::Dense(kWidth, {.kernel_initializer = "zeros"})(y);
  const Ref<Model> model = Make<Model>(x, y);
  model->SetWeights(Copying(0));
  return model;
}

// Notes how far memory rises after the last epoch, which is when a backup is saved.
class BackupWatch : public Callback {
 public:
  double growth_mib = 0;

 private:
  void OnEpochEnd(int64_t /*epoch*/, Logs& /*logs*/) override { before_mib_ = ResetPeakMib(); }
  void OnTrainEnd(const Logs& /*logs*/) override { growth_mib = StatusMib("VmHWM") - before_mib_; }

  double before_mib_ = 0;
};

TEST_F(Memory, SavingCopiesNeitherTheWeightsNorTheOptimizersState) {
  const Ref<Model> model = Large();
  model->Compile({.optimizer = "adam", .loss = "mse"});
  const Array x = Array::Full({1, kWidth}, 1);
  const Ref<BackupWatch> watch = Make<BackupWatch>();
  model->Fit(x, x,
             {.callbacks = {watch, callbacks::BackupAndRestore(Path("backup"),
                                                               {.delete_checkpoint = false})},
              .verbose = false});
  constexpr double kMost = 0.1 * kWeightsMib;
  EXPECT_LT(watch->growth_mib, kMost);
  EXPECT_GT(fs::directory_iterator(Path("backup"))->file_size() >> 20, 2.9 * kWeightsMib);
  fs::remove_all(Path("backup"));  // One such file at a time is enough for a small disk.
  EXPECT_LT(PeakGrowthMib([&] { model->SaveWeights(Path("m.weights.h5")); }), kMost);
  fs::remove(Path("m.weights.h5"));
  EXPECT_LT(PeakGrowthMib([&] { model->Save(Path("m.keras")); }), kMost);
  const Ref<Model> loaded = LoadModel(Path("m.keras"));
  EXPECT_EQ(loaded->TrainOnBatch(x, x), model->TrainOnBatch(x, x));
  EXPECT_EQ(loaded->TestOnBatch(x, x), model->TestOnBatch(x, x));
}

TEST_F(Memory, ExportingTakesOneMoreCopyOfTheWeightsAndWritesOne) {
  Sequential({Input({1}), layers::Dense(1)}).Export(Path("libwarm.so"));  // It reads LLVM's code.
  const Ref<Model> model = Large();
  model->Compile({.optimizer = "sgd", .loss = "mse"});
  const std::pair<const char*, ExportOptions> libraries[] = {
      {"liball.so", {}},
      {"libone.a", {.cpus = {"native"}}},
      {"apart.o", {.cpus = {"native"}, .external_weights = true}},
      {"libtrain.so", {.cpus = {"native"}, .train = true}}};
  for (const auto& [name, options] : libraries) {
    EXPECT_LT(PeakGrowthMib([&] { model->Export(Path(name), options); }), 1.5 * kWeightsMib)
        << name;
    EXPECT_LT(fs::file_size(Path(name)) >> 20, 1.05 * kWeightsMib) << name;
    fs::remove(Path(name));
  }
}

TEST_F(Memory, WinogradsWeightsAreNeverAllInMemoryWhileExporting) {
  Sequential({Input({1}), layers::Dense(1)}).Export(Path("libwarm.so"));
  constexpr int64_t kChannels = 512, kConvolutions = 10;
  constexpr double kMib = kConvolutions * 9;
  const Tensor x = Input({28, 28, kChannels});
  Tensor y = x;
  for (int64_t i = 0; i < kConvolutions; ++i)
    y = layers::Conv2D(kChannels, 3, {.padding = "same"})(y);
  Model model(x, y);
  model.GetWeights();
  EXPECT_LT(PeakGrowthMib([&] { model.Export(Path("libm.a"), {.cpus = {"native"}}); }), 1.5 * kMib);
  EXPECT_GT(fs::file_size(Path("libm.a")) >> 20, 1.7 * kMib);
}

TEST_F(Memory, WritingWeightsFreesWhatEveryProgramPreparedFromThem) {
  const Ref<Model> model = Large();
  const Predictor first(*model, TensorSpec{{1, kWidth}});
  double after_one = 0;
  for (int64_t batch = 1; batch <= 8; ++batch) {
    model->SetWeights(Copying(100 * static_cast<float>(batch)));
    ASSERT_EQ(model->Predict(Array::Zeros({batch, kWidth})).At(kWidth - 1),
              100 * batch + kLayers - 1);
    malloc_trim(0);
    if (batch == 1) after_one = AnonymousMib();
  }
  EXPECT_LT(AnonymousMib() - after_one, 0.5 * kWeightsMib);
  EXPECT_EQ(first(Array::Zeros({1, kWidth})).leaf().At(kWidth - 1), kLayers - 1);
}

// It calls back in the middle of a run.
class Pause : public Dynamic<Layer> {
 public:
  std::function<void()> work;

 private:
  Arrays Forward(const Arrays& inputs, const std::vector<Array>& /*weights*/) override {
    if (work) work();
    return inputs;
  }
};

TEST_F(Memory, PreparedWeightsOutlastAWriteInTheMiddleOfTheirRun) {
  const Ref<Model> large = Large();
  const Ref<Pause> pause = Make<Pause>();
  Sequential model({Input({kWidth}), pause, large});
  const Array x = Array::Full({2, kWidth}, 3);
  pause->work = [&] { large->weights()[0].Assign(Array::Zeros({kWidth, kWidth})); };
  EXPECT_EQ(model.Predict(x).At(1), 3);
  pause->work = nullptr;
  EXPECT_EQ(model.Predict(x).At(1), 0);
}

TEST_F(Memory, TheArenasOfABurstOfThreadsAreGivenBack) {
  constexpr int64_t kThreads = 32, kArenaMib = 8, kElements = kArenaMib << 17;
  const Ref<Pause> pause = Make<Pause>();
  const Tensor x = Input({1});
  Model model(x, Mean((*pause)(x * Array::Full({1, kElements}, 1)), 1));
  const auto predict = [&](double value) {
    EXPECT_EQ(model.Predict(Array::Full({1, 1}, value)).At(0), value);
  };
  predict(1);
  malloc_trim(0);  // Or what earlier tests have freed could go while the burst comes.
  const double before = AnonymousMib();
  for (int burst = 0; burst < 2; ++burst) {
    double busy = 0;
    std::barrier all(kThreads, [&]() noexcept { busy = AnonymousMib(); });
    pause->work = [&] { all.arrive_and_wait(); };
    {
      std::vector<std::jthread> threads;
      for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(predict, thread);
    }
    EXPECT_GT(busy - before, kThreads * kArenaMib / 4);
    // No call comes meanwhile. It takes two seconds, and the limit only keeps a failure from
    // hanging.
    const auto kept = [&] { return AnonymousMib() - before; };
    for (int tries = 0; tries < 600 && kept() > 3 * kArenaMib; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    ASSERT_LE(kept(), 3 * kArenaMib);
  }
}

}  // namespace
}  // namespace kerf
