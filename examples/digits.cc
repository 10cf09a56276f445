// Trains a small convolutional network on handwritten digits, saves it, reloads it and predicts.
//
// The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the
// UCI Machine Learning Repository (CC BY 4.0), in the copy that comes with scikit-learn. Each line
// has 8 x 8 pixels from 0 to 16, and then the digit.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "kerf/kerf.h"

namespace L = kerf::layers;

namespace {

struct Digits {
  kerf::Array images() const { return {{std::ssize(digits), 8, 8, 1}, pixels}; }
  kerf::Array labels() const { return {{std::ssize(digits)}, digits}; }

  std::vector<float> pixels;
  std::vector<int> digits;
};

// Returns the digits to train on, and every fifth one to test on.
std::pair<Digits, Digits> ReadDigits(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw kerf::Error("Cannot read " + path + ".");
  Digits train;
  Digits test;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    Digits& part = number % 5 == 0 ? test : train;
    std::ranges::replace(line, ',', ' ');
    std::istringstream cells(line);
    for (int i = 0; i < 8 * 8; ++i) cells >> part.pixels.emplace_back();
    if (!(cells >> part.digits.emplace_back())) {
      throw kerf::Error("Line " + std::to_string(number) + " of " + path + " lacks 65 numbers.");
    }
  }
  return {train, test};
}

void Run(const std::string& path) {
  const auto [train, test] = ReadDigits(path);

  kerf::Sequential model({
      kerf::Input({8, 8, 1}),
      L::Rescaling(1.0 / 16),
      L::Conv2D(32, 3, {.padding = "same", .activation = "relu"}),
      L::Conv2D(64, 3, {.padding = "same", .activation = "relu"}),
      L::MaxPooling2D(2),
      L::Flatten(),
      L::Dropout(0.4),
      L::Dense(10, {.activation = "softmax"}),
  });
  model.Summary();

  constexpr int kEpochs = 20;
  constexpr int kBatchSize = 32;
  const double steps = kEpochs * static_cast<double>(train.digits.size()) / kBatchSize;
  model.Compile({.optimizer = kerf::optimizers::Adam({kerf::schedules::CosineDecay(0.008, steps)}),
                 .loss = "sparse_categorical_crossentropy",
                 .metrics = {"accuracy"}});
  model.Fit(train.images(), train.labels(), {.epochs = kEpochs, .batch_size = kBatchSize});
  std::printf("Test accuracy: %.2f%% on %zu held-out digits\n",
              100 * model.Evaluate(test.images(), test.labels()).at("accuracy"),
              test.digits.size());

  model.Save("digits.keras");
  const kerf::Array scores = kerf::LoadModel("digits.keras")->Predict(test.images().Rows(0, 10));
  const kerf::Array guesses = kerf::ArgMax(scores, -1).ToArray();
  std::printf("Saved and reloaded digits.keras. It reads");
  for (const int guess : guesses.values<int>()) std::printf(" %d", guess);
  std::printf("\n%41s", "where people wrote");
  for (int i = 0; i < guesses.size(); ++i) std::printf(" %d", test.digits[i]);
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "Usage: digits DIGITS.csv (or run ./dev example, which finds the file)\n");
    return 2;
  }
  try {
    Run(argv[1]);
  } catch (const kerf::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
