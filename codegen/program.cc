#include "codegen/program.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <ranges>
#include <unordered_map>

#include "codegen/abi.h"
#include "codegen/control_flow.h"
#include "codegen/entries.h"
#include "codegen/kernels.h"
#include "codegen/loop_emitter.h"
#include "codegen/object.h"
#include "ir/buffer.h"
#include "ir/control_flow.h"
#include "ir/text.h"
#include "kerf/base/cancellation.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using ir::Op;

// LLVM's time on a function grows faster than its length, so an entry is made of parts.
constexpr size_t kLaunchesPerPart = 64;

bool IsExternal(const Instruction& launch) {
  if (launch.schedule.kernel) return launch.schedule.plan<ir::OneDnnPlan>() != nullptr;
  return IsLaunch(launch) && launch.op != Op::kCopy && !IsControlFlow(launch.op);
}

// bool all_true(const bool* flags, intptr_t count), which takes eight flags at a time.
llvm::Function* AllTrueFunction(llvm::Module& module) {
  constexpr const char* kName = "all_true";
  if (llvm::Function* const known = module.getFunction(kName)) return known;
  Builder b(module.getContext());
  auto* const function = llvm::Function::Create(
      llvm::FunctionType::get(b.getInt1Ty(), {b.getPtrTy(), b.getIntPtrTy(module.getDataLayout())},
                              false),
      llvm::Function::InternalLinkage, kName, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  const auto block = [&] { return llvm::BasicBlock::Create(b.getContext(), "", function); };
  b.SetInsertPoint(block());
  llvm::Value* done = Int(b, 0);
  for (const unsigned width : {8, 1}) {
    llvm::BasicBlock *const before = b.GetInsertBlock(), *const head = block(),
                            *const body = block(), *const fails = block(), *const after = block();
    b.CreateBr(head);
    b.SetInsertPoint(head);
    llvm::PHINode* const place = b.CreatePHI(IntType(b), 2);
    llvm::Value* const next = b.CreateAdd(place, Int(b, width));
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

// What an entry shares with its regions: its symbols, and how many launches have been emitted.
struct Numbering {
  ir::Symbols symbols;
  bool probed;
  int64_t probes = 0;
  int64_t externals = 0;
};

class EntryEmitter {
 public:
  // A `serial` function runs within a task, and so starts none of its own.
  EntryEmitter(const ir::Function& function, Kernels& kernels, llvm::Module& module,
               Numbering& numbering, bool serial = false)
      : function_(function),
        kernels_(kernels),
        module_(module),
        numbering_(numbering),
        serial_(serial || kernels.threads() == 1),
        b_(module.getContext()),
        places_(function.value_count()) {
    PlaceBuffers();
  }

  llvm::Function* Emit(const std::string& symbol, llvm::Function::LinkageTypes linkage) && {
    std::vector<const Instruction*> launches;
    for (const Instruction& instruction : function_.instructions()) {
      if (IsLaunch(instruction)) launches.push_back(&instruction);
    }
    std::vector<llvm::Function*> parts;
    for (size_t first = 0; first < launches.size(); first += kLaunchesPerPart) {
      parts.push_back(EmitPart(
          std::span(launches).subspan(first, std::min(kLaunchesPerPart, launches.size() - first))));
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
    ir::Dim offset;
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
        if (instruction.op == Op::kConstant)
          place.global = Global(instruction.as<ir::Literal>().value);
        if (IsLaunch(instruction)) place.offset = instruction.schedule.offsets.at(i);
      }
    }
    // A chain of updates writes to where its last one does.
    for (const Instruction& launch : std::views::reverse(function_.instructions())) {
      const ir::Value updated = UpdatedOperand(launch);
      if (!updated) continue;
      Place& place = places_[updated.id()];
      if (place.slot < 0 && place.offset == ir::kOutsideArena)
        place = places_[launch.result().id()];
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
    current_->addFnAttr(llvm::Attribute::NoInline);
    // It only passes pointers along, so LLVM's quickest code generator will do, unless the target
    // is one of the small ones.
    const bool is_small = module_.getDataLayout().getPointerSize() < sizeof(int64_t);
    current_->addFnAttr(is_small ? llvm::Attribute::OptimizeForSize
                                 : llvm::Attribute::OptimizeNone);
    b_.SetInsertPoint(llvm::BasicBlock::Create(b_.getContext(), "", current_));
  }

  llvm::Value* Context() { return current_->getArg(0); }
  llvm::Value* Buffers() { return current_->getArg(1); }
  llvm::Value* Arena() { return current_->getArg(2); }

  llvm::Value* AtByte(llvm::Value* base, int64_t offset) {
    return b_.CreateConstGEP1_64(b_.getInt8Ty(), base, offset);
  }

  llvm::Value* Size(const ir::Dim& size) { return (*sizes_)(size); }
  llvm::Value* InArena(const ir::Dim& offset) { return b_.CreatePtrAdd(Arena(), Size(offset)); }

  llvm::Value* Address(ir::Value value) {
    const Place& place = places_[BufferOf(value).id()];
    if (place.global != nullptr) return place.global;
    if (place.slot < 0) return InArena(place.offset);
    return PointerAt(b_, Buffers(), place.slot);
  }

  llvm::Value* Scratch(const Instruction& launch) {
    return InArena(launch.schedule.offsets.back());
  }

  void ReturnUnlessZero(llvm::Value* status) {
    auto* const failed = llvm::BasicBlock::Create(b_.getContext(), "", current_);
    auto* const next = llvm::BasicBlock::Create(b_.getContext(), "", current_);
    b_.CreateCondBr(b_.CreateIsNull(status), next, failed);
    Builder(failed).CreateRet(status);
    b_.SetInsertPoint(next);
  }

  // Of the Context, by its offset on this machine.
  llvm::Value* Member(size_t offset) { return PointerAt(b_, Context(), offset / sizeof(void*)); }

  // Calls one of the Context's functions, which takes the Context first.
  llvm::Value* CallBack(size_t member, llvm::Type* result, std::vector<llvm::Value*> arguments) {
    arguments.insert(arguments.begin(), Context());
    std::vector<llvm::Type*> types;
    for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
    return b_.CreateCall(llvm::FunctionType::get(result, types, false), Member(member), arguments);
  }

  llvm::Function* EmitPart(std::span<const Instruction* const> launches) {
    Begin("launches", llvm::Function::InternalLinkage);
    size_t most = 0;
    for (const Instruction* launch : launches) {
      constexpr size_t kScratchContextAndStatus = 3;
      most = std::max(most,
                      launch->operands.size() + launch->results.size() + kScratchContextAndStatus);
    }
    llvm::Value* const arguments = b_.CreateConstGEP1_64(
        b_.getPtrTy(), b_.CreateAlloca(llvm::ArrayType::get(b_.getPtrTy(), most - kSizesSlot)),
        -kSizesSlot);
    if (!serial_) {
      counters_ =
          b_.CreateAlloca(llvm::ArrayType::get(b_.getInt8Ty(), kernels_.threads() * kCounterBytes));
      counters_->setAlignment(llvm::Align(kCounterBytes));
    }
    llvm::Value* table = nullptr;
    if (!numbering_.symbols.all().empty()) {
      table = Member(offsetof(codegen::Context, sizes));
      SetPointerAt(b_, arguments, kSizesSlot, table);
    }
    sizes_ = std::make_unique<SizeValues>(b_, numbering_.symbols, table);
    for (const Instruction* launch : launches) {
      const int64_t number = numbering_.probes++;
      const auto probe = [&](bool is_after) {
        if (!numbering_.probed) return;
        PassOperandsAndResults(*launch, arguments);
        ReturnUnlessZero(CallBack(offsetof(codegen::Context, probe), b_.getInt32Ty(),
                                  {Int(b_, number), Int(b_, is_after), arguments}));
      };
      probe(false);
      EmitLaunch(*launch, arguments);
      probe(true);
    }
    b_.CreateRet(b_.getInt32(0));
    return current_;
  }

  // Returns how many they are.
  size_t PassOperandsAndResults(const Instruction& launch, llvm::Value* arguments) {
    size_t count = 0;
    for (const ir::Value operand : launch.operands) Pass(Address(operand), arguments, count++);
    for (const ir::Value result : launch.results) Pass(Address(result), arguments, count++);
    return count;
  }

  void Pass(llvm::Value* address, llvm::Value* arguments, size_t position) {
    SetPointerAt(b_, arguments, position, address);
  }

  // A region is an entry of its own.
  std::vector<llvm::Function*> EmitRegions(const Instruction& op) {
    std::vector<llvm::Function*> entries;
    for (const auto& region : op.regions) {
      entries.push_back(
          EntryEmitter(*region, kernels_, module_, numbering_, serial_ || op.schedule.tasks > 0)
              .Emit(std::string(Name(op.op)), llvm::Function::InternalLinkage));
    }
    return entries;
  }

  // Runs one part of a parallel loop, and returns its status. `address` gives those of the loop's
  // operands and results, by number.
  static llvm::Value* CallPart(Builder& b, SizeValues& sizes, const Instruction& loop,
                               const std::vector<llvm::Function*>& regions, llvm::Value* part,
                               const std::function<llvm::Value*(size_t)>& address,
                               const std::array<llvm::Value*, 3>& context_buffers_and_arena) {
    const ir::Function& body = loop.body();
    ir::Sizes part_bytes;
    for (const auto& [x, name, is_variable] : body.parameters())
      part_bytes.push_back(is_variable ? 0 : x.type().exact_bytes());
    for (const ir::Value y : body.results()) part_bytes.push_back(y.type().exact_bytes());
    for (size_t i = 0; i < part_bytes.size(); ++i) {
      SetPointerAt(b, context_buffers_and_arena[1], i,
                   Advance(b, address(i), part, sizes(part_bytes[i])));
    }
    llvm::Value* region = regions[0];
    if (regions.size() > 1) {
      llvm::Value* const is_last = b.CreateICmpEQ(part, Int(b, loop.as<ir::Parts>().count - 1));
      region = b.CreateSelect(is_last, regions[1], region);
    }
    return b.CreateCall(regions[0]->getFunctionType(), region, context_buffers_and_arena);
  }

  void EmitPartsInTurn(const Instruction& loop, llvm::Value* buffers) {
    const std::vector<llvm::Function*> regions = EmitRegions(loop);
    const std::vector<ir::Value> values = Join(loop.operands, loop.results);
    const auto address = [&](size_t i) { return Address(values[i]); };
    For(b_, Size(loop.as<ir::Parts>().count), [&](llvm::Value* part) {
      ReturnUnlessZero(
          CallPart(b_, *sizes_, loop, regions, part, address, {Context(), buffers, Scratch(loop)}));
    });
  }

  // Each task runs its share of the parts, in an arena of its own. One that fails leaves its status
  // in the argument after the Context.
  Tasks EmitPartsAsTasks(const Instruction& loop) {
    const ir::Schedule& at = loop.schedule;
    const std::vector<llvm::Function*> regions = EmitRegions(loop);
    const std::vector<ir::Value> values = Join(loop.operands, loop.results);

    Builder b(module_.getContext());
    llvm::Function* const task = BeginTask(b, module_, "parts");
    llvm::Value* const buffers = b.CreateAlloca(llvm::ArrayType::get(b.getPtrTy(), values.size()));
    SizeValues sizes(b, numbering_.symbols);
    const auto argument = [&](size_t i) { return PointerAt(b, task->getArg(0), i); };
    llvm::Value* const arena = Advance(b, argument(values.size()), task->getArg(1),
                                       sizes(FloorDivide(at.scratch, at.tasks)));
    // The program may have been planned for more threads.
    const int64_t tasks = std::min<int64_t>(at.tasks, kernels_.threads());
    ForClaimed(b, sizes(tasks), sizes(loop.as<ir::Parts>().count), [&](llvm::Value* part) {
      llvm::Value* const status = CallPart(b, sizes, loop, regions, part, argument,
                                           {argument(values.size() + 1), buffers, arena});
      If(b, b.CreateIsNotNull(status), [&] {
        b.CreateStore(status,
                      b.CreateConstGEP1_64(b.getPtrTy(), task->getArg(0), values.size() + 2))
            ->setAtomic(llvm::AtomicOrdering::Monotonic);
      });
    });
    b.CreateRetVoid();
    return {task, tasks, /*are_balanced=*/true};
  }

  void Run(const Tasks& tasks, llvm::Value* arguments) {
    if (tasks.are_balanced) {
      SetPointerAt(b_, arguments, -1, counters_);
      for (int64_t i = 0; i < tasks.count; ++i)
        b_.CreateStore(Int(b_, 0), AtByte(counters_, i * kCounterBytes));
    }
    const auto alone = [&] { b_.CreateCall(tasks.task, {arguments, Int(b_, 0)}); };
    llvm::Value* const count = sizes_->TaskCount(tasks.worth.value_or(tasks.count), tasks.count);
    const auto together = [&] {
      CallBack(offsetof(codegen::Context, parallel), b_.getVoidTy(),
               {tasks.task, arguments, count});
    };
    if (tasks.count == 1) return alone();
    if (llvm::isa<llvm::Constant>(count)) return together();
    If(b_, b_.CreateICmpEQ(count, Size(1)), alone);
    If(b_, b_.CreateICmpNE(count, Size(1)), together);
  }

  void Copy(llvm::Value* from, ir::Value result) {
    b_.CreateMemCpy(Address(result), {}, from, {}, Size(result.type().exact_bytes()));
  }

  void CopyUnlessSame(llvm::Value* from, ir::Value result) {
    If(b_, b_.CreateICmpNE(from, Address(result)), [&] { Copy(from, result); });
  }

  // `buffers` are the body's. A carry that is updated in place is in its result from the start.
  void BeginLoop(const Instruction& loop, llvm::Value* buffers) {
    for (size_t i = 0; i < loop.operands.size(); ++i) Pass(Address(loop.operands[i]), buffers, i);
    for (const int64_t i : loop.schedule.in_place) {
      CopyUnlessSame(Address(loop.operands[i]), loop.results[i]);
      Pass(Address(loop.results[i]), buffers, i);
    }
  }

  // The other carries go to the result and to scratch by turns: to scratch where `turn` is odd.
  void EmitIteration(const Instruction& loop, llvm::Function* body, llvm::Value* buffers,
                     llvm::Value* turn) {
    const ir::Sizes spares = ControlFlowScratchOffsets(loop);
    llvm::Value* const odd = b_.CreateTrunc(turn, b_.getInt1Ty());
    std::vector<llvm::Value*> written;
    for (int64_t i = 0; IsCarry(loop, i); ++i) {
      llvm::Value* const result = Address(loop.results[i]);
      written.push_back(
          ir::Contains(loop.schedule.in_place, i)
              ? result
              : b_.CreateSelect(odd, b_.CreatePtrAdd(Scratch(loop), Size(spares[i])), result));
      Pass(written.back(), buffers, loop.operands.size() + i);
    }
    ReturnUnlessZero(b_.CreateCall(body, {Context(), buffers, Scratch(loop)}));
    for (size_t i = 0; i < written.size(); ++i) Pass(written[i], buffers, i);
  }

  // The turns count down, so that the last iteration's carries go to the results.
  void EmitScan(const Instruction& scan, llvm::Value* buffers) {
    const ir::Dim& length = LengthOf(scan);
    llvm::Function* const body = EmitRegions(scan)[0];
    BeginLoop(scan, buffers);
    For(b_, Size(length), [&](llvm::Value* trip) {
      llvm::Value* const remaining = b_.CreateSub(Size(length - 1), trip);
      llvm::Value* const time = scan.as<ir::Recurrence>().backwards ? remaining : trip;
      const auto pass_element = [&](ir::Value sequence, size_t position) {
        Pass(Advance(b_, Address(sequence), time,
                     Size(sequence.type().WithSize(0, 1).exact_bytes())),
             buffers, position);
      };
      for (size_t i = 0; i < scan.operands.size(); ++i) {
        if (IsSequence(scan, i)) pass_element(scan.operands[i], i);
      }
      for (size_t i = CarryCount(scan); i < scan.results.size(); ++i)
        pass_element(scan.results[i], scan.operands.size() + i);
      EmitIteration(scan, body, buffers, remaining);
    });
    // There may have been no iteration.
    for (int64_t i = 0; !length.constant() && IsCarry(scan, i); ++i)
      CopyUnlessSame(PointerAt(b_, buffers, i), scan.results[i]);
  }

  void EmitWhile(const Instruction& loop, llvm::Value* buffers) {
    llvm::Function* const body = EmitRegions(loop)[0];
    const int64_t most_trips =
        std::min(loop.as<ir::Repetition>().most_trips, llvm::maxIntN(IntType(b_)->getBitWidth()));
    BeginLoop(loop, buffers);
    const auto goes_on = [&](llvm::Value* trip) {
      llvm::Value* const holds = IsTrue(PointerAt(b_, buffers, 0));
      return most_trips == 0 ? holds
                             : b_.CreateAnd(holds, b_.CreateICmpSLT(trip, Int(b_, most_trips)));
    };
    While(b_, goes_on, [&](llvm::Value* trip) { EmitIteration(loop, body, buffers, trip); });
    for (int64_t i = 0; const ir::Value result : loop.results)
      CopyUnlessSame(PointerAt(b_, buffers, i++), result);
  }

  void EmitIf(const Instruction& branch, llvm::Value* buffers) {
    const std::vector<llvm::Function*> regions = EmitRegions(branch);
    PassOperandsAndResults(branch, buffers);
    llvm::Value* const taken =
        b_.CreateSelect(IsTrue(Address(branch.operands[0])), regions[0], regions[1]);
    ReturnUnlessZero(
        b_.CreateCall(regions[0]->getFunctionType(), taken, {Context(), buffers, Scratch(branch)}));
  }

  llvm::Value* IsTrue(llvm::Value* address) {
    return b_.CreateIsNotNull(b_.CreateLoad(b_.getInt8Ty(), address));
  }

  llvm::Value* CallExternal(llvm::Value* arguments) {
    return CallBack(offsetof(codegen::Context, call), b_.getInt32Ty(),
                    {Int(b_, numbering_.externals++), arguments});
  }

  // The test is generated, and only a failure is left to the runtime, which words it.
  void EmitCheck(const Instruction& check, llvm::Value* arguments) {
    const ir::Value holds = check.operands[1];
    llvm::Value* const all_hold =
        b_.CreateCall(AllTrueFunction(module_), {Address(holds), Size(ProductOf(holds.sizes()))});
    If(b_, b_.CreateNot(all_hold), [&] {
      PassOperandsAndResults(check, arguments);
      ReturnUnlessZero(CallExternal(arguments));
    });
  }

  // As for a check, the runtime is called only to word a failure.
  void EmitRange(const Instruction& range, llvm::Value* arguments) {
    const ir::Dim symbol = range.result().size(0);
    const auto wide = [&](const ir::Dim& size) { return sizes_->AsInt64(size); };
    llvm::Value* const count =
        Max(b_, b_.CreateLoad(b_.getInt64Ty(), Address(range.operands[0])), wide(0));
    b_.CreateStore(count, sizes_->AddressOf(symbol, b_));
    llvm::Value* fails = b_.CreateICmpSGT(count, wide(symbol.most()));
    for (const ir::Dim& slack : range.as<ir::Counting>().slacks)
      fails = b_.CreateOr(fails, b_.CreateICmpSLT(wide(slack), wide(0)));
    If(b_, fails, [&] {
      PassOperandsAndResults(range, arguments);
      ReturnUnlessZero(CallExternal(arguments));
    });
    llvm::Value* const numbers = Address(range.result());
    For(b_, b_.CreateTrunc(count, IntType(b_)), [&](llvm::Value* i) {
      b_.CreateStore(b_.CreateTrunc(i, b_.getInt32Ty()), b_.CreateGEP(b_.getInt32Ty(), numbers, i));
    });
  }

  void EmitLaunch(const Instruction& launch, llvm::Value* arguments) {
    CheckCancellation();
    if (launch.op == Op::kCheck) EmitCheck(launch, arguments);
    if (launch.op == Op::kCopy || launch.op == Op::kCheck)
      return Copy(Address(launch.operands[0]), launch.result());
    if (launch.op == Op::kRange) return EmitRange(launch, arguments);
    if (launch.op == Op::kScan) return EmitScan(launch, arguments);
    if (launch.op == Op::kWhile) return EmitWhile(launch, arguments);
    if (launch.op == Op::kIf) return EmitIf(launch, arguments);
    if (launch.op == Op::kParallel && (launch.schedule.tasks == 0 || serial_))
      return EmitPartsInTurn(launch, arguments);
    const size_t count = PassOperandsAndResults(launch, arguments);
    if (launch.schedule.scratch != 0) Pass(Scratch(launch), arguments, count);
    if (IsExternal(launch)) return ReturnUnlessZero(CallExternal(arguments));
    if (launch.op == Op::kParallel) {
      Pass(Context(), arguments, count + 1);
      llvm::Value* const status = b_.CreateConstGEP1_64(b_.getPtrTy(), arguments, count + 2);
      b_.CreateStore(b_.getInt32(0), status);
      Run(EmitPartsAsTasks(launch), arguments);
      return ReturnUnlessZero(b_.CreateLoad(b_.getInt32Ty(), status));
    }
    for (const Tasks& tasks : kernels_.For(launch, serial_, numbering_.symbols)) {
      const auto run = [&] { Run(tasks, arguments); };
      if (!tasks.copied_operand) {
        run();
        continue;
      }
      llvm::Value* const from = Address(launch.operands[*tasks.copied_operand]);
      If(b_, b_.CreateICmpNE(from, Address(launch.result())), run);
    }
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
  std::unique_ptr<SizeValues> sizes_;     // Likewise.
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
    Numbering numbering = {SymbolsOf(*function), probed};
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

std::vector<const Instruction*> ExternalLaunches(const ir::Function& function) {
  std::vector<const Instruction*> launches = ir::AllLaunches(function);
  std::erase_if(launches, [](const Instruction* launch) { return !IsExternal(*launch); });
  return launches;
}

}  // namespace kerf::codegen
