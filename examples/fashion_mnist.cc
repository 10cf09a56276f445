// Trains a convolutional network on Fashion-MNIST, and saves a file that Keras opens.
//
// The data is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence).
// Debian's package dataset-fashion-mnist puts its four files in /usr/share/datasets/fashion-mnist.
#include <cstdio>
#include <fstream>
#include <string>

#include "kerf/kerf.h"

namespace L = kerf::layers;

namespace {

// The files are published gzipped, but may have been unpacked.
kerf::Array Load(const std::string& path) {
  return kerf::LoadIdx(std::ifstream(path) ? path : path + ".gz");
}

void Run(const std::string& folder, const std::string& output) {
  const kerf::Array images = Load(folder + "/train-images-idx3-ubyte").Reshape({-1, 28, 28, 1});
  const kerf::Array labels = Load(folder + "/train-labels-idx1-ubyte");
  const kerf::Array test_images = Load(folder + "/t10k-images-idx3-ubyte").Reshape({-1, 28, 28, 1});
  const kerf::Array test_labels = Load(folder + "/t10k-labels-idx1-ubyte");

  const kerf::Tensor image = kerf::Input({28, 28, 1});
  kerf::Tensor x = L::Rescaling(1.0 / 255)(image);
  for (const int filters : {32, 64}) {
    x = L::Conv2D(filters, 3, {.activation = "relu"})(x);
    x = L::MaxPooling2D(2)(x);
  }
  x = L::Dropout(0.2)(L::Flatten()(x));
  x = L::Dense(128, {.activation = "relu"})(x);
  kerf::Model model(image, L::Dense(10, {.activation = "softmax"})(x));
  model.Summary();

  constexpr int kEpochs = 5;
  constexpr int kBatchSize = 128;
  const double steps = kEpochs * static_cast<double>(labels.size()) / kBatchSize;
  model.Compile({.optimizer = kerf::optimizers::Adam({kerf::schedules::CosineDecay(0.004, steps)}),
                 .loss = "sparse_categorical_crossentropy",
                 .metrics = {"accuracy"}});
  model.Fit(images, labels,
            {.epochs = kEpochs, .batch_size = kBatchSize, .validation_split = 0.05});

  const kerf::Logs logs = model.Evaluate(test_images, test_labels, {.batch_size = kBatchSize});
  std::printf("Test accuracy: %.2f%%\n", 100 * logs.at("accuracy"));
  model.Save(output);
  std::printf("Saved %s\n", output.c_str());
}

}  // namespace

int main(int argc, char** argv) {
  const std::string output = argc > 2 ? argv[2] : "fashion.keras";
  if (argc < 2 || argc > 3 || !output.ends_with(".keras")) {
    std::fprintf(stderr, "Usage: fashion_mnist FOLDER [OUTPUT.keras]\n");
    return 2;
  }
  try {
    Run(argv[1], output);
  } catch (const kerf::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
