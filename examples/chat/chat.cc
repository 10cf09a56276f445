// Runs a language model such as HuggingFaceTB/SmolLM2-135M-Instruct. talk.py gives it words.
//
//   chat FOLDER [--tokens N] [--context N] [--temperature T] [--top-k K] [--top-p P] [--seed S]
//               [--stop ID] [--stream 0] [--bits 32|8|4] [--logits FILE.npy]
//
// Each line of input is a turn, as token ids, and gets a line of ids in reply. An empty line begins
// another conversation. The times go to stderr.
#include <chrono>
#include <cstdio>
#include <iostream>
#include <optional>
#include <utility>

#include "examples/chat/decoder.h"

namespace chat {
namespace {

using kerf::Array, kerf::DType, kerf::Tensors;

struct Options {
  int tokens = 256;  // The most in a reply.
  int context = 2048;
  int bits = 0;  // Of a weight. By default as it is stored.
  kerf::SampleOptions sampling = {.temperature = 0};
  std::optional<int> stop{};
  bool streams =
      true;  // Prints each token as it comes. Otherwise one program makes the whole reply.
  std::string logits{};  // A file for those that follow the latest turn.
};

Options Parse(const std::vector<std::string>& words) {
  Options options;
  for (size_t i = 0; i < words.size(); i += 2) {
    const std::string& flag = words[i];
    std::istringstream text(i + 1 < words.size() ? words[i + 1] : "");
    const auto take = [&](const char* name, auto& field) {
      return flag == name && text >> field && text.eof();
    };
    int number = 0;
    if (take("--seed", number)) {
      kerf::SetRandomSeed(number);
    } else if (take("--stop", number)) {
      options.stop = number;
    } else if (flag == "--logits") {
      options.logits = text.str();
    } else if (!take("--tokens", options.tokens) && !take("--context", options.context) &&
               !take("--bits", options.bits) &&
               !take("--temperature", options.sampling.temperature) &&
               !take("--top-k", options.sampling.top_k) &&
               !take("--top-p", options.sampling.top_p) && !take("--stream", options.streams)) {
      throw kerf::Error(flag + " is no flag, or lacks its number. The head of chat.cc lists them.");
    }
  }
  if (options.tokens < 1 || options.context < 1)
    throw kerf::Error("--tokens and --context must be positive.");
  if (options.bits != 0 && options.bits != 32 && options.bits != 8 && options.bits != 4)
    throw kerf::Error("--bits is 32, 8 or 4.");
  return options;
}

// The whole loop, for one program. Returns the tokens, in room for the most, and their count.
std::pair<Tensor, Tensor> Generate(const Decoder& decoder, const Tensor& logits,
                                   const Options& options, int stop) {
  const auto draw = [&](const Tensor& scores) {
    return Reshape(Sample(scores, options.sampling), {1});
  };
  const Tensor first = draw(logits);
  const Tensors last = kerf::While(
      [&](const Tensors& state) {
        return LogicalAnd(state[1] < options.tokens, NotEqual(state[2][0], stop));
      },
      [&](const Tensors& state) {
        const Tensor token = draw(decoder.Read(state[2]));
        return Tensors{UpdateSlice(state[0], {state[1]}, token), state[1] + 1, token};
      },
      Tensors{BroadcastTo(first, {options.tokens}), kerf::Ones({}, DType::kInt32), first});
  return {last[0], last[1]};
}

class Stopwatch {
 public:
  void Report(const char* what, int64_t tokens) {
    const auto now = std::chrono::steady_clock::now();
    const double seconds = std::chrono::duration<double>(now - std::exchange(start_, now)).count();
    std::fprintf(stderr, "%s: %ld tokens in %.4f s\n", what, tokens, seconds);
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

void Converse(const std::string& folder, const Options& options) {
  const Decoder decoder(folder, options.context, options.bits);
  const int stop = options.stop.value_or(decoder.stop_token());
  // One program reads turns of any length, one takes a single token, and one makes a whole reply.
  const auto read = kerf::Jit([&](const Tensor& tokens) { return decoder.Read(tokens); },
                              {.max_sizes = {options.context}});
  const auto step =
      kerf::Jit([&](const Tensor& token) { return decoder.Read(Reshape(token, {1})); });
  const auto draw =
      kerf::Jit([&](const Tensor& logits) { return Sample(logits, options.sampling); });
  const auto generate =
      kerf::Jit([&](const Tensor& logits) { return Generate(decoder, logits, options, stop); });

  // A server would keep one for each conversation, and run them at once on the same weights.
  const kerf::Stream conversation;
  const kerf::Stream::Scope in_conversation(conversation);
  int64_t used = 0;
  std::vector<int> turn;  // It begins with the last token of a reply, which the model has not read.
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream ids(line);
    if ((ids >> std::ws).eof()) {
      conversation.Reset();
      turn.clear();
      used = 0;
      continue;
    }
    while (!ids.eof() && ids >> turn.emplace_back()) ids >> std::ws;
    if (!ids.eof()) throw kerf::Error("A turn must be token ids, with spaces between them.");
    used += std::ssize(turn);
    if (used + options.tokens > options.context)
      throw kerf::Error(
          "The conversation may outgrow the cache. Raise --context, or lower --tokens.");

    Stopwatch stopwatch;
    const Array logits = read(Array({std::ssize(turn)}, turn));
    stopwatch.Report("prompt", std::ssize(turn));
    std::vector<int> reply;
    const auto say = [&](int token) {
      std::cout << reply.emplace_back(token) << ' ' << std::flush;
    };
    if (options.streams) {
      for (Array token = draw(logits);; token = draw(step(token))) {
        say(token.data<int>()[0]);
        if (reply.back() == stop || std::ssize(reply) == options.tokens) break;
      }
    } else {
      const auto [tokens, count] = generate(logits);
      for (const int token : tokens.Rows(0, count.data<int>()[0]).ToVector<int>()) say(token);
    }
    stopwatch.Report("generation", std::ssize(reply) - 1);
    if (!options.logits.empty()) kerf::SaveNpy(options.logits, logits);
    std::cout << '\n' << std::flush;
    used += std::ssize(reply) - 1;
    turn = {reply.back()};
  }
}

}  // namespace
}  // namespace chat

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw kerf::Error("Name a folder with config.json and model.safetensors.");
    chat::Converse(argv[1], chat::Parse({argv + 2, argv + argc}));
    return 0;
  } catch (const kerf::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
