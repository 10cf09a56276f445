#include "codegen/library.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm/IR/Constants.h>

#include <memory>
#include <utility>

#include "codegen/entries.h"
#include "codegen/object.h"
#include "codegen/sizes.h"
#include "codegen/weights_section.h"
#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

constexpr char kWeightsSymbol[] = "kerf.weights";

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

llvm::GlobalVariable* DefineWords(llvm::Module& module, const std::vector<Word>& words) {
  std::vector<llvm::Constant*> members;
  for (const Word& word : words) {
    if (!word.words.empty()) {
      members.push_back(DefineWords(module, word.words));
    } else if (!word.symbol.empty()) {
      members.push_back(module.getNamedValue(word.symbol));
    } else if (word.bytes.data() != nullptr) {
      members.push_back(DefineBytes(module, word.bytes));
    } else {
      members.push_back(
          llvm::ConstantInt::getSigned(llvm::Type::getInt64Ty(module.getContext()), word.number));
    }
  }
  return Define(module, llvm::ConstantStruct::getAnon(members), sizeof(int64_t));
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
    b.CreateStore(sizes(value), b.CreateConstGEP1_64(b.getInt64Ty(), function->getArg(1), i++));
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

}  // namespace

Word Word::Of(std::vector<Word> words) {
  Word word = 0;
  word.words = std::move(words);
  return word;
}

Word Word::OfEntry(std::string symbol) {
  Word word = 0;
  word.symbol = std::move(symbol);
  return word;
}

Word Word::OfBytes(std::string_view bytes) {
  Word word = 0;
  word.bytes = bytes.empty() ? "" : bytes;
  return word;
}

Word Word::OfWeights() { return OfEntry(kWeightsSymbol); }

std::string EmitLibraryObject(const LibraryParts& parts) {
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = ReadBitcode(parts.runtime, context);
  module->setSourceFileName("kerf");
  for (const auto& [machine, entries] : parts.variants) EmitEntries(entries, machine, *module);
  for (const LibraryParts::Formulas& formulas : parts.formulas) DefineFormulas(*module, formulas);
  if (parts.weights_bytes > 0) DefineWeights(*module, parts.weights_bytes);
  module->getNamedGlobal(parts.data_symbol)->replaceAllUsesWith(DefineWords(*module, parts.data));

  std::vector<std::pair<llvm::GlobalObject*, std::string>> exported;
  for (llvm::GlobalObject& global : module->global_objects()) {
    if (global.isDeclaration() || global.hasPrivateLinkage()) continue;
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
  // Each function names its own processor, and the runtime's runs on any.
  return CompileModule(llvm::wrap(module.get()), {.triple = parts.variants[0].machine.triple});
}

}  // namespace kerf::codegen
