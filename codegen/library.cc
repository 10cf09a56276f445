#include "codegen/library.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm/IR/Constants.h>

#include <memory>
#include <utility>

#include "codegen/constant_data.h"
#include "codegen/entries.h"
#include "codegen/object.h"
#include "codegen/sizes.h"
#include "codegen/weights_section.h"
#include "ir/buffer.h"
#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

llvm::GlobalVariable* Define(llvm::Module& module, llvm::Constant* contents, int64_t alignment) {
  auto* const global = new llvm::GlobalVariable(module, contents->getType(), /*isConstant=*/true,
                                                llvm::GlobalValue::PrivateLinkage, contents);
  global->setAlignment(llvm::Align(alignment));
  return global;
}

llvm::GlobalVariable* DefineBytes(llvm::Module& module, std::string_view bytes) {
  return Define(module, llvm::ConstantDataArray::getString(module.getContext(), bytes), 1);
}

// In assembly, where the optimizer cannot take them for the zeros that they are so far.
void DefineWeights(llvm::Module& module, int64_t bytes) {
  module.appendModuleInlineAsm(DefineWeightsSection(kWeightsSymbol, bytes));
  auto* const type = llvm::ArrayType::get(llvm::Type::getInt8Ty(module.getContext()), bytes);
  auto* const global =
      new llvm::GlobalVariable(module, type, /*isConstant=*/true,
                               llvm::GlobalValue::ExternalLinkage, nullptr, kWeightsSymbol);
  global->setDSOLocal(true);
}

llvm::Constant* DefineData(llvm::Module& module, const void* pointer) {
  llvm::LLVMContext& context = module.getContext();
  if (pointer == nullptr)
    return llvm::ConstantPointerNull::get(llvm::PointerType::getUnqual(context));
  const auto& [symbol, bytes, is_pointer] = *static_cast<const ConstantData::Block*>(pointer);
  if (!symbol.empty()) return module.getNamedValue(symbol);
  if (is_pointer.empty()) return DefineBytes(module, bytes);
  std::vector<llvm::Constant*> elements;
  for (size_t offset = 0; offset < bytes.size();) {
    std::vector<llvm::Constant*> members;
    for (const bool points : is_pointer) {
      int64_t word = 0;
      offset += bytes.copy(reinterpret_cast<char*>(&word), sizeof word, offset);
      members.push_back(points
                            ? DefineData(module, reinterpret_cast<const void*>(word))
                            : llvm::ConstantInt::getSigned(llvm::Type::getInt64Ty(context), word));
    }
    elements.push_back(llvm::ConstantStruct::getAnon(members));
  }
  return Define(module,
                llvm::ConstantArray::get(
                    llvm::ArrayType::get(elements[0]->getType(), elements.size()), elements),
                sizeof(int64_t));
}

void DefineFormulas(llvm::Module& module, const LibraryParts::Formulas& formulas) {
  Builder b(module.getContext());
  auto* const function = llvm::Function::Create(
      llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getPtrTy()}, false),
      llvm::Function::InternalLinkage, formulas.name, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", function));
  SizeValues sizes(b, formulas.symbols, function->getArg(0));
  for (size_t i = 0; const ir::Dim& value : formulas.values)
    b.CreateStore(sizes.AsInt64(value),
                  b.CreateConstGEP1_64(b.getInt64Ty(), function->getArg(1), i++));
  b.CreateRetVoid();
}

std::unique_ptr<llvm::Module> ReadBitcode(std::string_view bitcode, llvm::LLVMContext& context) {
  LLVMMemoryBufferRef buffer =
      LLVMCreateMemoryBufferWithMemoryRangeCopy(bitcode.data(), bitcode.size(), "kerf");
  LLVMModuleRef module = nullptr;
  const bool failed = LLVMParseBitcodeInContext2(llvm::wrap(&context), buffer, &module) != 0;
  LLVMDisposeMemoryBuffer(buffer);
  if (failed)
    throw Error("The runtime of exported libraries is unreadable, which is a fault in Kerf.");
  return std::unique_ptr<llvm::Module>(llvm::unwrap(module));
}

// The runtime is compiled for the least of its system's processors.
void UseProcessor(llvm::Module& module, const Machine& machine) {
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.addFnAttr("target-cpu", machine.cpu);
    function.addFnAttr("target-features", machine.features);
  }
}

// All data stays in flash, and the firmware's linker can drop the calls that it does not use.
void FitForFlash(llvm::Module& module) {
  for (llvm::GlobalVariable& data : module.globals()) data.setConstant(true);
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) function.setSection(".text." + function.getName().str());
  }
}

}  // namespace

std::string EmitLibraryObject(const LibraryParts& parts) {
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = ReadBitcode(parts.runtime, context);
  module->setSourceFileName("kerf");
  module->setTargetTriple(llvm::Triple(parts.variants[0].machine.triple));
  // They would tie the library to one size of enums and of wchar_t, which its calls do not pass.
  module->getOrInsertModuleFlagsMetadata()->eraseFromParent();
  for (const auto& [machine, entries] : parts.variants) EmitEntries(entries, machine, *module);
  for (const LibraryParts::Formulas& formulas : parts.formulas) DefineFormulas(*module, formulas);
  if (parts.weights_section_bytes > 0) DefineWeights(*module, parts.weights_section_bytes);
  if (!parts.weights.empty()) {
    Define(*module, llvm::ConstantDataArray::getString(context, parts.weights, /*AddNull=*/false),
           ir::kBufferAlignment)
        ->setName(kWeightsSymbol);
  }
  module->getNamedGlobal(parts.data_symbol)->replaceAllUsesWith(DefineData(*module, parts.data));

  std::vector<std::pair<llvm::GlobalObject*, std::string>> exported;
  for (llvm::GlobalObject& global : module->global_objects()) {
    if (global.isDeclaration() || global.hasPrivateLinkage() || global.hasAppendingLinkage())
      continue;
    if (const std::string name = global.getName().str(); name.starts_with(parts.runtime_prefix)) {
      exported.emplace_back(&global, parts.prefix + name.substr(parts.runtime_prefix.size()));
    }
    global.setComdat(nullptr);
    global.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  for (const auto& [name, text] : parts.strings)
    exported.emplace_back(DefineBytes(*module, text), name);
  for (const auto& [global, name] : exported) {
    if (llvm::GlobalValue* namesake = module->getNamedValue(name)) namesake->setName(name + ".own");
    global->setName(name);
    global->setLinkage(llvm::GlobalValue::ExternalLinkage);
  }
  const Platform::System system = parts.platform->system;
  if (system == Platform::kBareMetal) FitForFlash(*module);
  for (llvm::Function& function : *module) {
    // Its debuggers and exceptions walk the stack by these tables alone.
    if (system == Platform::kWindows) function.setUWTableKind(llvm::UWTableKind::Default);
  }
  // Where there are several processors, each function names its own, and the runtime's runs on any.
  const Machine& first = parts.variants[0].machine;
  if (parts.platform->is_hosted())
    return CompileModule(llvm::wrap(module.get()), {.triple = first.triple});
  UseProcessor(*module, first);
  std::string object = CompileModule(llvm::wrap(module.get()), first);
  // LLVM always marks the stack as not executable. GNU's linker then warns of each object of the
  // firmware's that does not, so the mark gets a name that means nothing.
  constexpr std::string_view kMark = ".note.GNU-stack";
  if (system == Platform::kBareMetal)
    object.replace(object.rfind(kMark), kMark.size(), ".kerf_no_system");
  return object;
}

}  // namespace kerf::codegen
