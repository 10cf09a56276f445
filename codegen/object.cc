#include "codegen/object.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Error.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Object.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "codegen/cancellation_gate.h"
#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

// The loops arrive vectorised, so little is left to do, and compile time is a feature.
constexpr const char* kPasses =
    "function(mem2reg,instsimplify,simplifycfg,early-cse,loop-mssa(licm)),globaldce";

template <typename T, typename Dispose>
std::unique_ptr<T, Dispose> Own(T* handle, Dispose dispose) {
  return {handle, dispose};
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
  if (const std::string message = TakeMessage(text); failed) Fail(message);
}

void InitializeLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    // codegen/unused_llvm.cc leaves only those that Kerf has a platform for.
    LLVMInitializeAllTargetInfos();
    LLVMInitializeAllTargets();
    LLVMInitializeAllTargetMCs();
    LLVMInitializeAllAsmPrinters();
    LLVMInitializeAllAsmParsers();
  });
}

}  // namespace

std::string TakeMessage(char* message) {
  return message != nullptr ? Own(message, LLVMDisposeMessage).get() : "";
}

std::string CompileModule(LLVMModuleRef module, const Machine& machine, Output output) {
  InitializeLlvm();
  LLVMTargetRef target = nullptr;
  CheckMessage(
      [&](char** text) { return LLVMGetTargetFromTriple(machine.triple.c_str(), &target, text); });
  // Firmware and WebAssembly modules have their addresses from the start.
  const bool is_static = machine.triple.starts_with("thumb") || machine.triple.starts_with("wasm");
  const auto generator =
      Own(LLVMCreateTargetMachine(target, machine.triple.c_str(), machine.cpu.c_str(),
                                  machine.features.c_str(), LLVMCodeGenLevelDefault,
                                  is_static ? LLVMRelocStatic : LLVMRelocPIC, LLVMCodeModelSmall),
          LLVMDisposeTargetMachine);
  LLVMSetTarget(module, machine.triple.c_str());
  LLVMSetModuleDataLayout(
      module, Own(LLVMCreateTargetDataLayout(generator.get()), LLVMDisposeTargetData).get());

  CheckMessage([&](char** text) { return LLVMVerifyModule(module, LLVMReturnStatusAction, text); });
  const auto options = Own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  RunCancellably(module,
                 [&] { Check(LLVMRunPasses(module, kPasses, generator.get(), options.get())); });
  if (output == Output::kLlvm) return TakeMessage(LLVMPrintModuleToString(module));

  std::string code;
  RunCancellably(module, [&] {
    LLVMMemoryBufferRef buffer = nullptr;
    CheckMessage([&](char** text) {
      return LLVMTargetMachineEmitToMemoryBuffer(
          generator.get(), module, output == Output::kObject ? LLVMObjectFile : LLVMAssemblyFile,
          text, &buffer);
    });
    const auto owned = Own(buffer, LLVMDisposeMemoryBuffer);
    code.assign(LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
  });
  return code;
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

// All the functions are in one section, so an entry's address gives the others'.
void LoadedObject::TellPerf(std::string_view object, const std::string& any_entry) const {
  const auto buffer =
      Own(LLVMCreateMemoryBufferWithMemoryRange(object.data(), object.size(), "kerf", 0),
          LLVMDisposeMemoryBuffer);
  char* message = nullptr;
  const auto binary = Own(LLVMCreateBinary(buffer.get(), nullptr, &message), LLVMDisposeBinary);
  if (!binary) Fail(TakeMessage(message));
  std::map<std::string, std::pair<uint64_t, uint64_t>> places;
  const auto symbol =
      Own(LLVMObjectFileCopySymbolIterator(binary.get()), LLVMDisposeSymbolIterator);
  for (; !LLVMObjectFileIsSymbolIteratorAtEnd(binary.get(), symbol.get());
       LLVMMoveToNextSymbol(symbol.get())) {
    places[LLVMGetSymbolName(symbol.get())] = {LLVMGetSymbolAddress(symbol.get()),
                                               LLVMGetSymbolSize(symbol.get())};
  }
  const uint64_t base = reinterpret_cast<uint64_t>(Find(any_entry)) - places.at(any_entry).first;
  std::string lines;
  for (const auto& [name, place] : places) {
    if (place.second > 0 && !name.starts_with(kZerosName))
      lines += fmt::format("{:x} {:x} {}\n", base + place.first, place.second, name);
  }
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const int file =
      open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
  const bool is_written = file >= 0 && write(file, lines.data(), lines.size()) == std::ssize(lines);
  if (file >= 0) close(file);
  if (!is_written)
    throw Error(fmt::format("Cannot write \"{}\". Remove it, or unset KERF_PERF_MAP.", path));
}

}  // namespace kerf::codegen
