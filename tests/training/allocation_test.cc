// Counts allocations, by replacing this program's operator new.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "kerf/kerf.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(std::max<size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace kerf {
namespace {

// The model has no matmul or convolution, since oneDNN allocates inside its own kernels.
TEST(Fit, AllocatesNothingInAStep) {
  Sequential model({Input({4}), layers::PReLU(), layers::Dropout(0.1), layers::Softmax()});
  model.Compile(
      {.optimizer = "adam", .loss = "sparse_categorical_crossentropy", .metrics = {"accuracy"}});
  const auto allocations_for = [&](int64_t steps) {
    const Array x = Array::Full({2 * steps, 4}, -1);
    const Array y = Array::Zeros({2 * steps}, DType::kInt32);
    const int64_t before = allocations;
    model.Fit(x, y, {.batch_size = 2, .verbose = false});
    return allocations - before;
  };
  EXPECT_GT(allocations_for(1), 0);
  EXPECT_EQ(allocations_for(2), allocations_for(500));
}

}  // namespace
}  // namespace kerf
