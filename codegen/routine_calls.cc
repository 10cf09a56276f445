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
    const ir::Sizes shape = op.operands[0].sizes();
    const auto* running = std::get_if<ir::Running>(&op.attributes);
    const int64_t axis = running != nullptr ? running->axis : std::ssize(shape) - 1;
    slices = ir::ProductOf({shape.begin(), shape.begin() + axis});
    length = shape[axis];
    count = running != nullptr ? ir::StridesOf(shape)[axis] : op.result().sizes().back();
    const bool sorts = running == nullptr;
    operand_elements = sorts ? length : length * count;
    result_elements = sorts ? count : length * count;
    reversed = running != nullptr ? running->backwards : op.as<ir::Ordering>().descending;
    scratch_bytes = ir::AlignedBytes(running != nullptr
                                         ? routines::CumulativeScratchBytes(count.most())
                                         : routines::SortScratchBytes(length.most(), count.most()));
  }

  ir::Dim slices, length, count;
  ir::Dim operand_elements, result_elements;  // Of a slice.
  bool reversed;
  int64_t scratch_bytes;  // Of a task.
};

llvm::Function* LinkRoutine(std::string_view bitcode, const std::string& name,
                            llvm::FunctionType* type, const Destination& to) {
  llvm::Module& module = to.module;
  const std::string own_name = name + '.' + to.machine.cpu;
  if (llvm::Function* const linked = module.getFunction(own_name)) return linked;
  std::unique_ptr<llvm::Module> all = llvm::cantFail(
      llvm::getLazyBitcodeModule(llvm::MemoryBufferRef(bitcode, "routines"), module.getContext()));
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

void CallRoutine(Builder& b, std::string_view bitcode, std::string_view name,
                 const std::vector<llvm::Value*>& arguments, const Destination& to) {
  std::vector<llvm::Type*> types;
  for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
  b.CreateCall(LinkRoutine(bitcode, fmt::format("{}{}", kRoutinePrefix, name),
                           llvm::FunctionType::get(b.getVoidTy(), types, false), to),
               arguments);
}

ir::RoutinePlan PlanRoutine(const ir::Function& body, const Machine& machine) {
  const ir::Instruction& op = body.instructions().back();
  const int64_t worthwhile =
      op.operands[0].type().size() / machine.costs.least_instructions_per_task;
  return {
      std::clamp<int64_t>(std::min(worthwhile, Arguments(op).slices.most()), 1, machine.threads)};
}

int64_t ScratchBytes(const ir::Function& body, const ir::RoutinePlan& plan) {
  return plan.tasks * Arguments(body.instructions().back()).scratch_bytes;
}

Tasks EmitRoutine(const ir::Function& body, const ir::RoutinePlan& plan, const Destination& to) {
  const ir::Instruction& op = body.instructions().back();
  const Arguments given(op);
  Builder b(to.module.getContext());
  const std::string name =
      fmt::format("{}_{}", Name(op.op), InfoOf(op.operands[0].dtype()).mnemonic);
  llvm::Function* const task = BeginTask(b, to.module, "slices");
  SizeValues sizes(b, to.symbols);
  const auto part = [&](int buffer, llvm::Value* which, const ir::Dim& count, DType dtype) {
    const ir::Dim bytes = count * static_cast<int64_t>(ByteSize(dtype));
    return Advance(b, PointerAt(b, task->getArg(0), buffer), which, sizes(bytes));
  };
  const auto call = [&](llvm::Value* slice) {
    CallRoutine(b, routines::kBitcode, name,
                {part(0, slice, given.operand_elements, op.operands[0].dtype()),
                 part(1, slice, given.result_elements, op.result().dtype()),
                 part(2, task->getArg(1), given.scratch_bytes, DType::kUInt8), sizes(given.length),
                 sizes(given.count), b.getInt64(given.reversed)},
                to);
  };
  If(b, b.CreateIsNotNull(sizes(given.count)),
     [&] { ForShare(b, task->getArg(1), sizes(plan.tasks), sizes(given.slices), call); });
  b.CreateRetVoid();
  return {task, plan.tasks};
}

}  // namespace kerf::codegen
