// Stand-ins for the parts of LLVM that lld refers to and Kerf has no use for. They keep those out
// of the binary.
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/WindowsManifest/WindowsManifestMerger.h>

// It sets up every target that LLVM was built with, for link-time optimisation.
// NOLINTBEGIN(readability-identifier-naming,readability-convert-member-functions-to-static)
#define KERF_WITHOUT_TARGET(name)                       \
  extern "C" void LLVMInitialize##name##TargetInfo() {} \
  extern "C" void LLVMInitialize##name##Target() {}     \
  extern "C" void LLVMInitialize##name##TargetMC() {}   \
  extern "C" void LLVMInitialize##name##AsmPrinter() {} \
  extern "C" void LLVMInitialize##name##AsmParser() {}
KERF_WITHOUT_TARGET(AMDGPU)
KERF_WITHOUT_TARGET(AVR)
KERF_WITHOUT_TARGET(BPF)
KERF_WITHOUT_TARGET(Hexagon)
KERF_WITHOUT_TARGET(Lanai)
KERF_WITHOUT_TARGET(LoongArch)
KERF_WITHOUT_TARGET(MSP430)
KERF_WITHOUT_TARGET(Mips)
KERF_WITHOUT_TARGET(NVPTX)
KERF_WITHOUT_TARGET(PowerPC)
KERF_WITHOUT_TARGET(RISCV)
KERF_WITHOUT_TARGET(SPIRV)
KERF_WITHOUT_TARGET(Sparc)
KERF_WITHOUT_TARGET(SystemZ)
KERF_WITHOUT_TARGET(VE)
KERF_WITHOUT_TARGET(XCore)

// Merging manifests would need libxml2.
namespace llvm::windows_manifest {

bool isAvailable() { return false; }

class WindowsManifestMerger::WindowsManifestMergerImpl {};
WindowsManifestMerger::WindowsManifestMerger() = default;
WindowsManifestMerger::~WindowsManifestMerger() = default;
Error WindowsManifestMerger::merge(MemoryBufferRef /*manifest*/) { return Error::success(); }
std::unique_ptr<MemoryBuffer> WindowsManifestMerger::getMergedManifest() { return nullptr; }

}  // namespace llvm::windows_manifest
// NOLINTEND(readability-identifier-naming,readability-convert-member-functions-to-static)
