#include "codegen/source_line.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/format.h>
#include <link.h>
#include <llvm/DebugInfo/Symbolize/Symbolize.h>

#include <array>
#include <mutex>
#include <span>
#include <string_view>

namespace kerf::codegen {
namespace {

// Null for generated code.
const link_map* ModuleOf(const void* address) {
  Dl_info info;
  void* module = nullptr;
  return dladdr1(address, &info, &module, RTLD_DL_LINKMAP) != 0 ? static_cast<link_map*>(module)
                                                                : nullptr;
}

// Their templates and inline functions are compiled as part of the user's program.
bool IsLibraryHeader(std::string_view path) {
  for (const std::string_view folder :
       {"kerf/base/", "kerf/tensor/", "kerf/graph/", "/include/c++/"}) {
    if (path.find(folder) != std::string_view::npos) return true;
  }
  return false;
}

}  // namespace

std::string CallersLine() {
  static std::mutex mutex;
  static auto* const symbolizer = new llvm::symbolize::LLVMSymbolizer;
  static const link_map* const own = ModuleOf(&mutex);
  // Linked into the program with lines of its own, Kerf cannot be told from the user's code.
  constexpr std::string_view kThisFile = "codegen/source_line.cc";
  const std::lock_guard lock(mutex);
  std::array<void*, 64> stack;
  for (const void* address : std::span(stack.data(), backtrace(stack.data(), stack.size()))) {
    const link_map* module = ModuleOf(address);
    if (module == nullptr) continue;
    const bool is_program = *module->l_name == '\0';
    if (module == own && !is_program) continue;
    // A return address is just past its call.
    auto frames = symbolizer->symbolizeInlinedCode(
        llvm::StringRef(is_program ? "/proc/self/exe" : module->l_name),
        {reinterpret_cast<uintptr_t>(address) - module->l_addr - 1});
    if (!frames) {
      llvm::consumeError(frames.takeError());
      continue;
    }
    for (uint32_t i = 0; i < frames->getNumberOfFrames(); ++i) {
      const llvm::DILineInfo& frame = frames->getFrame(i);
      if (frame.FileName.ends_with(kThisFile)) return "";
      if (frame.Line == 0 || IsLibraryHeader(frame.FileName)) continue;
      return fmt::format("{}:{}", frame.FileName.substr(frame.FileName.rfind('/') + 1), frame.Line);
    }
    // If the user's frames have no lines, those of what called them would mislead.
    if (module != own && (frames->getNumberOfFrames() == 0 || frames->getFrame(0).Line == 0)) break;
  }
  return "";
}

}  // namespace kerf::codegen
