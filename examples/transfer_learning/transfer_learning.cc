// Opens a trained model, cuts off its head, trains a new one on frozen features, then fine-tunes.
#include <cstdio>

#include "kerf/kerf.h"

namespace L = kerf::layers;
using kerf::Array, kerf::Tensor;

int main() {
  kerf::SetRandomSeed(1);
  // Each image is one of ten patterns, plus noise. The first task is to name the pattern.
  const Tensor patterns = kerf::RandomNormal({10, 8, 8, 1});
  const Array labels = Mod(kerf::Arange(2000), 10).ToArray();
  const Array images = (Take(patterns, labels, 0) + kerf::RandomNormal({2000, 8, 8, 1})).ToArray();
  kerf::Sequential first({kerf::Input({8, 8, 1}), L::Conv2D(8, 3),
                          L::BatchNormalization({.momentum = 0.9}), L::ReLU(), L::Flatten(),
                          L::Dense(32, {.activation = "relu", .name = "features"}),
                          L::Dense(10, {.activation = "softmax"})});
  first.Compile({.optimizer = "adam", .loss = "sparse_categorical_crossentropy"});
  first.Fit(images, labels, {.epochs = 4});
  first.Save("pretrained.keras");

  const kerf::Ref<kerf::Model> loaded = kerf::LoadModel("pretrained.keras");
  kerf::Model base(loaded->input(), loaded->GetLayer("features")->output());
  base.set_trainable(false);
  // The flag keeps batch normalisation on its moving statistics, also once the base is unfrozen.
  const Tensor image = kerf::Input({8, 8, 1});
  kerf::Model model(image,
                    L::Dense(1, {.activation = "sigmoid"})(base(image, {.training = false})));

  // The second task has few samples: is the pattern's number odd?
  const Array odd = kerf::Mod(labels, 2).ToArray();
  for (const double learning_rate : {1e-2, 1e-4}) {
    model.Compile({.optimizer = kerf::optimizers::Adam({.learning_rate = learning_rate}),
                   .loss = "binary_crossentropy",
                   .metrics = {"accuracy"}});
    model.Fit(images.Rows(0, 200), odd.Rows(0, 200), {.epochs = 10});
    base.set_trainable(true);
  }
  const double accuracy =
      model.Evaluate(images.Rows(200, 2000), odd.Rows(200, 2000)).at("accuracy");
  std::printf("Accuracy on the new task: %.3f\n", accuracy);
  return accuracy > 0.9 ? 0 : 1;
}
