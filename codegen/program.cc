#include "codegen/program.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <cstddef>
#include <unordered_map>

#include "codegen/abi.h"
#include "codegen/gemm.h"
#include "codegen/loop_emitter.h"
#include "codegen/lowering.h"
#include "codegen/object.h"
#include "ir/buffer.h"
#include "ir/scan.h"
#include "ir/text.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using ir::Op;

// LLVM's time on a function grows faster than its length, so an entry is made of parts.
constexpr size_t kStepsPerPart = 64;

bool IsExternal(const Instruction& step) {
  return IsStep(step) && step.op != Op::kCopy && step.op != Op::kScan &&
         !step.attributes.kernel.starts_with("llvm ");
}

// Networks repeat themselves, so fusions that compute the same share their code.
class Kernels {
 public:
  Kernels(const Machine& machine, llvm::Module& module) : machine_(machine), module_(module) {}

  const std::vector<EmittedNest>& For(const Instruction& fusion) {
    const ir::Function& body = *fusion.body;
    std::vector<EmittedNest>& nests = by_text_[ir::Print(body, {.names = false})];
    if (nests.empty()) {
      const std::string& name = fusion.attributes.kernel;
      const LoopKernel kernel = name == kGemmKernel   ? LowerGemm(body, machine_)
                                : name == kPackKernel ? LowerPack(body)
                                                      : LowerToLoops(body);
      for (const LoopNest& nest : kernel.nests) nests.push_back(EmitNest(nest, machine_, module_));
    }
    return nests;
  }

 private:
  const Machine& machine_;
  llvm::Module& module_;
  std::unordered_map<std::string, std::vector<EmittedNest>> by_text_;
};

class EntryEmitter {
 public:
  // `external_count` numbers the external steps, those in the bodies of scans included.
  EntryEmitter(const ir::Function& function, Kernels& kernels, llvm::Module& module,
               int64_t& external_count)
      : function_(function),
        kernels_(kernels),
        module_(module),
        external_count_(external_count),
        b_(module.getContext()),
        places_(function.value_count()) {
    PlaceBuffers();
  }

  llvm::Function* Emit(const std::string& symbol, llvm::Function::LinkageTypes linkage) && {
    std::vector<const Instruction*> steps;
    for (const Instruction& instruction : function_.instructions()) {
      if (IsStep(instruction)) steps.push_back(&instruction);
    }
    std::vector<llvm::Function*> parts;
    for (size_t first = 0; first < steps.size(); first += kStepsPerPart) {
      parts.push_back(
          EmitPart(std::span(steps).subspan(first, std::min(kStepsPerPart, steps.size() - first))));
    }
    Begin(symbol, linkage);
    for (llvm::Function* part : parts)
      ReturnUnlessZero(b_.CreateCall(part, {Context(), Buffers(), Arena()}));
    b_.CreateRet(b_.getInt32(0));
    return current_;
  }

 private:
  // Where a buffer is: in the code, among the entry's `buffers`, or in the arena.
  struct Place {
    llvm::Constant* global = nullptr;
    int64_t slot = -1;
    int64_t offset = 0;
  };

  void PlaceBuffers() {
    int64_t slot = 0;
    for (const ir::Parameter& parameter : function_.parameters())
      places_[parameter.value.id()].slot = slot++;
    for (const ir::Value result : function_.results()) places_[BufferOf(result).id()].slot = slot++;
    for (const auto& [variable, value] : function_.updates()) {
      places_[BufferOf(value).id()] = places_[variable.id()];
    }
    for (const Instruction& instruction : function_.instructions()) {
      for (size_t i = 0; i < instruction.results.size(); ++i) {
        Place& place = places_[instruction.results[i].id()];
        if (instruction.op == Op::kPrepare) place.slot = slot++;
        if (instruction.op == Op::kConstant) place.global = Global(*instruction.attributes.value);
        if (IsStep(instruction)) place.offset = instruction.attributes.offsets.at(i);
      }
    }
  }

  llvm::Constant* Global(const Array& value) {
    const llvm::StringRef bytes(reinterpret_cast<const char*>(value.bytes()), value.byte_size());
    llvm::Constant* const data = llvm::ConstantDataArray::getString(b_.getContext(), bytes, false);
    auto* const global = new llvm::GlobalVariable(module_, data->getType(), /*isConstant=*/true,
                                                  llvm::GlobalValue::PrivateLinkage, data);
    global->setAlignment(llvm::Align(ir::kBufferAlignment));
    return global;
  }

  void Begin(const std::string& name, llvm::Function::LinkageTypes linkage) {
    llvm::Type* const pointer = b_.getPtrTy();
    auto* const type = llvm::FunctionType::get(b_.getInt32Ty(), {pointer, pointer, pointer}, false);
    current_ = llvm::Function::Create(type, linkage, name, module_);
    current_->addFnAttr(llvm::Attribute::NoUnwind);
    // It only passes pointers along, so LLVM's quickest code generator will do.
    current_->addFnAttr(llvm::Attribute::NoInline);
    current_->addFnAttr(llvm::Attribute::OptimizeNone);
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", current_));
  }

  llvm::Value* Context() { return current_->getArg(0); }
  llvm::Value* Buffers() { return current_->getArg(1); }
  llvm::Value* Arena() { return current_->getArg(2); }

  llvm::Value* AtByte(llvm::Value* base, int64_t offset) {
    return b_.CreateConstGEP1_64(b_.getInt8Ty(), base, offset);
  }

  llvm::Value* Address(ir::Value value) {
    const Place& place = places_[BufferOf(value).id()];
    if (place.global != nullptr) return place.global;
    if (place.slot < 0) return AtByte(Arena(), place.offset);
    return b_.CreateLoad(b_.getPtrTy(),
                         b_.CreateConstGEP1_64(b_.getPtrTy(), Buffers(), place.slot));
  }

  void ReturnUnlessZero(llvm::Value* status) {
    auto* const failed = llvm::BasicBlock::Create(b_.getContext(), "", current_);
    auto* const next = llvm::BasicBlock::Create(b_.getContext(), "", current_);
    b_.CreateCondBr(b_.CreateIsNull(status), next, failed);
    llvm::IRBuilder<>(failed).CreateRet(status);
    b_.SetInsertPoint(next);
  }

  // Calls one of the Context's functions, which takes the Context first.
  llvm::Value* CallBack(size_t member, llvm::Type* result, std::vector<llvm::Value*> arguments) {
    arguments.insert(arguments.begin(), Context());
    std::vector<llvm::Type*> types;
    for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
    llvm::Value* const callee =
        b_.CreateLoad(b_.getPtrTy(), AtByte(Context(), static_cast<int64_t>(member)));
    return b_.CreateCall(llvm::FunctionType::get(result, types, false), callee, arguments);
  }

  llvm::Function* EmitPart(std::span<const Instruction* const> steps) {
    Begin("steps", llvm::Function::InternalLinkage);
    size_t most = 0;
    for (const Instruction* step : steps)
      most = std::max(most, step->operands.size() + step->results.size() + 1);
    llvm::Value* const arguments = b_.CreateAlloca(llvm::ArrayType::get(b_.getPtrTy(), most));
    for (const Instruction* step : steps) EmitStep(*step, arguments);
    b_.CreateRet(b_.getInt32(0));
    return current_;
  }

  void Pass(llvm::Value* address, llvm::Value* arguments, size_t position) {
    b_.CreateStore(address, b_.CreateConstGEP1_64(b_.getPtrTy(), arguments, position));
  }

  // The body is an entry of its own, and `buffers` its buffers. Carries go to the result and to
  // scratch by turns, starting so that the last step's go to the result.
  void EmitScan(const Instruction& scan, llvm::Value* buffers) {
    const ir::Attributes& at = scan.attributes;
    llvm::Function* const body = EntryEmitter(*scan.body, kernels_, module_, external_count_)
                                     .Emit("scan", llvm::Function::InternalLinkage);
    llvm::Value* const scratch = AtByte(Arena(), at.offsets.back());
    const ir::Dims spares = ScanScratchOffsets(scan);
    for (size_t i = 0; i < scan.operands.size(); ++i) Pass(Address(scan.operands[i]), buffers, i);

    llvm::BasicBlock* const before = b_.GetInsertBlock();
    auto* const loop = llvm::BasicBlock::Create(b_.getContext(), "", current_);
    b_.CreateBr(loop);
    b_.SetInsertPoint(loop);
    llvm::Value* const last = b_.getInt64(at.length - 1);
    llvm::PHINode* const remaining = b_.CreatePHI(b_.getInt64Ty(), 2);
    remaining->addIncoming(last, before);
    llvm::Value* const time = at.backwards != 0 ? remaining : b_.CreateSub(last, remaining);
    const auto element = [&](ir::Value sequence) {
      llvm::Value* const offset =
          b_.CreateMul(time, b_.getInt64(sequence.type().bytes() / at.length));
      return b_.CreateGEP(b_.getInt8Ty(), Address(sequence), offset);
    };
    for (size_t i = 0; i < scan.operands.size(); ++i) {
      if (IsSequence(scan, i)) Pass(element(scan.operands[i]), buffers, i);
    }
    llvm::Value* const odd = b_.CreateTrunc(remaining, b_.getInt1Ty());
    std::vector<llvm::Value*> written;
    for (size_t i = 0; i < scan.results.size(); ++i) {
      written.push_back(IsCarry(scan, i) ? b_.CreateSelect(odd, AtByte(scratch, spares[i]),
                                                           Address(scan.results[i]))
                                         : element(scan.results[i]));
      Pass(written.back(), buffers, scan.operands.size() + i);
    }
    ReturnUnlessZero(b_.CreateCall(body, {Context(), buffers, scratch}));
    for (size_t i = 0; IsCarry(scan, i); ++i) Pass(written[i], buffers, i);

    remaining->addIncoming(b_.CreateSub(remaining, b_.getInt64(1)), b_.GetInsertBlock());
    auto* const after = llvm::BasicBlock::Create(b_.getContext(), "", current_);
    b_.CreateCondBr(b_.CreateIsNull(remaining), after, loop);
    b_.SetInsertPoint(after);
  }

  void EmitStep(const Instruction& step, llvm::Value* arguments) {
    if (step.op == Op::kCopy) {
      llvm::Value* const to = Address(step.result());
      b_.CreateMemCpy(to, {}, Address(step.operands[0]), {}, step.result().type().bytes());
      return;
    }
    if (step.op == Op::kScan) return EmitScan(step, arguments);
    size_t count = 0;
    const auto pass = [&](llvm::Value* address) { Pass(address, arguments, count++); };
    for (const ir::Value operand : step.operands) pass(Address(operand));
    for (const ir::Value result : step.results) pass(Address(result));
    if (step.attributes.scratch > 0) pass(AtByte(Arena(), step.attributes.offsets.back()));

    if (IsExternal(step)) {
      return ReturnUnlessZero(CallBack(offsetof(codegen::Context, call), b_.getInt32Ty(),
                                       {b_.getInt64(external_count_++), arguments}));
    }
    for (const auto& [task, task_count] : kernels_.For(step)) {
      if (task_count == 1) {
        b_.CreateCall(task, {arguments, b_.getInt64(0)});
      } else {
        CallBack(offsetof(codegen::Context, parallel), b_.getVoidTy(),
                 {task, arguments, b_.getInt64(task_count)});
      }
    }
  }

  const ir::Function& function_;
  Kernels& kernels_;
  llvm::Module& module_;
  int64_t& external_count_;
  llvm::IRBuilder<> b_;
  std::vector<Place> places_;  // By buffer id.
  llvm::Function* current_ = nullptr;
};

}  // namespace

std::string EmitObject(std::span<const EntryPoint> entries, const Machine& machine) {
  llvm::LLVMContext context;
  llvm::Module module("kerf", context);
  Kernels kernels(machine, module);
  for (const auto& [symbol, function] : entries) {
    int64_t external_count = 0;
    EntryEmitter(*function, kernels, module, external_count)
        .Emit(symbol, llvm::Function::ExternalLinkage);
  }
  return CompileModule(llvm::wrap(&module), machine);
}

std::vector<const Instruction*> ExternalSteps(const ir::Function& function) {
  std::vector<const Instruction*> steps;
  for (const Instruction& instruction : function.instructions()) {
    if (IsExternal(instruction)) steps.push_back(&instruction);
    if (instruction.op != Op::kScan) continue;
    for (const Instruction* inner : ExternalSteps(*instruction.body)) steps.push_back(inner);
  }
  return steps;
}

}  // namespace kerf::codegen
