#include "codegen/routine_calls.h"

#include <fmt/format.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Linker/Linker.h>

#include <algorithm>

#include "codegen/control_flow.h"
#include "codegen/routines/routines.h"
#include "ir/buffer.h"
#include "kerf/base/error.h"

namespace kerf::routines {
extern const std::string_view kBitcode;
}

namespace kerf::codegen {
namespace {

// See routines::Routine.
struct Arguments {
  explicit Arguments(const ir::Instruction& op) {
    const Shape& shape = op.operands[0].shape();
    const auto* running = std::get_if<ir::Running>(&op.attributes);
    const int64_t axis = running != nullptr ? running->axis : std::ssize(shape) - 1;
    slices = ElementCount({shape.begin(), shape.begin() + axis});
    length = shape[axis];
    count = running != nullptr ? ir::RowMajorStrides(shape)[axis] : op.result().shape().back();
    reversed = running != nullptr ? running->backwards : op.as<ir::Ordering>().descending;
    scratch_bytes =
        ir::AlignedBytes(running != nullptr ? routines::CumulativeScratchBytes(count)
                                            : routines::SortScratchBytes(length, count));
  }

  int64_t slices, length, count;
  bool reversed;
  int64_t scratch_bytes;  // Of a task.
};

llvm::Function* Link(const std::string& name, llvm::FunctionType* type, llvm::Module& module) {
  if (llvm::Function* const linked = module.getFunction(name)) return linked;
  const llvm::MemoryBufferRef bitcode(routines::kBitcode, "routines");
  std::unique_ptr<llvm::Module> all =
      llvm::cantFail(llvm::getLazyBitcodeModule(bitcode, module.getContext()));
  all->setTargetTriple(module.getTargetTriple());
  all->setDataLayout(module.getDataLayout());
  module.getOrInsertFunction(name, type);
  if (llvm::Linker::linkModules(module, std::move(all), llvm::Linker::LinkOnlyNeeded) ||
      module.getFunction(name)->isDeclaration()) {
    throw Error(fmt::format("There is no routine {}: run legalize first.", name));
  }
  llvm::Function* const routine = module.getFunction(name);
  routine->setLinkage(llvm::Function::InternalLinkage);
  return routine;
}

}  // namespace

ir::RoutinePlan PlanRoutine(const ir::Function& body, const Machine& machine) {
  const ir::Instruction& op = body.instructions().back();
  const int64_t worthwhile =
      op.operands[0].type().size() / machine.costs.least_instructions_per_task;
  return {std::clamp<int64_t>(std::min(worthwhile, Arguments(op).slices), 1, machine.threads)};
}

int64_t ScratchBytes(const ir::Function& body, const ir::RoutinePlan& plan) {
  return plan.tasks * Arguments(body.instructions().back()).scratch_bytes;
}

Tasks EmitRoutine(const ir::Function& body, const ir::RoutinePlan& plan, llvm::Module& module) {
  const ir::Instruction& op = body.instructions().back();
  const Arguments given(op);
  Builder b(module.getContext());
  llvm::Type *const pointer = b.getPtrTy(), *const number = b.getInt64Ty();
  llvm::Function* const routine = Link(
      fmt::format("{}{}_{}", kRoutinePrefix, Name(op.op), InfoOf(op.operands[0].dtype()).mnemonic),
      llvm::FunctionType::get(b.getVoidTy(), {pointer, pointer, pointer, number, number, number},
                              false),
      module);

  llvm::Function* const task = BeginTask(b, module, "slices");
  const auto part = [&](int buffer, llvm::Value* which, int64_t bytes) {
    return Advance(b, PointerAt(b, task->getArg(0), buffer), which, bytes);
  };
  ForShare(b, task->getArg(1), plan.tasks, given.slices, [&](llvm::Value* slice) {
    b.CreateCall(routine, {part(0, slice, op.operands[0].type().bytes() / given.slices),
                           part(1, slice, op.result().type().bytes() / given.slices),
                           part(2, task->getArg(1), given.scratch_bytes), b.getInt64(given.length),
                           b.getInt64(given.count), b.getInt64(given.reversed)});
  });
  b.CreateRetVoid();
  return {task, plan.tasks};
}

}  // namespace kerf::codegen
