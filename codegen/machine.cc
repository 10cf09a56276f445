#include "codegen/machine.h"

#include <fmt/format.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm/Config/llvm-config.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "codegen/families.h"
#include "codegen/object.h"
#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

constexpr int64_t kUsualCacheBytes = 1 << 20;

std::vector<Cpu> CpusOf(const std::string& architecture, int threads) {
  const std::string triple = architecture + "-unknown-linux-gnu";
  const auto cpu = [&](const char* name, int level, const char* model, const char* features,
                       int vector_bytes, int64_t cache_kib, ir::NarrowInstructions narrow) {
    const bool has_masks = vector_bytes == 64;
    narrow.pair_dot = architecture == "x86_64";
    narrow.widens_float16 = vector_bytes > 16 || !narrow.pair_dot;
    return Cpu{name,
               level,
               {triple,
                model,
                features,
                vector_bytes,
                has_masks || !narrow.pair_dot ? 32 : 16,
                has_masks,
                cache_kib << 10,
                threads,
                {},
                narrow}};
  };
  // clang-format off
  if (architecture == "x86_64") {
    return {cpu("x86-64-v4-bf16", 6, "x86-64-v4", "+avx512vnni,+avx512bf16", 64, 1024, {.byte_dot = DType::kUInt8, .bfloat16_dot = true}),
            cpu("x86-64-v4-vnni", 5, "x86-64-v4", "+avx512vnni",             64, 1024, {.byte_dot = DType::kUInt8}),
            cpu("x86-64-v4",      4, "x86-64-v4", "",                        64, 1024, {}),
            cpu("x86-64-v3",      3, "x86-64-v3", "",                        32,  512, {}),
            cpu("x86-64-v2",      2, "x86-64-v2", "",                        16,  256, {})};
  }
  if (architecture == "aarch64") {
    return {cpu("neon-dotprod", 1, "generic", "+neon,+dotprod,-outline-atomics", 16, 512, {.byte_dot = DType::kInt8}),
            cpu("neon",         0, "generic", "+neon,-outline-atomics",          16, 512, {})};
  }
  // clang-format on
  throw Error(fmt::format("There is no target \"{}\". Choose x86_64 or aarch64.", architecture));
}

bool Suits(const Machine& machine, Dots wanted) {
  return machine.narrow.bfloat16_dot ? wanted.bfloat16 : !machine.narrow.byte_dot || wanted.bytes;
}

bool Runs(const Machine& host, const Machine& machine) {
  return machine.vector_bytes <= host.vector_bytes &&
         (host.narrow.byte_dot || !machine.narrow.byte_dot) &&
         (host.narrow.bfloat16_dot || !machine.narrow.bfloat16_dot);
}

}  // namespace

Machine HostMachine(int threads) {
  const int64_t cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  Machine host = {.triple = TakeMessage(LLVMGetDefaultTargetTriple()),
                  .cpu = TakeMessage(LLVMGetHostCPUName()),
                  .features = TakeMessage(LLVMGetHostCPUFeatures()),
                  .cache_bytes = cache_bytes > 0 ? cache_bytes : kUsualCacheBytes,
                  .threads = threads};
  // Taking a feature away takes those that build on it too.
  const char* const variable = std::getenv("KERF_MAX_ISA");
  if (const std::string_view most = variable != nullptr ? variable : ""; !most.empty()) {
    if (most != "avx512" && most != "avx2" && most != "sse4") {
      throw Error(fmt::format(
          "KERF_MAX_ISA is \"{}\". Set it to avx512, avx2 or sse4, or unset it.", most));
    }
    host.features += ",-avx512vnni,-avxvnni,-avx512bf16,-amx-int8";
    if (most != "avx512") host.features += ",-avx512f";
    if (most == "sse4") host.features += ",-avx";
  }
  const auto has = [features = host.features + ','](const std::string& feature) {
    return features.find('+' + feature + ',') != std::string::npos &&
           features.find('-' + feature + ',') == std::string::npos;
  };
  host.vector_bytes = has("avx512f") ? 64 : (has("avx") ? 32 : 16);
  host.vector_registers = has("avx512f") || has("neon") ? 32 : 16;
  host.has_masks = has("avx512f");
  const bool is_wide = host.vector_bytes == 64;
  if (has("dotprod")) host.narrow.byte_dot = DType::kInt8;
  if (has(is_wide ? "avx512vnni" : "avxvnni")) host.narrow.byte_dot = DType::kUInt8;
  host.narrow.pair_dot = has(is_wide ? "avx512bw" : host.vector_bytes == 32 ? "avx2" : "sse2");
  host.narrow.bfloat16_dot = is_wide && has("avx512bf16");
  host.narrow.widens_float16 = has("neon") || (has("avx") && has("f16c"));
  host.narrow.has_matrix_tiles = has("amx-int8");
  if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0)
    host.first_cache_bytes = bytes;
  ApplyFamily(host);
  return host;
}

std::vector<Cpu> FindCpus(std::string architecture, std::vector<std::string> names, int threads,
                          Dots wanted) {
  const Machine host = HostMachine(threads);
  if (architecture.empty()) architecture = host.triple.substr(0, host.triple.find('-'));
  std::ranges::replace(architecture, '-', '_');
  std::vector<Cpu> cpus = CpusOf(architecture, threads);
  std::string known;
  for (const Cpu& cpu : cpus) known += cpu.name + ", ";
  for (std::string& name : names) {
    const auto cpu = std::ranges::find_if(cpus, [&](const Cpu& cpu) {
      return name == cpu.name || (name == "native" && host.triple.starts_with(architecture) &&
                                  Suits(cpu.machine, wanted) && Runs(host, cpu.machine));
    });
    if (cpu == cpus.end()) {
      throw Error(
          fmt::format("The target {} has no CPU \"{}\". Choose from {}or on such a machine native.",
                      architecture, name, known));
    }
    name = cpu->name;
  }
  std::erase_if(cpus, [&](const Cpu& cpu) {
    // Each has its own copy of the weights, and AVX2 is as good for bytes as AVX-512 without VNNI.
    if (names.empty())
      return !Suits(cpu.machine, wanted) || (wanted.bytes && cpu.name == "x86-64-v4");
    return std::ranges::count(names, cpu.name) == 0;
  });
  return cpus;
}

std::string LlvmVersion() { return LLVM_VERSION_STRING; }

Machine EmulatedHere(Machine machine) {
  machine.triple = TakeMessage(LLVMGetDefaultTargetTriple());
  machine.cpu = machine.features = "";
  machine.narrow.are_emulated = true;
  return machine;
}

}  // namespace kerf::codegen
