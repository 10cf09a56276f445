// What each subcommand of `kerf` does, once its flags are parsed. Bad input throws Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/error.h"
#include "kerf/data/data_file.h"
#include "kerf/quantize/quantize.h"
#include "kerf/runtime/options.h"
#include "kerf/training/model.h"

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

  DataFileOptions reading;  // How `data` is read.

  // In place of what the file was compiled with.
  std::string optimizer;
  std::optional<double> learning_rate;
  std::vector<std::string> losses;
  bool from_logits = false;
  std::vector<std::string> metrics;

  // train
  FitOptions fit;
  std::optional<uint64_t> seed;
  std::string validation_data;
  std::vector<std::string> validation_labels;
  std::vector<std::string> class_weights;
  std::vector<std::string> freeze;
  bool adapt = false;
  bool distribute = false;
  std::string monitor;
  std::optional<int64_t> patience;
  std::string checkpoint;
  bool best_only = false;
  bool resume = false;
  std::string backup_dir;
  std::optional<int64_t> backup_every;
  std::string history, csv_log, tensorboard;

  // compile
  ExportOptions library;

  // quantize
  QuantizeOptions quantization;

  // convert
  std::string state;

  // opt
  std::vector<std::string> passes;

  // summary and plot
  bool expand_nested = false;

  // ir, bench, profile and view
  std::optional<int64_t> batch;
  std::vector<std::string> shapes;
  bool train = false;
  std::string after, before, diff, emit, only;
  bool remarks = false, constants = false, free_sizes = false;
  double seconds = 2;
  std::string trace;
};

// A command that a signal has ended in good order. The message may be empty.
struct Stopped : Error {
  Stopped(const std::string& message, int status) : Error(message), status(status) {}
  int status;
};

// Prints the notes of a reading, or of an encoder, as progress.
void PrintNotes(const std::vector<std::string>& notes);

void Run(const Flags& flags);
void Train(const Flags& flags);
void Evaluate(const Flags& flags);
void Compile(const Flags& flags);
void Convert(const Flags& flags);
void Quantize(const Flags& flags);
void Summary(const Flags& flags);
void PrintIr(const Flags& flags);
void Bench(const Flags& flags);
void PrintProfile(const Flags& flags);
void PrintPasses();
void Optimize(const Flags& flags);
void Plot(const Flags& flags);
void View(const Flags& flags);

}  // namespace kerf::cli
