#include "codegen/linker.h"

#include <lld/Common/Driver.h>
#include <llvm-c/Core.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Support/CrashRecoveryContext.h>
#include <llvm/Support/Signals.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <mutex>
#include <vector>

#include "base/held_signals.h"
#include "codegen/object.h"
#include "kerf/base/error.h"

LLD_HAS_DRIVER(elf)

// lld sets up every target that LLVM was built with, for link-time optimisation. Empty stand-ins
// keep those that Kerf has no use for out of the binary.
// NOLINTBEGIN(readability-identifier-naming)
#define KERF_WITHOUT_TARGET(name)                       \
  extern "C" void LLVMInitialize##name##TargetInfo() {} \
  extern "C" void LLVMInitialize##name##Target() {}     \
  extern "C" void LLVMInitialize##name##TargetMC() {}   \
  extern "C" void LLVMInitialize##name##AsmPrinter() {} \
  extern "C" void LLVMInitialize##name##AsmParser() {}
KERF_WITHOUT_TARGET(AMDGPU)
KERF_WITHOUT_TARGET(ARM)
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
KERF_WITHOUT_TARGET(WebAssembly)
KERF_WITHOUT_TARGET(XCore)
// NOLINTEND(readability-identifier-naming)

namespace kerf::codegen {
namespace {

// lld works on files.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::error_code unusable;
    const std::filesystem::path parent = std::filesystem::temp_directory_path(unusable);
    path_ = (parent / "kerf-link-XXXXXX").string();
    if (unusable || mkdtemp(path_.data()) == nullptr) Fail();
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string PathOf(const std::string& name) const { return path_ + '/' + name; }

  std::string Write(const std::string& name, std::string_view contents) const {
    if (!(std::ofstream(PathOf(name), std::ios::binary) << contents << std::flush)) Fail();
    return PathOf(name);
  }

 private:
  [[noreturn]] void Fail() const {
    throw Error("Cannot write to \"" + path_ +
                "\" for linking. Set TMPDIR to a folder that has room.");
  }

  HeldSignals held_;
  std::string path_;
};

void Link(const std::vector<std::string>& given) {
  std::vector<const char*> arguments = {"ld.lld", "-shared", "--threads=1", "--strip-all",
                                        "--no-mmap-output-file"};
  for (const std::string& argument : given) arguments.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream log(messages);
  static std::mutex mutex;  // It keeps its state in globals.
  const std::scoped_lock lock(mutex);
  const int status = lld::lldMain(arguments, log, log, {{lld::Gnu, &lld::elf::link}}).retCode;
  // It leaves two sets of signal handlers in place of the host's.
  llvm::sys::unregisterHandlers();
  llvm::CrashRecoveryContext::Disable();
  if (status != 0) throw Error("Cannot link the library. " + messages);
}

std::string EmptyObject(const std::string& triple) {
  const std::unique_ptr<LLVMOpaqueContext, decltype(&LLVMContextDispose)> context(
      LLVMContextCreate(), LLVMContextDispose);
  return CompileModule(LLVMModuleCreateWithNameInContext("empty", context.get()),
                       {.triple = triple});
}

}  // namespace

Binary MakeArchive(std::string_view object, int64_t weights_bytes, const std::string& member_name) {
  const llvm::NewArchiveMember member(llvm::MemoryBufferRef(object, member_name));
  auto archive = llvm::writeArchiveToBuffer(member, llvm::SymtabWritingMode::NormalSymtab,
                                            llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                            /*Thin=*/false);
  if (!archive) throw Error("Cannot make the archive. " + llvm::toString(archive.takeError()));

  // The member is last, and padded to an even size. Its header ends in its size and two marks.
  constexpr size_t kSizeDigits = 10, kMarks = 2;
  std::string head = (*archive)->getBuffer().drop_back(object.size() + object.size() % 2).str();
  const auto [before, after] = OpenWeightsSection(std::string(object));
  const size_t size = before.size() + weights_bytes + after.size();
  const std::string digits = std::to_string(size);
  if (digits.size() > kSizeDigits)
    throw Error("An archive cannot hold so many weights. Use --external-weights.");
  head.replace(head.size() - kMarks - kSizeDigits, digits.size(), digits);
  return {head + before, after + std::string(size % 2, '\n')};
}

Binary MakeSharedLibrary(std::string_view object, const std::string& triple,
                         const std::string& soname) {
  const ScratchFolder folder;
  const std::string output = folder.PathOf("output");
  std::vector<std::string> arguments = {folder.Write("model.o", object),
                                        "--soname=" + soname,
                                        "-Bsymbolic",
                                        "-znow",
                                        "--eh-frame-hdr",
                                        "-o",
                                        output};
  // An empty library of the right name is all that it takes to depend on one.
  const std::string empty = folder.Write("empty.o", EmptyObject(triple));
  for (const std::string name : {"libm.so.6", "libpthread.so.0", "libc.so.6"}) {
    Link({empty, "--soname=" + name, "-o", arguments.emplace_back(folder.PathOf(name))});
  }
  Link(arguments);
  const auto linked = llvm::MemoryBuffer::getFile(output);
  if (!linked) throw Error("Cannot read the linked library back. " + linked.getError().message());
  return OpenWeightsSection((*linked)->getBuffer().str());
}

}  // namespace kerf::codegen
