// A small transformer learns to predict the next character of a text, and then writes its own.
//
//   char_transformer [TEXT_FILE [STEPS]]
//
// By default it reads Kerf's licence, for a few seconds.
#include <cmath>
#include <cstdio>
#include <fstream>
#include <random>

#include "kerf/kerf.h"

namespace L = kerf::layers;
using kerf::Array, kerf::Tensor;

constexpr int kWindow = 32;
constexpr int kWidth = 64;
constexpr int kHeads = 4;
constexpr int kBlocks = 2;
constexpr int kBatchSize = 16;
constexpr int kEpochs = 4;

// A text as numbers, with each run of white space as one space.
struct Text {
  explicit Text(const std::string& path) {
    std::ifstream file(path);
    for (std::string word; file >> word;) {
      for (const char letter : word + ' ') {
        if (alphabet.find(letter) == std::string::npos) alphabet += letter;
        tokens.push_back(static_cast<int>(alphabet.find(letter)));
      }
    }
    if (std::ssize(tokens) < 20 * kWindow) throw kerf::Error(path + " is missing, or too short.");
  }

  // The loss of a model that knows only how common each character is.
  double Entropy() const {
    std::vector<double> shares(alphabet.size());
    for (const int token : tokens) shares[token] += 1 / static_cast<double>(tokens.size());
    double entropy = 0;
    for (const double share : shares) entropy -= share * std::log(share);
    return entropy;
  }

  std::string alphabet;
  std::vector<int> tokens;
};

// Every window of the text, each with the same window one character later as its target.
class Windows : public kerf::Dataset {
 public:
  explicit Windows(const Text& text) : tokens_(text.tokens) {}

  int64_t size() const override { return std::ssize(tokens_) - kWindow; }
  kerf::Samples Get(std::span<const int64_t> starts) override {
    const auto cut = [&](int offset) {
      Array windows = Array::Zeros({std::ssize(starts), kWindow}, kerf::DType::kInt32);
      int* next = windows.data<int>();
      for (const int64_t start : starts)
        next = std::copy_n(&tokens_[start + offset], kWindow, next);
      return windows;
    };
    return {cut(0), cut(1)};
  }

 private:
  const std::vector<int>& tokens_;
};

class AddPositions : public kerf::Layer {
  void Build(const kerf::Shape& input) override {
    positions_ = AddWeight("positions", {input[1], input[2]}, "random_normal");
  }
  Tensor Call(const Tensor& x) override { return x + positions_; }

  kerf::Variable positions_;
};

Tensor Block(Tensor x) {
  const Tensor normal = L::LayerNormalization()(x);
  x += L::MultiHeadAttention(kHeads, kWidth / kHeads)(
      normal, {.arguments = {{"value", normal}, {"use_causal_mask", true}}});
  const Tensor hidden = L::Dense(2 * kWidth, {.activation = "gelu"})(L::LayerNormalization()(x));
  return x + L::Dropout(0.1)(L::Dense(kWidth)(hidden));
}

// Goes on from the text's first window, drawing each character from the model's prediction.
std::string Write(kerf::Model& model, const Text& text, int length) {
  constexpr double kTemperature = 0.6;
  std::mt19937_64 random(kerf::NextRandomSeed());
  std::vector<int> tokens(text.tokens.begin(), text.tokens.begin() + kWindow);
  for (int i = 0; i < length; ++i) {
    const Array logits = model.Predict(Array::Borrow({1, kWindow}, &tokens[i]));
    std::vector<double> odds =
        logits.Reshape({kWindow, -1}).Rows(kWindow - 1, kWindow).ToVector<double>();
    for (double& value : odds) value = std::exp(value / kTemperature);
    tokens.push_back(std::discrete_distribution<int>(odds.begin(), odds.end())(random));
  }
  std::string written;
  for (const int token : tokens) written += text.alphabet[token];
  return written;
}

bool Run(const std::string& path, int steps) {
  kerf::SetRandomSeed(1);
  const Text text(path);
  const Tensor tokens = kerf::Input({kWindow}, {.dtype = kerf::DType::kInt32});
  Tensor x = kerf::Make<AddPositions>()(L::Embedding(std::ssize(text.alphabet), kWidth)(tokens));
  for (int i = 0; i < kBlocks; ++i) x = Block(x);
  kerf::Model model(tokens, L::Dense(std::ssize(text.alphabet))(L::LayerNormalization()(x)));

  model.Compile({.optimizer = kerf::optimizers::AdamW({kerf::schedules::CosineDecay(0.006, steps)}),
                 .loss = kerf::losses::SparseCategoricalCrossentropy({.from_logits = true}),
                 .metrics = {"accuracy"}});
  const kerf::History history = model.Fit(Windows(text), {.epochs = kEpochs,
                                                          .batch_size = kBatchSize,
                                                          .validation_split = 0.1,
                                                          .steps_per_epoch = steps / kEpochs,
                                                          .validation_steps = 60});
  const double loss = history.at("val_loss").back();
  std::printf("%s\n\n%.2f nats a character on held-out text, where letter frequencies give %.2f\n",
              Write(model, text, 300).c_str(), loss, text.Entropy());
  return loss < 0.9 * text.Entropy();
}

int main(int argc, char** argv) {
  try {
    return Run(argc > 1 ? argv[1] : "LICENSE", argc > 2 ? std::atoi(argv[2]) : 400) ? 0 : 1;
  } catch (const kerf::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
