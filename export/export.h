// A program as a library that needs nothing but libc, with a C header.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/tensor/program.h"

namespace kerf {

struct ExportOptions {
  // By default the program's own. Each size is a number or UpTo a bound, but the batch's may be
  // kNone, which leaves it free of any bound. In an ONNX file any may be.
  TensorSpecs inputs{};
  // Of the C symbols. By default the file's name, without "lib".
  std::string prefix{};
  std::string target{};  // "x86_64" or "aarch64". By default this machine's.
  // To choose among at run time: such as "x86-64-v3", "neon" or "native". By default those of the
  // target's that suit the model. Each packs the weights in its own way.
  std::vector<std::string> cpus{};
  int threads = 4;  // The most that the library can keep busy.
  bool external_weights = false;
  // Adds a training step, for batches of this size unless the inputs fix one.
  bool train = false;
  std::int64_t batch_size = 32;
  // Each call takes the next chunk of a sequence, and the state keeps its history. Time is the axis
  // that `inputs` gives as UpTo the longest chunk, or else axis 1.
  bool streaming = false;

  // The plain options, as RuntimeOptions::ForEach gives its own.
  template <typename Visitor>
  void ForEach(const Visitor& visit) {
    // clang-format off
    visit(prefix,           "prefix",           "--prefix",           "Of the C symbols; by default from the output's name");
    visit(target,           "target",           "--target",           "x86_64 or aarch64; by default this machine's");
    visit(cpus,             "cpus",             "--cpu",              "x86-64-v2, -v3, -v4, -v4-vnni, -v4-bf16, neon, neon-dotprod or native; may be repeated");
    visit(threads,          "threads",          "--threads",          "The most that it can keep busy (4)");
    visit(external_weights, "external_weights", "--external-weights", "Write the weights to a file of their own");
    visit(train,            "train",            "--train",            "Add a training step");
    visit(batch_size,       "batch_size",       "--batch-size",       "Of the training step (32)");
    visit(streaming,        "streaming",        "--streaming",        "Take a sequence in chunks, and keep its history in the state");
    // clang-format on
  }
};

// Writes "libname.so", "libname.a" or "name.o". Beside it go its C header "name.h", and with
// external_weights "name.weights". The variables that a step assigns are the library's state.
// Or writes "name.onnx", for which only `inputs` may be set.
KERF_API void Export(const Program& program, const std::string& path,
                     const ExportOptions& options = {});

}  // namespace kerf
