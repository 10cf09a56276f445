// A small transformer learns to predict the next character of a text, and then writes its own.
//
//   char_transformer [TEXT_FILE [STEPS]]
//
// By default it reads Kerf's licence, for a few seconds.
#include <cmath>
#include <cstdio>
#include <fstream>

#include "kerf/kerf.h"

namespace L = kerf::layers;
using kerf::Array, kerf::Tensor;

constexpr int kWindow = 32;
constexpr int kWidth = 64;
constexpr int kHeads = 4;
constexpr int kBlocks = 2;
constexpr int kBatchSize = 16;
constexpr int kEpochs = 4;
constexpr int kWritten = 300;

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

// While the model writes, this counts the characters that it has read. In training it is no tensor.
using Position = std::shared_ptr<Tensor>;

// Each character attends to a window of those before it.
class Attention : public kerf::Layer {
 public:
  explicit Attention(Position position) : position_(std::move(position)) {}

 private:
  Tensor Call(const Tensor& x) override {
    const Tensor start = *position_ ? *position_ : 0;
    const auto parts =
        Split(Reshape(split_(x), {x.size(0), x.size(1), 3 * kHeads, kWidth / kHeads}), 3, 2);
    Tensor key = Rotary(parts[1], start), value = parts[2];
    if (*position_) {
      keys_.Assign(key = UpdateSlice(keys_, {0, start, 0, 0}, key));
      values_.Assign(value = UpdateSlice(values_, {0, start, 0, 0}, value));
    }
    const Tensor mixed =
        DotProductAttention(Rotary(parts[0], start), key, value,
                            {.position = start, .causal = true, .window = kWindow});
    return join_(Reshape(mixed, x.sizes()));
  }

  Position position_;
  kerf::Ref<Layer> split_ = Track("split", L::Dense(3 * kWidth)),
                   join_ = Track("join", L::Dense(kWidth));
  const Array empty_ = Array::Zeros({1, kWindow + kWritten, kHeads, kWidth / kHeads});
  kerf::Variable keys_{"keys", empty_}, values_{"values", empty_};  // The cache.
};

Tensor Block(Tensor x, const Position& position) {
  x += kerf::Make<Attention>(position)(L::LayerNormalization()(x));
  const Tensor hidden = L::Dense(2 * kWidth, {.activation = "gelu"})(L::LayerNormalization()(x));
  return x + L::Dropout(0.1)(L::Dense(kWidth)(hidden));
}

// Goes on from the text's first window. One program reads that, and then loops over one new
// character at a time.
std::string Write(kerf::Model& model, const Position& position, const Text& text) {
  const auto next = [&](const Tensor& tokens, const Tensor& start) {
    *position = start;
    return Sample(model(tokens)[{kerf::kAll, kerf::Range{-1}}],
                  {.temperature = 0.6, .top_p = 0.95});
  };
  const auto write = kerf::Jit([&](const Tensor& window) {
    const auto step = [&](const kerf::Tensors& token, const kerf::Tensors& start) {
      return kerf::Scanned{next(token.leaf(), start.leaf()), token};
    };
    return kerf::Scan(step, next(window, 0), kerf::Arange(kWritten) + kWindow).output.leaf();
  });
  const Array window =
      Array({1, kWindow}, std::vector(text.tokens.begin(), text.tokens.begin() + kWindow));
  std::string written;
  for (const Array& part : {window, write(window)}) {
    for (const int token : part.ToVector<int>()) written += text.alphabet[token];
  }
  *position = {};
  return written;
}

bool Run(const std::string& path, int steps) {
  kerf::SetRandomSeed(1);
  const Text text(path);
  const Tensor tokens = kerf::Input({kerf::kNone}, {.dtype = kerf::DType::kInt32});
  const auto position = std::make_shared<Tensor>();
  Tensor x = L::Embedding(std::ssize(text.alphabet), kWidth)(tokens);
  for (int i = 0; i < kBlocks; ++i) x = Block(x, position);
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
              Write(model, position, text).c_str(), loss, text.Entropy());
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
