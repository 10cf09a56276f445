// What each subcommand of `kerf` does, once its flags are parsed. Bad input throws Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kerf/runtime/options.h"

namespace kerf::cli {

// The flags of all the subcommands. Each takes only some.
struct Flags {
  std::string model;
  std::string weights;
  std::vector<std::string> plugins;
  std::vector<std::string> cut_inputs, cut_outputs;
  std::string data;
  std::string output;
  RuntimeOptions runtime;
  int64_t batch_size = 32;
  bool json = false;

  // In place of what the file was compiled with.
  std::string optimizer;
  std::optional<double> learning_rate;
  std::vector<std::string> losses;
  std::vector<std::string> metrics;

  // train
  int64_t epochs = 1;
  bool no_shuffle = false;
  std::optional<uint64_t> seed;
  double validation_split = 0;
  std::string validation_data;
  std::string history;
  bool quiet = false;

  // summary
  bool expand_nested = false;

  // ir and bench
  std::optional<int64_t> batch;
  std::vector<std::string> shapes;
  bool train = false;
  std::string after;
  double seconds = 2;
};

void Run(const Flags& flags);
void Train(const Flags& flags);
void Evaluate(const Flags& flags);
void Convert(const Flags& flags);
void Summary(const Flags& flags);
void PrintIr(const Flags& flags);
void Bench(const Flags& flags);

}  // namespace kerf::cli
