// A variational autoencoder, with a layer of its own that adds a loss and a metric.
#include <cstdio>

#include "kerf/kerf.h"

namespace L = kerf::layers;
using kerf::Array, kerf::Tensor;

// Draws a code from the encoder's distribution, and penalises its divergence from a standard one.
class Sampling : public kerf::Layer {
  kerf::Tensors Call(const kerf::Tensors& inputs) override {
    const Tensor& mean = inputs[0];
    const Tensor& log_variance = inputs[1];
    const Tensor kl = -0.5 * Sum(1 + log_variance - Square(mean) - Exp(log_variance), 1);
    AddLoss(Mean(kl));
    AddMetric(kl, "kl");
    return mean + Exp(0.5 * log_variance) * kerf::RandomNormal(mean.shape());
  }
};

int main() {
  kerf::SetRandomSeed(1);
  // Waves of 32 points that differ only in their phase.
  const Tensor phases = kerf::RandomUniform({2000, 1}, 0, 6.28);
  const Array waves = (2 * Sin(0.4 * kerf::Arange(32) + phases)).ToArray();

  const Tensor wave = kerf::Input({32});
  const Tensor hidden = L::Dense(64, {.activation = "relu"})(wave);
  const Tensor code = kerf::Make<Sampling>()({L::Dense(2)(hidden), L::Dense(2)(hidden)});
  kerf::Sequential decoder({kerf::Input({2}), L::Dense(64, {.activation = "relu"}), L::Dense(32)});
  const Tensor rebuilt = decoder(code);
  kerf::Model vae(wave, rebuilt);
  vae.AddLoss(Mean(Sum(Square(rebuilt - wave), 1)));

  vae.Compile({.optimizer = "adam"});
  const kerf::History history = vae.Fit(waves, {}, {.epochs = 20});
  const double kl = history.at("kl").back();
  const double error = history.at("loss").back() - kl;
  std::printf("Squared error %.2f, where the mean wave has 64; %.2f nats in a code\n", error, kl);
  return error < 5 && kl > 1 ? 0 : 1;
}
