// Reading data, saving, exporting and serving take little memory beside the weights'.
#include <gtest/gtest.h>

#include <filesystem>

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

}  // namespace
}  // namespace kerf
