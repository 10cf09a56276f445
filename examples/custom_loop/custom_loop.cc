// A subclassed model, and a training loop of one's own whose step is one compiled program.
#include <cstdio>

#include "kerf/kerf.h"

namespace L = kerf::layers;
using kerf::Array, kerf::Tensor;

class Classifier : public kerf::Model {
  Tensor Call(const Tensor& x) override { return head_(dropout_(hidden_(x))); }

  kerf::Ref<Layer> hidden_ = Track("hidden", L::Dense(64, {.activation = "relu"}));
  kerf::Ref<Layer> dropout_ = Track("dropout", L::Dropout(0.1));
  kerf::Ref<Layer> head_ = Track("head", L::Dense(2));
};

int main() {
  kerf::SetRandomSeed(1);
  // Is a point inside a circle?
  const Array points = kerf::RandomNormal({2560, 2}).ToArray();
  const Array inside = (kerf::Sum(kerf::Square(points), 1) < 1.4).ToArray();

  Classifier model;
  const auto optimizer = kerf::optimizers::Adam({.learning_rate = 0.01});
  const auto step = kerf::Jit([&](const Tensor& x, const Tensor& y) {
    const Tensor logits = model(x, {.training = true});
    const Tensor loss = -Mean(Sum(OneHot(y, 2) * LogSoftmax(logits), 1));
    optimizer->Apply(Grad(loss, model.trainable_weights()), model.trainable_weights());
    return loss;
  });

  for (int epoch = 1; epoch <= 10; ++epoch) {
    double total = 0;
    for (int start = 0; start < 2048; start += 64) {
      total += step(points.Rows(start, start + 64), inside.Rows(start, start + 64)).At(0);
    }
    std::printf("Epoch %d: loss %.3f\n", epoch, total / 32);
  }
  const Tensor guesses = kerf::ArgMax(model(points.Rows(2048, 2560)), 1);
  const double accuracy = Mean(Equal(guesses, inside.Rows(2048, 2560))).ToArray().At(0);
  std::printf("Accuracy on unseen points: %.3f\n", accuracy);
  return accuracy > 0.95 ? 0 : 1;
}
