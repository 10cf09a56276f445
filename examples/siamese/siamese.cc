// A Siamese network: one encoder, called twice, learns whether two samples are of the same class.
#include <cstdio>

#include "kerf/kerf.h"

namespace L = kerf::layers;
using kerf::Array, kerf::Tensor;

int main() {
  kerf::SetRandomSeed(1);
  // Each sample is one of ten patterns, plus noise. Every other pair shares its pattern.
  const Tensor patterns = kerf::RandomNormal({10, 32});
  const Tensor first = Cast(kerf::RandomUniform({4000}, 0, 10), kerf::DType::kInt32);
  const Tensor step = Cast(kerf::RandomUniform({4000}, 1, 10), kerf::DType::kInt32);
  const Tensor second = Mod(first + step * Mod(kerf::Arange(4000), 2), 10);
  const Array left = (Take(patterns, first, 0) + kerf::RandomNormal({4000, 32})).ToArray();
  const Array right = (Take(patterns, second, 0) + kerf::RandomNormal({4000, 32})).ToArray();

  kerf::Sequential encoder({kerf::Input({32}), L::Dense(64, {.activation = "relu"}), L::Dense(16)});
  const Tensor a = kerf::Input({32});
  const Tensor b = kerf::Input({32});
  const Tensor distance = Sum(Square(encoder(a) - encoder(b)), 1, kerf::kKeepDims);
  const Tensor same =
      L::Dense(1, {.activation = "sigmoid", .kernel_initializer = "zeros"})(distance);
  kerf::Model model({a, b}, same);
  model.Summary();

  model.Compile({.optimizer = "adam", .loss = "binary_crossentropy", .metrics = {"accuracy"}});
  const kerf::History history = model.Fit({left, right}, Equal(first, second).ToArray(),
                                          {.epochs = 15, .validation_split = 0.2});
  const double accuracy = history.at("val_accuracy").back();
  std::printf("Accuracy on unseen pairs: %.3f\n", accuracy);
  return accuracy > 0.9 ? 0 : 1;
}
