// A network learns the solution of u'' = -sin x with u(0) = u(π) = 0 from the equation alone.
#include <cstdio>
#include <numbers>

#include "kerf/kerf.h"

namespace L = kerf::layers;
using kerf::Tensor;
using std::numbers::pi;

int main() {
  kerf::SetRandomSeed(1);
  kerf::Sequential net({kerf::Input({1}), L::Dense(32, {.activation = "tanh"}),
                        L::Dense(32, {.activation = "tanh"}), L::Dense(1)});
  // The factors keep both ends at zero, whatever the weights.
  const auto u = [&](const Tensor& x) { return x * (pi - x) * Squeeze(net(Reshape(x, {1, 1}))); };
  const auto residual = [&](const Tensor& x) { return kerf::Hessian(u)(x) + Sin(x); };

  const auto adam = kerf::optimizers::Adam();
  const auto step = kerf::Jit([&] {
    const Tensor points = kerf::RandomUniform({128}, 0, pi);
    adam->Minimize(Mean(Square(kerf::Vmap(residual)(points))), net.trainable_weights());
  });
  for (int i = 0; i < 5000; ++i) step();

  const Tensor grid = kerf::Arange(101) * (pi / 100);
  const double error = Max(Abs(kerf::Vmap(u)(grid) - Sin(grid))).ToArray().At(0);
  std::printf("The network is within %.4f of sin x\n", error);
  return error < 0.02 ? 0 : 1;
}
