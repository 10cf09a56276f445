#include "codegen/object.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Error.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <mutex>

#include "kerf/ir/error.h"

namespace kerf::codegen {
namespace {

// The loops arrive vectorised, so little is left to do, and compile time is a feature.
constexpr const char* kPasses = "function(mem2reg,early-cse,instsimplify,simplifycfg)";

template <typename T, typename Dispose>
std::unique_ptr<T, Dispose> Own(T* handle, Dispose dispose) {
  return {handle, dispose};
}

std::string Take(char* message) {
  return message != nullptr ? Own(message, LLVMDisposeMessage).get() : "";
}

[[noreturn]] void Fail(const std::string& message) {
  throw Error("LLVM refused the generated code, which is a fault in Kerf: " + message);
}

void Check(LLVMErrorRef error) {
  if (error != nullptr) Fail(Own(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
}

// For the calls that return true on failure, and may leave a message either way.
template <typename Call>
void CheckMessage(Call call) {
  char* text = nullptr;
  const bool failed = call(&text);
  if (const std::string message = Take(text); failed) Fail(message);
}

void InitializeLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
  });
}

}  // namespace

Machine HostMachine(int threads) {
  Machine host = {.triple = Take(LLVMGetDefaultTargetTriple()),
                  .cpu = Take(LLVMGetHostCPUName()),
                  .features = Take(LLVMGetHostCPUFeatures()),
                  .threads = threads};
  const auto has = [&](const std::string& feature) {
    return (host.features + ',').find('+' + feature + ',') != std::string::npos;
  };
  host.vector_bytes = has("avx512f") ? 64 : (has("avx") ? 32 : 16);
  host.vector_registers = has("avx512f") || has("neon") ? 32 : 16;
  return host;
}

std::string CompileModule(LLVMModuleRef module, const Machine& machine) {
  InitializeLlvm();
  LLVMTargetRef target = nullptr;
  CheckMessage(
      [&](char** text) { return LLVMGetTargetFromTriple(machine.triple.c_str(), &target, text); });
  const auto generator =
      Own(LLVMCreateTargetMachine(target, machine.triple.c_str(), machine.cpu.c_str(),
                                  machine.features.c_str(), LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                  LLVMCodeModelSmall),
          LLVMDisposeTargetMachine);
  LLVMSetTarget(module, machine.triple.c_str());
  LLVMSetModuleDataLayout(
      module, Own(LLVMCreateTargetDataLayout(generator.get()), LLVMDisposeTargetData).get());

  CheckMessage([&](char** text) { return LLVMVerifyModule(module, LLVMReturnStatusAction, text); });
  const auto options = Own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  Check(LLVMRunPasses(module, kPasses, generator.get(), options.get()));

  LLVMMemoryBufferRef buffer = nullptr;
  CheckMessage([&](char** text) {
    return LLVMTargetMachineEmitToMemoryBuffer(generator.get(), module, LLVMObjectFile, text,
                                               &buffer);
  });
  const auto owned = Own(buffer, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

LoadedObject::LoadedObject(std::string_view object) {
  InitializeLlvm();
  LLVMOrcLLJITRef jit = nullptr;
  Check(LLVMOrcCreateLLJIT(&jit, nullptr));
  jit_.reset(jit, [](LLVMOrcLLJITRef done) { LLVMConsumeError(LLVMOrcDisposeLLJIT(done)); });
  Check(LLVMOrcLLJITAddObjectFile(
      jit, LLVMOrcLLJITGetMainJITDylib(jit),
      LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), "kerf")));
}

Entry LoadedObject::Find(const std::string& symbol) const {
  LLVMOrcExecutorAddress address = 0;
  Check(LLVMOrcLLJITLookup(jit_.get(), &address, symbol.c_str()));
  return reinterpret_cast<Entry>(address);
}

}  // namespace kerf::codegen
