#include "codegen/machine.h"

#include <fmt/format.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm/Config/llvm-config.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "codegen/object.h"
#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

constexpr int64_t kUsualCacheBytes = 1 << 20;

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
  if (const std::string_view most = variable != nullptr ? variable : ""; most == "avx2") {
    host.features += ",-avx512f";
  } else if (most == "sse4") {
    host.features += ",-avx512f,-avx";
  } else if (!most.empty()) {
    throw Error(fmt::format("KERF_MAX_ISA is \"{}\". Set it to avx2 or sse4, or unset it.", most));
  }
  const auto has = [features = host.features + ','](const std::string& feature) {
    return features.find('+' + feature + ',') != std::string::npos &&
           features.find('-' + feature + ',') == std::string::npos;
  };
  host.vector_bytes = has("avx512f") ? 64 : (has("avx") ? 32 : 16);
  host.vector_registers = has("avx512f") || has("neon") ? 32 : 16;
  host.has_masks = has("avx512f");
  return host;
}

std::vector<Cpu> FindCpus(std::string architecture, std::vector<std::string> names, int threads) {
  const Machine host = HostMachine(threads);
  if (architecture.empty()) architecture = host.triple.substr(0, host.triple.find('-'));
  std::ranges::replace(architecture, '-', '_');
  const std::string triple = architecture + "-unknown-linux-gnu";
  std::vector<Cpu> cpus;
  if (architecture == "x86_64") {
    cpus = {{"x86-64-v4", 4, {triple, "x86-64-v4", "", 64, 32, true, 1 << 20, threads}},
            {"x86-64-v3", 3, {triple, "x86-64-v3", "", 32, 16, false, 512 << 10, threads}},
            {"x86-64-v2", 2, {triple, "x86-64-v2", "", 16, 16, false, 256 << 10, threads}}};
  } else if (architecture == "aarch64") {
    cpus = {{"neon",
             0,
             {triple, "generic", "+neon,-outline-atomics", 16, 32, false, 512 << 10, threads}}};
  } else {
    throw Error(fmt::format("There is no target \"{}\". Choose x86_64 or aarch64.", architecture));
  }
  std::string known;
  for (const Cpu& cpu : cpus) known += cpu.name + ", ";
  for (std::string& name : names) {
    const auto cpu = std::ranges::find_if(cpus, [&](const Cpu& cpu) {
      return name == cpu.name || (name == "native" && host.triple.starts_with(architecture) &&
                                  cpu.machine.vector_bytes <= host.vector_bytes);
    });
    if (cpu == cpus.end()) {
      throw Error(
          fmt::format("The target {} has no CPU \"{}\". Choose from {}or on such a machine native.",
                      architecture, name, known));
    }
    name = cpu->name;
  }
  std::erase_if(cpus, [&](const Cpu& cpu) {
    return !names.empty() && std::ranges::count(names, cpu.name) == 0;
  });
  return cpus;
}

std::string LlvmVersion() { return LLVM_VERSION_STRING; }

Machine EmulatedHere(Machine machine) {
  machine.triple = TakeMessage(LLVMGetDefaultTargetTriple());
  machine.cpu = machine.features = "";
  return machine;
}

}  // namespace kerf::codegen
