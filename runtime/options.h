// How a program is compiled and run.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kerf {

enum class Backend : std::uint8_t {
  kAuto,       // The fastest kernel for each op.
  kOneDnn,     // oneDNN for convolution, matmul and pooling; generated code for the rest.
  kLlvm,       // Generated code for everything.
  kReference,  // A slow, plain interpreter to check the others against.
};

struct RuntimeOptions {
  Backend backend = Backend::kAuto;
  int threads = 0;  // Zero takes every core that the process may use.
  // Under kAuto, chooses each kernel by timing the candidates, and not by a model of their cost.
  bool tune = false;
  // Allows Winograd's 3×3 convolution, which is faster, takes more memory and rounds differently.
  bool winograd = true;
  // Keeps machine code, and what `tune` found, on disk for later processes.
  bool cache = true;

  // These slow a call down, and make it throw an Error that names the first layer at fault.
  bool check = false;         // Compares each kernel with the interpreter.
  bool check_finite = false;  // Looks for NaN and infinity in what each kernel makes.
  // Where each program is written after each pass. By default $KERF_DUMP_DIR, if that is set.
  std::string dump_dir{};
  std::vector<std::string> disabled_passes{};

  bool operator==(const RuntimeOptions&) const = default;
};

}  // namespace kerf
