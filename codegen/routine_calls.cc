#include "codegen/routine_calls.h"

#include <fmt/format.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Linker/Linker.h>

#include <algorithm>

#include "base/tokenizer.h"
#include "codegen/control_flow.h"
#include "codegen/routines/routines.h"
#include "ir/buffer.h"
#include "kerf/base/error.h"

namespace kerf::routines {
extern const std::string_view kRoutines32, kRoutines64, kStrings32, kStrings64;
}

namespace kerf::codegen {
namespace {

// What a routine is given for each slice: the parts, a task's scratch, and the numbers.
struct Arguments {
  // Of an operand or the result, with so many elements in each slice. Zero gives all of it to each.
  struct Part {
    ir::Value of;
    ir::Dim elements;
  };

  Bitcode bitcode;
  ir::Dim slices;
  std::vector<Part> parts;  // The result's is last.
  ir::Sizes numbers;
  int64_t scratch_bytes = 0;
  int64_t instructions = 0;  // Roughly, for all the slices.
};

// See routines::Routine.
Arguments AlongAxis(const ir::Instruction& op) {
  const ir::Value x = op.operands[0];
  const ir::Sizes shape = x.sizes();
  const auto* running = std::get_if<ir::Running>(&op.attributes);
  const bool sorts = running == nullptr;
  const int64_t axis = sorts ? x.rank() - 1 : running->axis;
  const ir::Dim& length = shape[axis];
  const ir::Dim count = sorts ? op.result().sizes().back() : ir::StridesOf(shape)[axis];
  const bool reversed = sorts ? op.as<ir::Ordering>().descending : running->backwards;
  return {{routines::kRoutines32, routines::kRoutines64},
          ir::ProductOf({shape.begin(), shape.begin() + axis}),
          {{x, sorts ? length : length * count}, {op.result(), sorts ? count : length * count}},
          {length, count, int64_t{reversed}},
          ir::AlignedBytes(sorts ? routines::SortScratchBytes(length.most(), count.most())
                                 : routines::CumulativeScratchBytes(count.most())),
          x.type().size()};
}

// See routines/strings.cc.
Arguments OnEachString(const ir::Instruction& op) {
  constexpr int64_t kPerToken = 32, kTokensInText = 32;
  const std::vector<ir::Value>& in = op.operands;
  const ir::Value each = in[op.op == ir::Op::kSubstring ? 1 : 0];
  Arguments given = {.bitcode = {routines::kStrings32, routines::kStrings64},
                     .slices = ir::ProductOf(each.sizes()),
                     .instructions = each.type().size() * kPerToken};
  if (op.op == ir::Op::kHash) {
    given.parts = {{each, 1}, {in.back(), 0}, {op.result(), 1}};
    given.numbers = {std::ssize(in) - 1};
  } else if (op.op == ir::Op::kSubstring) {
    given.parts = {{in[0], 0}, {each, 1}, {in[2], 1}, {op.result(), 1}};
    given.numbers = {in[0].size(0)};
  } else {
    const auto& how = op.as<ir::Tokenizing>();
    const ir::Dim length = op.result().sizes().back();
    given.parts = {{each, 1}, {in[1], 0}, {in[2], 0}, {op.result(), length}};
    given.numbers = {in[1].size(0),        in[2].size(0), length,     how.rules,
                     int64_t{how.tallies}, how.unknown,   how.longest};
    given.scratch_bytes = ir::AlignedBytes(text::Tokenizer::ScratchBytes(how.longest));
    if (length != 1 || how.tallies) given.instructions *= kTokensInText;
  }
  return given;
}

Arguments ArgumentsIn(const ir::Function& body) {
  const ir::Instruction& op = body.instructions().back();
  return Has(op.op, ir::kArithmetic) ? AlongAxis(op) : OnEachString(op);
}

llvm::Function* LinkRoutine(const Bitcode& bitcode, const std::string& name,
                            llvm::FunctionType* type, const Destination& to) {
  llvm::Module& module = to.module;
  const std::string own_name = name + '.' + to.machine.cpu;
  if (llvm::Function* const linked = module.getFunction(own_name)) return linked;
  const bool is_wide = module.getDataLayout().getPointerSize() == sizeof(int64_t);
  std::unique_ptr<llvm::Module> all = llvm::cantFail(llvm::getLazyBitcodeModule(
      llvm::MemoryBufferRef(is_wide ? bitcode.wide : bitcode.narrow, "routines"),
      module.getContext()));
  llvm::cantFail(all->materializeMetadata());
  all->getOrInsertModuleFlagsMetadata()->eraseFromParent();  // They are another target's.
  all->setTargetTriple(module.getTargetTriple());
  all->setDataLayout(module.getDataLayout());
  const size_t earlier = module.size();
  module.getOrInsertFunction(name, type);
  if (llvm::Linker::linkModules(module, std::move(all), llvm::Linker::LinkOnlyNeeded) ||
      module.getFunction(name)->isDeclaration()) {
    throw Error(fmt::format("There is no routine {}: run legalize first.", name));
  }
  llvm::Function* const routine = module.getFunction(name);
  routine->setName(own_name);
  for (llvm::Function& function : llvm::drop_begin(module, earlier)) {
    if (function.isDeclaration()) continue;
    function.setLinkage(llvm::Function::InternalLinkage);
    function.setComdat(nullptr);
    if (&function != routine) function.setName(own_name + ".part");
    function.removeFnAttr("tune-cpu");
    UseWholeVectors(function, to.machine.vector_bytes);
  }
  return routine;
}

}  // namespace

void CallRoutine(Builder& b, const Bitcode& bitcode, std::string_view name,
                 std::vector<llvm::Value*> arguments, const Destination& to) {
  std::vector<llvm::Type*> types;
  for (llvm::Value*& argument : arguments) {
    if (argument->getType()->isIntegerTy()) argument = b.CreateSExt(argument, b.getInt64Ty());
    types.push_back(argument->getType());
  }
  b.CreateCall(LinkRoutine(bitcode, fmt::format("{}{}", kRoutinePrefix, name),
                           llvm::FunctionType::get(b.getVoidTy(), types, false), to),
               arguments);
}

ir::RoutinePlan PlanRoutine(const ir::Function& body, const Machine& machine) {
  const Arguments given = ArgumentsIn(body);
  const int64_t worthwhile = given.instructions / machine.costs.least_instructions_per_task;
  return {std::clamp<int64_t>(std::min(worthwhile, given.slices.most()), 1, machine.threads)};
}

int64_t ScratchBytes(const ir::Function& body, const ir::RoutinePlan& plan) {
  return plan.tasks * ArgumentsIn(body).scratch_bytes;
}

Tasks EmitRoutine(const ir::Function& body, const ir::RoutinePlan& plan, const Destination& to) {
  const ir::Instruction& op = body.instructions().back();
  const Arguments given = ArgumentsIn(body);
  Builder b(to.module.getContext());
  const std::string name =
      fmt::format("{}_{}", Name(op.op), InfoOf(op.operands[0].dtype()).mnemonic);
  llvm::Function* const task = BeginTask(b, to.module, "slices");
  SizeValues sizes(b, to.symbols);
  const auto place = [&](size_t buffer, llvm::Value* which, const ir::Dim& bytes) {
    return Advance(b, PointerAt(b, task->getArg(0), static_cast<int>(buffer)), which, sizes(bytes));
  };
  const auto call = [&](llvm::Value* slice) {
    std::vector<llvm::Value*> arguments;
    for (const auto& [value, elements] : given.parts) {
      const auto width = static_cast<int64_t>(ByteSize(value.dtype()));
      arguments.push_back(place(body.PositionOf(value), slice, elements * width));
    }
    arguments.push_back(given.scratch_bytes == 0 ? llvm::ConstantPointerNull::get(b.getPtrTy())
                                                 : place(body.parameters().size() + 1,
                                                         task->getArg(1), given.scratch_bytes));
    for (const ir::Dim& number : given.numbers) arguments.push_back(sizes.AsInt64(number));
    CallRoutine(b, given.bitcode, name, arguments, to);
  };
  If(b, b.CreateIsNotNull(sizes(given.parts.back().elements)),
     [&] { ForShare(b, task->getArg(1), sizes(plan.tasks), sizes(given.slices), call); });
  b.CreateRetVoid();
  return {task, plan.tasks};
}

}  // namespace kerf::codegen
