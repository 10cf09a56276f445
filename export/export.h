// A program as a library that needs nothing but libc, with a C header, or as a module for the web.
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
  // Such as "aarch64", "wasm32" or "cortex-m4". By default what the path's ending implies, or else
  // this machine's.
  std::string target{};
  // To choose among at run time: such as "x86-64-v3", "neon" or "native". By default those of the
  // target's that suit the model.
  std::vector<std::string> cpus{};
  // The most that the library can keep busy. By default 4, or 1 on a target without threads.
  int threads = 0;
  bool external_weights = false;
  // Adds a training step, for batches of this size unless the inputs fix one.
  bool train = false;
  std::int64_t batch_size = 32;
  // Each call takes the next chunk of a sequence, and the state keeps its history. Time is the axis
  // that `inputs` gives as UpTo the longest chunk, or else axis 1.
  bool streaming = false;
  // The most bytes for the workspace and the state together. Layers are tiled until they fit.
  std::int64_t max_ram = 0;

  // The plain options, as RuntimeOptions::ForEach gives its own.
  template <typename Visitor>
  void ForEach(const Visitor& visit) {
    // clang-format off
    visit(prefix,           "prefix",           "--prefix",           "Of the C symbols; by default from the output's name");
    visit(target,           "target",           "--target",           "x86_64, aarch64, wasm32, cortex-m4, -m7, -m55, x86_64-windows or aarch64-macos");
    visit(cpus,             "cpus",             "--cpu",              "x86-64-v2, -v3, -v4, -v4-vnni, -v4-bf16, neon, neon-dotprod or native; may be repeated");
    visit(threads,          "threads",          "--threads",          "The most that it can keep busy (4, or 1 where there are none)");
    visit(external_weights, "external_weights", "--external-weights", "Write the weights to a file of their own");
    visit(train,            "train",            "--train",            "Add a training step");
    visit(batch_size,       "batch_size",       "--batch-size",       "Of the training step (32)");
    visit(streaming,        "streaming",        "--streaming",        "Take a sequence in chunks, and keep its history in the state");
    visit(max_ram,          "max_ram",          "--max-ram",          "Tile layers until the workspace and the state fit, as in 64K");
    // clang-format on
  }
};

// What a library takes, in bytes. The first two are constant data, and so may stay in flash.
struct LibrarySize {
  std::int64_t code = 0, weights = 0;
  std::int64_t workspace = 0, state = 0;
  // The inputs and outputs of a prediction, for one sample if the batch is free.
  std::int64_t arrays = 0;
};

// Writes a library of the kind that the path ends in, such as "libname.so", "libname.a" or
// "name.o". Beside it go its C header "name.h", and with external_weights "name.weights". Beside
// "name.wasm" go "name.mjs" and "name.d.mts". The variables that a step assigns are the library's
// state. Or writes "name.onnx", for which only `inputs` may be set, and which has no size to
// return.
KERF_API LibrarySize Export(const Program& program, const std::string& path,
                            const ExportOptions& options = {});

}  // namespace kerf
