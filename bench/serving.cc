// serving [PREDICTIONS]: eight threads predict on one model, over 1,000 shapes in random order.
// It checks every answer against a formula, and prints the resident memory as it goes.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <random>
#include <thread>

#include "kerf/kerf.h"

namespace {

namespace L = kerf::layers;

constexpr int kThreads = 8, kRounds = 10;
constexpr int64_t kBatchSizes = 25, kLengths = 40, kFeatures = 4;
constexpr double kWeight = 0.125;

double ResidentMib() {
  double total = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * getpagesize() / (1 << 20);
}

// Each step of a sample holds one number throughout, so each of the RNN's units does too.
bool PredictsRightly(kerf::Model& model, std::minstd_rand& random) {
  const auto samples = static_cast<int64_t>(1 + random() % kBatchSizes);
  const auto steps = static_cast<int64_t>(1 + random() % kLengths);
  kerf::Array x = kerf::Array::Uninitialized({samples, steps, kFeatures});
  std::vector<double> states(samples);
  for (int64_t i = 0; i < samples * steps; ++i) {
    const float number = std::uniform_real_distribution<float>(-1, 1)(random);
    std::fill_n(x.data<float>() + i * kFeatures, kFeatures, number);
    states[i / steps] = std::tanh(kWeight * kFeatures * (number + states[i / steps]));
  }
  const kerf::Array y = model.Predict(x);
  bool is_right = y.shape() == kerf::Shape{samples, kFeatures};
  for (int64_t i = 0; is_right && i < y.size(); ++i)
    is_right = std::abs(y.At(i) - states[i / kFeatures]) < 1e-5;
  return is_right;
}

}  // namespace

int main(int argc, char** argv) {
  const int64_t each = (argc > 1 ? std::stoll(argv[1]) : 1'000'000) / kRounds / kThreads;
  kerf::Sequential model(
      {kerf::Input({kerf::kNone, kFeatures}), L::SimpleRNN(kFeatures, {.use_bias = false})});
  const kerf::Array weights = kerf::Array::Full({kFeatures, kFeatures}, kWeight);
  model.SetWeights({weights, weights});
  model.set_runtime_options({.cache = false});

  std::atomic<int64_t> wrong = 0;
  for (int round = 1; round <= kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, seed = round * kThreads + thread] {
        std::minstd_rand random(seed);
        for (int64_t call = 0; call < each; ++call) wrong += PredictsRightly(model, random) ? 0 : 1;
      });
    }
    threads.clear();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::printf("%ld predictions, %ld wrong, %.1f s for this tenth, %.1f MiB resident\n",
                round * kThreads * each, wrong.load(), time.count(), ResidentMib());
  }
  return wrong == 0 ? 0 : 1;
}
