// predict_call MODEL: prints the microseconds of Model::Predict on one sample, for python_call.py.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "kerf/kerf.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const kerf::Ref<kerf::Model> model = kerf::LoadModel(argv[1]);
  kerf::Shape shape = model->inputs().at(0).shape();
  shape[0] = 1;
  const kerf::Array x = kerf::Array::Zeros(shape);
  constexpr int kCalls = 2000;
  std::vector<double> times(101);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) model->Predict(x);
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::printf("%f\n", times[times.size() / 2] / kCalls);
}
