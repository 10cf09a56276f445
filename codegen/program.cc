#include "codegen/program.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <unordered_map>

#include "codegen/abi.h"
#include "codegen/control_flow.h"
#include "codegen/entries.h"
#include "codegen/loop_emitter.h"
#include "codegen/object.h"
#include "codegen/targets.h"
#include "ir/buffer.h"
#include "ir/scan.h"
#include "ir/text.h"
#include "kerf/ir/cancellation.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using ir::Op;

// LLVM's time on a function grows faster than its length, so an entry is made of parts.
constexpr size_t kStepsPerPart = 64;

bool IsExternal(const Instruction& step) {
  return IsStep(step) && step.op != Op::kCopy && step.op != Op::kScan &&
         !step.attributes.kernel.starts_with(kKernelPrefix);
}

// "kernel.dense.dot_add_relu", for whoever reads the code or a profile of it.
std::string SymbolFor(const Instruction& fusion) {
  std::string symbol =
      "kernel." + fusion.scope.substr(fusion.scope.find('/') + 1) + '.' + ir::Summary(fusion);
  std::ranges::replace_if(symbol, [](char c) { return !llvm::isAlnum(c) && c != '.'; }, '_');
  return symbol;
}

// bool all_true(const bool* flags, int64_t count), which takes eight flags at a time.
llvm::Function* AllTrueFunction(llvm::Module& module) {
  constexpr const char* kName = "all_true";
  if (llvm::Function* const known = module.getFunction(kName)) return known;
  Builder b(module.getContext());
  auto* const function = llvm::Function::Create(
      llvm::FunctionType::get(b.getInt1Ty(), {b.getPtrTy(), b.getInt64Ty()}, false),
      llvm::Function::InternalLinkage, kName, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  const auto block = [&] { return llvm::BasicBlock::Create(b.getContext(), "", function); };
  b.SetInsertPoint(block());
  llvm::Value* done = b.getInt64(0);
  for (const unsigned width : {8, 1}) {
    llvm::BasicBlock *const before = b.GetInsertBlock(), *const head = block(),
                            *const body = block(), *const fails = block(), *const after = block();
    b.CreateBr(head);
    b.SetInsertPoint(head);
    llvm::PHINode* const place = b.CreatePHI(b.getInt64Ty(), 2);
    llvm::Value* const next = b.CreateAdd(place, b.getInt64(width));
    place->addIncoming(done, before);
    place->addIncoming(next, body);
    b.CreateCondBr(b.CreateICmpSLE(next, function->getArg(1)), body, after);
    b.SetInsertPoint(body);
    llvm::Value* const flags = b.CreateAlignedLoad(
        b.getIntNTy(8 * width), b.CreatePtrAdd(function->getArg(0), place), llvm::Align(1));
    llvm::Value* const ones = b.getInt(llvm::APInt::getSplat(8 * width, llvm::APInt(8, 1)));
    b.CreateCondBr(b.CreateICmpEQ(flags, ones), head, fails);
    Builder(fails).CreateRet(b.getFalse());
    b.SetInsertPoint(after);
    done = place;
  }
  b.CreateRet(b.getTrue());
  return function;
}

// Networks repeat themselves, so fusions that compute the same share their code.
class Kernels {
 public:
  Kernels(const Machine& machine, llvm::Module& module) : machine_(machine), module_(module) {}

  int threads() const { return machine_.threads; }

  const std::vector<Tasks>& For(const Instruction& fusion, bool serial) {
    std::vector<Tasks>& tasks = by_text_[serial][ir::Print(*fusion.body, {.names = false})];
    if (tasks.empty()) {
      const Machine machine = serial ? machine_.Serial() : machine_;
      const size_t scratch = fusion.operands.size() + fusion.results.size();
      const size_t earlier = module_.size();
      tasks = EmitKernel(Lower(fusion, machine), scratch, machine, module_);
      for (llvm::Function& function : llvm::drop_begin(module_, earlier)) {
        if (!function.isDeclaration()) function.setName(SymbolFor(fusion));
      }
    }
    return tasks;
  }

 private:
  const Machine& machine_;
  llvm::Module& module_;
  std::array<std::unordered_map<std::string, std::vector<Tasks>>, 2> by_text_;
};

// How many steps of an entry have been emitted, those in the bodies of scans included.
struct Numbering {
  bool probed;
  int64_t probes = 0;
  int64_t externals = 0;
};

class EntryEmitter {
 public:
  // A `serial` function runs within a task, and uses its Context only for probes and checks.
  EntryEmitter(const ir::Function& function, Kernels& kernels, llvm::Module& module,
               Numbering& numbering, bool serial = false)
      : function_(function),
        kernels_(kernels),
        module_(module),
        numbering_(numbering),
        serial_(serial),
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
    return PointerAt(b_, Buffers(), place.slot);
  }

  void ReturnUnlessZero(llvm::Value* status) {
    auto* const failed = llvm::BasicBlock::Create(b_.getContext(), "", current_);
    auto* const next = llvm::BasicBlock::Create(b_.getContext(), "", current_);
    b_.CreateCondBr(b_.CreateIsNull(status), next, failed);
    Builder(failed).CreateRet(status);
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
    for (const Instruction* step : steps) {
      constexpr size_t kScratchContextAndStatus = 3;
      most =
          std::max(most, step->operands.size() + step->results.size() + kScratchContextAndStatus);
    }
    llvm::Value* const arguments =
        AtByte(b_.CreateAlloca(llvm::ArrayType::get(b_.getPtrTy(), most + 1)), sizeof(void*));
    if (!serial_) {
      counters_ =
          b_.CreateAlloca(llvm::ArrayType::get(b_.getInt8Ty(), kernels_.threads() * kCounterBytes));
      counters_->setAlignment(llvm::Align(kCounterBytes));
    }
    for (const Instruction* step : steps) {
      const int64_t number = numbering_.probes++;
      const auto probe = [&](bool is_after) {
        if (!numbering_.probed) return;
        PassOperandsAndResults(*step, arguments);
        CallBack(offsetof(codegen::Context, probe), b_.getVoidTy(),
                 {b_.getInt64(number), b_.getInt64(is_after), arguments});
      };
      probe(false);
      EmitStep(*step, arguments);
      probe(true);
    }
    b_.CreateRet(b_.getInt32(0));
    return current_;
  }

  // Returns how many they are.
  size_t PassOperandsAndResults(const Instruction& step, llvm::Value* arguments) {
    size_t count = 0;
    for (const ir::Value operand : step.operands) Pass(Address(operand), arguments, count++);
    for (const ir::Value result : step.results) Pass(Address(result), arguments, count++);
    return count;
  }

  void Pass(llvm::Value* address, llvm::Value* arguments, size_t position) {
    SetPointerAt(b_, arguments, position, address);
  }

  llvm::Function* EmitBody(const Instruction& scan) {
    const bool serial = serial_ || scan.attributes.tasks > 0;
    return EntryEmitter(*scan.body, kernels_, module_, numbering_, serial)
        .Emit("scan", llvm::Function::InternalLinkage);
  }

  // Each task runs its share of the steps, in an arena of its own. One that fails leaves its status
  // in the argument after the Context.
  Tasks EmitParallelScan(const Instruction& scan) {
    const ir::Attributes& at = scan.attributes;
    llvm::Function* const body = EmitBody(scan);
    std::vector<ir::Value> values = scan.operands;
    values.insert(values.end(), scan.results.begin(), scan.results.end());
    Builder b(module_.getContext());
    llvm::Function* const task = BeginTask(b, module_, "parallel_scan");
    llvm::Value* const buffers = b.CreateAlloca(llvm::ArrayType::get(b.getPtrTy(), values.size()));
    const auto part = [&](size_t argument, llvm::Value* number, int64_t bytes) {
      return Advance(b, PointerAt(b, task->getArg(0), argument), number, bytes);
    };
    llvm::Value* const arena = part(values.size(), task->getArg(1), at.scratch / at.tasks);
    ForClaimed(b, at.tasks, at.length, [&](llvm::Value* step) {
      for (size_t i = 0; i < values.size(); ++i) {
        const bool sliced = i >= scan.operands.size() || IsSequence(scan, i);
        SetPointerAt(b, buffers, i,
                     part(i, step, sliced ? values[i].type().bytes() / at.length : 0));
      }
      llvm::Value* const status =
          b.CreateCall(body, {PointerAt(b, task->getArg(0), values.size() + 1), buffers, arena});
      If(b, b.CreateIsNotNull(status), [&] {
        b.CreateStore(status,
                      b.CreateConstGEP1_64(b.getPtrTy(), task->getArg(0), values.size() + 2))
            ->setAtomic(llvm::AtomicOrdering::Monotonic);
      });
    });
    b.CreateRetVoid();
    return {task, at.tasks, /*are_balanced=*/true};
  }

  void Run(const Tasks& tasks, llvm::Value* arguments) {
    if (tasks.are_balanced) {
      SetPointerAt(b_, arguments, -1, counters_);
      for (int64_t i = 0; i < tasks.count; ++i)
        b_.CreateStore(b_.getInt64(0), AtByte(counters_, i * kCounterBytes));
    }
    if (tasks.count == 1) {
      b_.CreateCall(tasks.task, {arguments, b_.getInt64(0)});
    } else {
      CallBack(offsetof(codegen::Context, parallel), b_.getVoidTy(),
               {tasks.task, arguments, b_.getInt64(tasks.count)});
    }
  }

  // The body is an entry of its own, and `buffers` its buffers. Carries go to the result and to
  // scratch by turns, starting so that the last step's go to the result.
  void EmitScan(const Instruction& scan, llvm::Value* buffers) {
    const ir::Attributes& at = scan.attributes;
    llvm::Function* const body = EmitBody(scan);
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
      return Advance(b_, Address(sequence), time, sequence.type().bytes() / at.length);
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

  llvm::Value* CallExternal(llvm::Value* arguments) {
    return CallBack(offsetof(codegen::Context, call), b_.getInt32Ty(),
                    {b_.getInt64(numbering_.externals++), arguments});
  }

  // The test is generated, and only a failure is left to the runtime, which words it.
  void EmitCheck(const Instruction& check, llvm::Value* arguments) {
    const ir::Value holds = check.operands[1];
    llvm::Value* const all_hold =
        b_.CreateCall(AllTrueFunction(module_), {Address(holds), b_.getInt64(holds.type().size())});
    If(b_, b_.CreateNot(all_hold), [&] {
      PassOperandsAndResults(check, arguments);
      ReturnUnlessZero(CallExternal(arguments));
    });
  }

  void EmitStep(const Instruction& step, llvm::Value* arguments) {
    CheckCancellation();
    if (step.op == Op::kCheck) EmitCheck(step, arguments);
    if (step.op == Op::kCopy || step.op == Op::kCheck) {
      llvm::Value* const to = Address(step.result());
      b_.CreateMemCpy(to, {}, Address(step.operands[0]), {}, step.result().type().bytes());
      return;
    }
    if (step.op == Op::kScan && step.attributes.tasks == 0) return EmitScan(step, arguments);
    const size_t count = PassOperandsAndResults(step, arguments);
    if (step.attributes.scratch > 0) {
      Pass(AtByte(Arena(), step.attributes.offsets.back()), arguments, count);
    }
    if (IsExternal(step)) return ReturnUnlessZero(CallExternal(arguments));
    if (step.op == Op::kScan) {
      Pass(Context(), arguments, count + 1);
      llvm::Value* const status = b_.CreateConstGEP1_64(b_.getPtrTy(), arguments, count + 2);
      b_.CreateStore(b_.getInt32(0), status);
      Run(EmitParallelScan(step), arguments);
      return ReturnUnlessZero(b_.CreateLoad(b_.getInt32Ty(), status));
    }
    for (const Tasks& tasks : kernels_.For(step, serial_)) Run(tasks, arguments);
  }

  const ir::Function& function_;
  Kernels& kernels_;
  llvm::Module& module_;
  Numbering& numbering_;
  const bool serial_;
  Builder b_;
  std::vector<Place> places_;  // By buffer id.
  llvm::Function* current_ = nullptr;
  llvm::AllocaInst* counters_ = nullptr;  // The current part's, for balanced tasks.
};

std::string Emit(std::span<const EntryPoint> entries, const Machine& machine, Output output) {
  llvm::LLVMContext context;
  llvm::Module module("kerf", context);
  EmitEntries(entries, machine, module);
  return CompileModule(llvm::wrap(&module), machine, output);
}

}  // namespace

void EmitEntries(std::span<const EntryPoint> entries, const Machine& machine,
                 llvm::Module& module) {
  const size_t earlier = module.size();
  Kernels kernels(machine, module);
  for (const auto& [symbol, function, probed] : entries) {
    Numbering numbering = {probed};
    EntryEmitter(*function, kernels, module, numbering)
        .Emit(symbol, llvm::Function::ExternalLinkage);
  }
  for (llvm::Function& function : llvm::drop_begin(module, earlier)) {
    if (function.isDeclaration()) continue;
    function.addFnAttr("target-cpu", machine.cpu);
    function.addFnAttr("target-features", machine.features);
  }
}

std::string EmitObject(std::span<const EntryPoint> entries, const Machine& machine) {
  return Emit(entries, machine, Output::kObject);
}

std::string EmitText(std::span<const EntryPoint> entries, const Machine& machine,
                     bool as_assembly) {
  return Emit(entries, machine, as_assembly ? Output::kAssembly : Output::kLlvm);
}

std::vector<const Instruction*> ExternalSteps(const ir::Function& function) {
  std::vector<const Instruction*> steps = ir::AllSteps(function);
  std::erase_if(steps, [](const Instruction* step) { return !IsExternal(*step); });
  return steps;
}

}  // namespace kerf::codegen
