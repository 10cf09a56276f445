#include "codegen/linker.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lld/Common/Driver.h>
#include <llvm-c/Core.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Object/COFFImportFile.h>
#include <llvm/Object/ObjectFile.h>
#include <llvm/Support/CrashRecoveryContext.h>
#include <llvm/Support/Signals.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "base/held_signals.h"
#include "base/wording.h"
#include "codegen/object.h"
#include "ir/type.h"
#include "kerf/base/error.h"

LLD_HAS_DRIVER(coff)
LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(macho)
LLD_HAS_DRIVER(wasm)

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

  std::string Read(const std::string& name) const {
    const auto contents = llvm::MemoryBuffer::getFile(PathOf(name));
    if (!contents)
      throw Error("Cannot read the linked library back. " + contents.getError().message());
    return (*contents)->getBuffer().str();
  }

 private:
  [[noreturn]] void Fail() const {
    throw Error("Cannot write to \"" + path_ +
                "\" for linking. Set TMPDIR to a folder that has room.");
  }

  HeldSignals held_;
  std::string path_;
};

using Words = std::vector<std::string>;

// The first word chooses the linker.
void RunLld(const Words& command, const Words& more = {}) {
  std::vector<const char*> arguments;
  for (const Words* words : {&command, &more}) {
    for (const std::string& word : *words) arguments.push_back(word.c_str());
  }
  std::string messages;
  llvm::raw_string_ostream log(messages);
  static std::mutex mutex;  // It keeps its state in globals.
  const std::scoped_lock lock(mutex);
  const int status = lld::lldMain(arguments, log, log,
                                  {{lld::Gnu, &lld::elf::link},
                                   {lld::WinLink, &lld::coff::link},
                                   {lld::Darwin, &lld::macho::link},
                                   {lld::Wasm, &lld::wasm::link}})
                         .retCode;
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

std::unique_ptr<llvm::object::ObjectFile> Open(std::string_view file) {
  return llvm::cantFail(
      llvm::object::ObjectFile::createObjectFile(llvm::MemoryBufferRef(file, "kerf")));
}

int64_t LoadedBytes(std::string_view file) {
  int64_t bytes = 0;
  const auto opened = Open(file);
  for (const llvm::object::SectionRef section : opened->sections()) {
    if (section.isBerkeleyText() || section.isBerkeleyData())
      bytes += static_cast<int64_t>(section.getSize());
  }
  return bytes;
}

struct Symbols {
  explicit Symbols(std::string_view object) {
    const auto opened = Open(object);
    for (const llvm::object::SymbolRef symbol : opened->symbols()) {
      const uint32_t flags = llvm::cantFail(symbol.getFlags());
      const std::string name = llvm::cantFail(symbol.getName()).str();
      if ((flags & symbol.SF_Undefined) != 0) {
        needed.push_back(name);
      } else if ((flags & symbol.SF_Global) != 0 &&
                 llvm::cantFail(symbol.getType()) == symbol.ST_Function) {
        functions.push_back(name);
      }
    }
  }

  Words functions, needed;
};

Binary MakeArchive(std::string_view object, int64_t weights_bytes, const Platform& platform) {
  const llvm::NewArchiveMember member(llvm::MemoryBufferRef(
      object, platform.system == Platform::kWindows ? "model.obj" : "model.o"));
  auto archive = llvm::writeArchiveToBuffer(member, llvm::SymtabWritingMode::NormalSymtab,
                                            member.detectKindFromObject(), /*Deterministic=*/true,
                                            /*Thin=*/false);
  if (!archive) throw Error("Cannot make the archive. " + llvm::toString(archive.takeError()));

  if (weights_bytes == 0) return {(*archive)->getBuffer().str(), ""};

  // The member is last, and padded to an even size. Its header ends in its size and two marks.
  constexpr size_t kSizeDigits = 10, kMarks = 2;
  std::string head = (*archive)->getBuffer().drop_back(object.size() + object.size() % 2).str();
  const auto [before, after] = OpenWeightsSection(std::string(object));
  const size_t size = before.size() + weights_bytes + after.size();
  const std::string digits = std::to_string(size);
  if (digits.size() > kSizeDigits)
    throw Error(Worded("An archive cannot hold so many weights. Use --external-weights."));
  head.replace(head.size() - kMarks - kSizeDigits, digits.size(), digits);
  return {head + before, after + std::string(size % 2, '\n')};
}

// Each of these links "model.o" in the folder to "output". A stub of a system's library is all that
// it takes to depend on the real one.

void LinkForLinux(const ScratchFolder& folder, const Platform& platform, const std::string& name) {
  const Words command = {"ld.lld", "-shared", "--threads=1", "--strip-all",
                         "--no-mmap-output-file"};
  Words arguments = {
      folder.PathOf("model.o"), "--soname=" + name, "-Bsymbolic", "-znow", "--eh-frame-hdr", "-o",
      folder.PathOf("output")};
  const std::string empty = folder.Write("empty.o", EmptyObject(std::string(platform.triple)));
  for (const std::string stub : {"libm.so.6", "libpthread.so.0", "libc.so.6"})
    RunLld(command, {empty, "--soname=" + stub, "-o", arguments.emplace_back(folder.PathOf(stub))});
  RunLld(command, arguments);
}

// The runtime imports kernel32's functions by name. What generated code calls is the C library's.
void LinkForWindows(const ScratchFolder& folder, const Symbols& symbols, const std::string& name) {
  constexpr std::string_view kImported = "__imp_";
  std::map<std::string, std::vector<llvm::object::COFFShortExport>> imports;
  for (const std::string& symbol : symbols.needed) {
    const bool is_kernel = symbol.starts_with(kImported);
    imports[is_kernel ? "kernel32.dll" : "ucrtbase.dll"].emplace_back().Name =
        symbol.substr(is_kernel ? kImported.size() : 0);
  }
  // A DLL holds its own name.
  Words arguments = {folder.PathOf("model.o"), "-out:" + folder.PathOf(name),
                     "-implib:" + folder.PathOf("imports")};
  for (const auto& [library, functions] : imports) {
    if (llvm::Error error = llvm::object::writeImportLibrary(
            library, arguments.emplace_back(folder.PathOf(library + ".lib")), functions,
            llvm::COFF::IMAGE_FILE_MACHINE_AMD64, /*MinGW=*/false))
      throw Error("Cannot link the library. " + llvm::toString(std::move(error)));
  }
  for (const std::string& function : symbols.functions) arguments.push_back("-export:" + function);
  RunLld({"lld-link", "-dll", "-noentry", "-nodefaultlib", "-lldignoreenv", "-threads:1",
          "-timestamp:0"},
         arguments);
  std::filesystem::rename(folder.PathOf(name), folder.PathOf("output"));
}

void LinkForMacos(const ScratchFolder& folder, const Symbols& symbols, const std::string& name) {
  const std::string system = fmt::format(
      "--- !tapi-tbd\ntbd-version: 4\ntargets: [arm64-macos]\n"
      "install-name: /usr/lib/libSystem.B.dylib\n"
      "exports:\n  - targets: [arm64-macos]\n    symbols: [{}]\n...\n",
      fmt::join(ir::Join<std::string>({"dyld_stub_binder"}, symbols.needed), ", "));
  RunLld({"ld64.lld", "-dylib", "--threads=1", "-arch", "arm64", "-platform_version", "macos",
          "11.0", "11.0", "-x"},
         {folder.PathOf("model.o"), folder.Write("libSystem.tbd", system), "-install_name",
          "@rpath/" + name, "-o", folder.PathOf("output")});
}

// With the stack first, one that overflows traps, and does not run into the weights.
void LinkForWeb(const ScratchFolder& folder, const Symbols& symbols) {
  Words arguments = {folder.PathOf("model.o"), "-o", folder.PathOf("output"),
                     "--export=__heap_base"};
  for (const std::string& function : symbols.functions) arguments.push_back("--export=" + function);
  RunLld({"wasm-ld", "--no-entry", "--threads=1", "--strip-all", "--compress-relocations",
          "--stack-first", "-zstack-size=1048576"},
         arguments);
}

}  // namespace

Linked Link(std::string object, int64_t weights_section_bytes, const Platform& platform,
            LibraryKind kind, const std::string& file_name) {
  const auto opened = [&](std::string file) {
    return weights_section_bytes > 0 ? OpenWeightsSection(std::move(file))
                                     : Binary{std::move(file), ""};
  };
  Linked linked = {.loaded_bytes = LoadedBytes(object)};
  if (kind != LibraryKind::kShared) {
    linked.file = kind == LibraryKind::kObject
                      ? opened(std::move(object))
                      : MakeArchive(object, weights_section_bytes, platform);
    return linked;
  }
  const ScratchFolder folder;
  folder.Write("model.o", object);
  const Symbols symbols(std::exchange(object, {}));
  if (platform.system == Platform::kLinux) LinkForLinux(folder, platform, file_name);
  if (platform.system == Platform::kMacos) LinkForMacos(folder, symbols, file_name);
  if (platform.system == Platform::kWeb) LinkForWeb(folder, symbols);
  if (platform.system == Platform::kWindows) {
    LinkForWindows(folder, symbols, file_name);
    linked.import_library = folder.Read("imports");
  }
  linked.file = opened(folder.Read("output"));
  // It is all downloaded.
  if (platform.system == Platform::kWeb) linked.loaded_bytes = std::ssize(linked.file.before);
  return linked;
}

}  // namespace kerf::codegen
