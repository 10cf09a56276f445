#include <gmock/gmock.h>
#include <malloc.h>

#include <thread>

#include "kerf/kerf.h"
#include "tests/formats/matchers.h"

namespace kerf {
namespace {

constexpr int64_t kWidth = 1024;

// Each output is the sum of the inputs, plus 3.
Ref<Model> Summing() {
  const Tensor x = Input({kWidth});
  const std::vector weights = {Array::Full({kWidth, kWidth}, 1), Array::Full({kWidth}, 3)};
  return Make<Model>(x, layers::Dense(kWidth, {.weights = weights})(x));
}

TEST(Predictor, KeepsTheWeightsThatItWasMadeWithForEveryThread) {
  const Ref<Model> model = Summing();
  const Predictor predict(*model, TensorSpec{{2, kWidth}});
  model->SetWeights({Array::Zeros({kWidth, kWidth}), Array::Zeros({kWidth})});
  EXPECT_EQ(model->Predict(Array::Full({2, kWidth}, 1)).At(0), 0);
  std::vector<std::jthread> threads;
  for (int value = 1; value <= 4; ++value) {
    threads.emplace_back([=] {
      for (int call = 0; call < 50; ++call) {
        ASSERT_EQ(predict(Array::Full({2, kWidth}, value)).leaf().At(call), kWidth * value + 3);
      }
    });
  }
  EXPECT_THAT([&] { predict(Array::Zeros({3, kWidth})); }, Refuses("(2, 1024)", "(3, 1024)"));
}

#if !__has_feature(address_sanitizer)  // It has an allocator of its own.
TEST(Predictor, LetsTheOriginalWeightsGoWithTheModel) {
  const auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  Ref<Model> model = Summing();
  const Predictor predict(*model, TensorSpec{{1, kWidth}});
  const size_t with_model = allocated();
  model = {};
  EXPECT_GE(with_model - allocated(), kWidth * kWidth * sizeof(float));
  EXPECT_EQ(predict(Array::Full({1, kWidth}, 1)).leaf().At(0), kWidth + 3);
}
#endif

}  // namespace
}  // namespace kerf
