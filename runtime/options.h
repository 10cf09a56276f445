// How a program is compiled and run.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "kerf/base/dtype.h"

namespace kerf {

enum class Backend : std::uint8_t {
  kAuto,       // The fastest kernel for each op.
  kOneDnn,     // oneDNN for convolution, matmul and pooling; generated code for the rest.
  kLlvm,       // Generated code for everything.
  kReference,  // A slow, plain interpreter to check the others against.
};

inline constexpr std::pair<const char*, Backend> kBackendNames[] = {
    {"auto", Backend::kAuto},
    {"onednn", Backend::kOneDnn},
    {"llvm", Backend::kLlvm},
    {"reference", Backend::kReference},
};

inline constexpr std::pair<const char*, DType> kPrecisionNames[] = {
    {"float32", DType::kFloat32},
    {"f32", DType::kFloat32},
    {"bfloat16", DType::kBFloat16},
    {"bf16", DType::kBFloat16},
};

struct RuntimeOptions {
  Backend backend = Backend::kAuto;
  int threads = 0;  // Zero takes every core that the process may use.
  // Under kAuto, chooses each kernel by timing the candidates, and not by a model of their cost.
  bool tune = false;
  // Allows Winograd's 3×3 convolution, which is faster, takes more memory and rounds differently.
  bool winograd = true;
  // With kBFloat16, dots and convolutions round their operands to that, where it is the faster.
  DType precision = DType::kFloat32;
  // Keeps machine code, and what `tune` found, on disk for later processes.
  bool cache = true;

  // These slow a call down, and make it throw an Error that names the first layer at fault.
  bool check = false;         // Compares each kernel with the interpreter.
  bool check_finite = false;  // Looks for NaN and infinity in what each kernel makes.
  // Where each program is written after each pass. By default $KERF_DUMP_DIR, if that is set.
  std::string dump_dir{};
  std::vector<std::string> disabled_passes{};

  // A bound for each axis of the inputs that is to be free from the first call on, or else zero. By
  // default an axis becomes free once it has varied.
  std::vector<std::int64_t> max_sizes{};

  bool operator==(const RuntimeOptions&) const = default;

  // Calls visit(field, keyword, flag, help) for each option. Python and the command line have no
  // list but this one. The flag of an option that is true by default clears it.
  template <typename Visitor>
  void ForEach(const Visitor& visit) {
    // clang-format off
    visit(backend,         "backend",         "--backend",      "Where kernels come from");
    visit(threads,         "threads",         "--threads",      "By default, every available core");
    visit(tune,            "tune",            "--tune",         "Choose kernels by timing them");
    visit(winograd,        "winograd",        "--no-winograd",  "Convolve directly");
    visit(precision,       "precision",       "--precision",    "Of products: float32, or bf16 where that is faster");
    visit(cache,           "cache",           "--no-cache",     "Keep no compiled code on disk");
    visit(check,           "check",           "--check",        "Name the first layer that departs from the interpreter");
    visit(check_finite,    "check_finite",    "--check-finite", "Name the first layer that makes a NaN or an infinity");
    visit(dump_dir,        "dump_dir",        "--dump-dir",     "Write each program there after each pass");
    visit(disabled_passes, "disabled_passes", "--disable",      "Passes to turn off: a,b");
    visit(max_sizes,       "max_sizes",       "--max-sizes",    "Compile once for all inputs up to these sizes: 0,512");
    // clang-format on
  }
};

}  // namespace kerf
