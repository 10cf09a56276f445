#include "codegen/machine.h"

#include <fmt/format.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm/Config/llvm-config.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "codegen/families.h"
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

std::string LlvmVersion() { return LLVM_VERSION_STRING; }

Machine EmulatedHere(Machine machine) {
  machine.triple = TakeMessage(LLVMGetDefaultTargetTriple());
  machine.cpu = machine.features = "";
  machine.narrow.are_emulated = true;
  return machine;
}

}  // namespace kerf::codegen
