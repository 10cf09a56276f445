// From an LLVM module to an object file, and from an object file to code in this process.
//
// This goes through LLVM's C interface, whose headers compile in a fraction of the time.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "codegen/abi.h"
#include "codegen/machine.h"

struct LLVMOpaqueModule;
struct LLVMOrcOpaqueLLJIT;

namespace kerf::codegen {

// Copies and frees a string that LLVM made, if it made one.
std::string TakeMessage(char* message);

// All of these throw Error with LLVM's message if it refuses.

// Begins the names of the only data that generated code has symbols for.
inline constexpr std::string_view kZerosName = "zeros.";

enum class Output : uint8_t { kObject, kAssembly, kLlvm };

std::string CompileModule(LLVMOpaqueModule* module, const Machine& machine,
                          Output output = Output::kObject);

// An object file, linked into this process by ORC for as long as this lives.
class LoadedObject {
 public:
  explicit LoadedObject(std::string_view object);

  Entry Find(const std::string& symbol) const;

  // Adds its functions to /tmp/perf-PID.map, where `perf` looks for the names of generated code.
  void TellPerf(std::string_view object, const std::string& any_entry) const;

 private:
  std::shared_ptr<LLVMOrcOpaqueLLJIT> jit_;
};

}  // namespace kerf::codegen
