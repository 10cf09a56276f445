// Warm steps allocate nothing.
#include <gtest/gtest.h>

#include <array>

#include "kerf/kerf.h"
#include "tests/runtime/allocations.h"

namespace kerf {
namespace {

// oneDNN allocates inside its own kernels, so these models run without it.
TEST(Predictor, AllocatesNothingInAWarmCall) {
  Sequential model({Input({32, 32, 3}), layers::Conv2D(32, 3), layers::Conv2D(32, 3),
                    layers::DepthwiseConv2D(3), layers::MaxPooling2D(2),
                    layers::Reshape({13, 13 * 32}), layers::LSTM(16), layers::Dense(4)});
  model.set_runtime_options({.backend = Backend::kLlvm, .threads = 2});
  const Array x = Array::Full({1, 32, 32, 3}, 0.5);
  const Predictor predict(model, TensorSpec{x.shape()});
  const std::vector<float> first = predict(x).leaf().ToVector<float>();
  std::vector<float> second(4);
  const int64_t before = AllocationCount();
  predict.Run(std::array<const void*, 1>{x.bytes()}, std::array<void*, 1>{second.data()});
  EXPECT_EQ(AllocationCount(), before);
  EXPECT_EQ(second, first);
}

TEST(Fit, AllocatesNothingInAStep) {
  Sequential model({Input({4}), layers::Dense(3), layers::Dropout(0.1), layers::Softmax()});
  model.set_runtime_options({.backend = Backend::kLlvm});
  model.Compile(
      {.optimizer = "adam", .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  const auto allocations_for = [&](int64_t steps) {
    const Array x = Array::Full({2 * steps, 4}, -1);
    const Array y = Array::Zeros({2 * steps}, DType::kInt32);
    const int64_t before = AllocationCount();
    model.Fit(x, y, {.batch_size = 2, .verbose = false});
    return AllocationCount() - before;
  };
  EXPECT_GT(allocations_for(1), 0);
  // Fit describes its plan in a string, so both counts have as many digits.
  EXPECT_EQ(allocations_for(100), allocations_for(999));
}

}  // namespace
}  // namespace kerf
