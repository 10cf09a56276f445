#include "codegen/platforms.h"

#include <fmt/format.h>

#include <algorithm>

#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

using Narrow = ir::NarrowInstructions;

// clang-format off
constexpr Platform kPlatforms[] = {
    {"x86_64",         "x86_64-unknown-linux-gnu",            "x86_64",     Platform::kLinux,     8, {".so",    ".a",   ".o"}},
    {"aarch64",        "aarch64-unknown-linux-gnu",           "aarch64",    Platform::kLinux,     8, {".so",    ".a",   ".o"}},
    {"x86_64-windows", "x86_64-w64-windows-gnu",              "x86_64",     Platform::kWindows,   8, {".dll",   ".lib", ".obj"}},
    {"aarch64-macos",  "arm64-apple-macosx11.0.0",            "apple",      Platform::kMacos,     8, {".dylib", ".a",   ".o"}},
    {"wasm32",         "wasm32-unknown-unknown",              "wasm32",     Platform::kWeb,       4, {".wasm",  "",     ""}},
    {"cortex-m4",      "thumbv7em-unknown-none-eabihf",       "cortex-m4",  Platform::kBareMetal, 4, {"",       ".a",   ".o"}},
    {"cortex-m7",      "thumbv7em-unknown-none-eabihf",       "cortex-m7",  Platform::kBareMetal, 4, {"",       ".a",   ".o"}},
    {"cortex-m55",     "thumbv8.1m.main-unknown-none-eabihf", "cortex-m55", Platform::kBareMetal, 4, {"",       ".a",   ".o"}}};

struct Row {
  std::string_view family;
  const char* name;
  int level;
  const char *model, *features;
  int vector_bytes, vector_registers, cache_kib;
  Narrow narrow;
};

// Every browser with SIMD has the others.
constexpr char kWasmFeatures[] = "+simd128,+bulk-memory,+bulk-memory-opt,+sign-ext,+nontrapping-fptoint,+mutable-globals";

constexpr Row kCpus[] = {
    {"x86_64",        "x86-64-v4-bf16", 6, "x86-64-v4",  "+avx512vnni,+avx512bf16",         64, 32, 1024, {.byte_dot = DType::kUInt8, .pair_dot = true, .bfloat16_dot = true, .widens_float16 = true}},
    {"x86_64",        "x86-64-v4-vnni", 5, "x86-64-v4",  "+avx512vnni",                     64, 32, 1024, {.byte_dot = DType::kUInt8, .pair_dot = true, .widens_float16 = true}},
    {"x86_64",        "x86-64-v4",      4, "x86-64-v4",  "",                                64, 32, 1024, {.pair_dot = true, .widens_float16 = true}},
    {"x86_64",        "x86-64-v3",      3, "x86-64-v3",  "",                                32, 16,  512, {.pair_dot = true, .widens_float16 = true}},
    {"x86_64",        "x86-64-v2",      2, "x86-64-v2",  "",                                16, 16,  256, {.pair_dot = true}},
    {"apple",         "apple-m1",       0, "apple-m1",   "",                                16, 32, 2048, {.byte_dot = DType::kInt8, .widens_float16 = true}},
    {"aarch64",       "neon-dotprod",   1, "generic",    "+neon,+dotprod,-outline-atomics", 16, 32,  512, {.byte_dot = DType::kInt8, .widens_float16 = true}},
    {"aarch64",       "neon",           0, "generic",    "+neon,-outline-atomics",          16, 32,  512, {.widens_float16 = true}},
    // An engine keeps some of x86-64's sixteen registers for itself.
    {"wasm32",        "simd128",        0, "mvp",        kWasmFeatures,                     16, 13,  512, {.pair_dot = true}},
    // Double precision is optional in these cores, so it is left to the compiler's library.
    {"cortex-m4",     "cortex-m4",      0, "cortex-m4",  "",                                 4, 32,  128, {.byte_dot = DType::kInt8, .byte_method = Narrow::kTwoPairDots}},
    {"cortex-m7",     "cortex-m7",      0, "cortex-m7",  "-fp64",                            4, 32,  128, {.byte_dot = DType::kInt8, .byte_method = Narrow::kTwoPairDots}},
    {"cortex-m55",    "cortex-m55",     0, "cortex-m55", "-fp64",                           16,  8,  128, {.byte_dot = DType::kInt8, .byte_method = Narrow::kWideningLoads}}};
// clang-format on

// Such a core runs one instruction after another, from flash, and waits for none. So a tile is as
// good as it has few instructions, and nothing is unrolled to hide a latency.
void MakeMicrocontroller(Machine& machine) {
  machine.integer_registers = machine.Lanes(DType::kInt32) == 1 ? 7 : 0;
  machine.most_zero_bytes = 1 << 10;
  ir::CostModel& costs = machine.costs;
  costs.multiply_add_cycles = 2;
  costs.vector_load_cycles = costs.element_load_cycles = costs.loop_cycles = 12;
  costs.busy_accumulators = costs.most_reduction_vectors = costs.interleaved_vectors = 1;
  costs.most_tile_rows = costs.most_tile_vectors = 4;
  // With no cache to keep them in, weights are as near as anything else.
  costs.resident_weights_share = 1 << 10;
  costs.weights_per_streamed_byte = 1 << 30;
}

std::vector<Cpu> CpusOf(const Platform& platform, int threads) {
  std::vector<Cpu> cpus;
  for (const Row& row : kCpus) {
    if (row.family != platform.family) continue;
    Machine machine = {.triple = std::string(platform.triple),
                       .cpu = row.model,
                       .features = row.features,
                       .vector_bytes = row.vector_bytes,
                       .vector_registers = row.vector_registers,
                       .has_masks = row.vector_bytes == 64,
                       .cache_bytes = int64_t{row.cache_kib} << 10,
                       .threads = threads,
                       .narrow = row.narrow,
                       .prefetches = platform.is_hosted()};
    if (platform.system == Platform::kBareMetal) MakeMicrocontroller(machine);
    cpus.push_back({row.name, row.level, machine});
  }
  return cpus;
}

bool Suits(const Machine& machine, Dots wanted) {
  return machine.narrow.bfloat16_dot ? wanted.bfloat16 : !machine.narrow.byte_dot || wanted.bytes;
}

bool Runs(const Machine& host, const Machine& machine) {
  const auto architecture = [](const Machine& x) { return x.triple.substr(0, x.triple.find('-')); };
  return architecture(host) == architecture(machine) && machine.vector_bytes <= host.vector_bytes &&
         (host.narrow.byte_dot || !machine.narrow.byte_dot) &&
         (host.narrow.bfloat16_dot || !machine.narrow.bfloat16_dot);
}

// Panels are as wide as the widest vector, and on x86-64 bytes are in VNNI's words for all.
void ShareWeights(std::vector<Cpu>& cpus) {
  const Machine best = cpus[0].machine;
  if (cpus.size() == 1 || !best.narrow.pair_dot) return;
  for (Cpu& cpu : cpus) {
    cpu.machine.panel_columns = best.Lanes(DType::kFloat32);
    if (cpu.machine.narrow.byte_dot == best.narrow.byte_dot) continue;
    cpu.machine.narrow.byte_dot = best.narrow.byte_dot;
    cpu.machine.narrow.byte_method = Narrow::kTwoPairDots;
  }
}

}  // namespace

std::span<const Platform> Platforms() { return kPlatforms; }

const Platform& FindPlatform(std::string_view name) {
  const std::string host = HostMachine(1).triple;
  if (name.empty()) name = std::string_view(host).substr(0, host.find('-'));
  const auto as_dash = [](char c) { return c == '_' ? '-' : c; };
  std::string known;
  for (const Platform& platform : kPlatforms) {
    if (std::ranges::equal(platform.name, name, {}, as_dash, as_dash)) return platform;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", platform.name);
  }
  throw Error(fmt::format("There is no target \"{}\". Choose one of {}.", name, known));
}

std::vector<Cpu> FindCpus(const Platform& platform, std::vector<std::string> names, int threads,
                          Dots wanted) {
  const Machine host = HostMachine(threads);
  std::vector<Cpu> cpus = CpusOf(platform, threads);
  std::string known;
  for (const Cpu& cpu : cpus) known += cpu.name + ", ";
  for (std::string& name : names) {
    const auto cpu = std::ranges::find_if(cpus, [&](const Cpu& cpu) {
      return name == cpu.name ||
             (name == "native" && Suits(cpu.machine, wanted) && Runs(host, cpu.machine));
    });
    if (cpu == cpus.end()) {
      throw Error(
          fmt::format("The target {} has no CPU \"{}\". Choose from {}or on such a machine native.",
                      platform.name, name, known));
    }
    name = cpu->name;
  }
  if (cpus.size() == 1) return cpus;
  std::erase_if(cpus, [&](const Cpu& cpu) {
    // Few processors have AVX-512 without VNNI, and AVX2 is as good for bytes.
    if (names.empty())
      return !Suits(cpu.machine, wanted) || (wanted.bytes && cpu.name == "x86-64-v4");
    return std::ranges::count(names, cpu.name) == 0;
  });
  ShareWeights(cpus);
  return cpus;
}

}  // namespace kerf::codegen
