#include "codegen/attention_calls.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>

#include "codegen/routine_calls.h"
#include "codegen/routines/attention.h"
#include "ir/attention.h"
#include "ir/buffer.h"
#include "ir/index_map.h"

namespace kerf::routines {
extern const std::string_view kAttention32, kAttention64;
}

namespace kerf::codegen {
namespace {

using routines::Attention;
using routines::View;

// On a machine without vectors, LLVM takes the narrowest routine's apart.
int64_t RoutineLanes(const Machine& machine) {
  return std::max<int64_t>(machine.Lanes(DType::kFloat32), 4);
}

struct Work {
  Work(const ir::Function& body, const Machine& machine)
      : op(body.instructions().back()), in(ir::AttentionInputs::Of(op.op, op.operands)) {
    const bool is_gradient = op.op == ir::Op::kAttentionGrad;
    const int64_t lanes = RoutineLanes(machine), key_heads = in.key.shape()[2];
    const ir::Dim queries = in.query.size(1) * (in.query.shape()[2] / key_heads);
    const ir::Dim heads = in.query.size(0) * key_heads;
    const int64_t depths =
        (ir::CeilDivide(in.key.shape()[3], lanes) + ir::CeilDivide(in.value.shape()[3], lanes)) *
        lanes;
    items = is_gradient ? heads : heads * CeilDivide(queries, routines::kQueryVectors * lanes);
    worth = FloorDivide(heads * CeilDivide(queries, lanes) * in.key.size(1) * depths,
                        machine.costs.least_instructions_per_task);
    scratch_bytes = ir::AlignedBytes(
        routines::AttentionScratchBytes(lanes, depths, is_gradient ? in.key.bounds()[1] : 0));
  }

  const ir::Instruction& op;
  const ir::AttentionInputs in;
  ir::Dim items, worth;   // The latter in tasks.
  int64_t scratch_bytes;  // Of a task.
};

// Fills the routine's structures in, on the stack of a task.
class Description {
 public:
  Description(Builder& b, llvm::Value* memory, llvm::Value* arguments, SizeValues& sizes)
      : b_(b), memory_(memory), arguments_(arguments), sizes_(sizes) {}

  static size_t BytesFor(const Work& work) {
    return sizeof(Attention) + work.in.modifiers.size() * sizeof(View);
  }

  void Write(const Work& work) {
    const auto& [query, key, value, position, modifiers] = work.in;
    const auto& how = work.op.as<ir::Attending>();
    Set(offsetof(Attention, queries), query.size(1));
    Set(offsetof(Attention, keys), key.size(1));
    Set(offsetof(Attention, heads), query.size(2));
    Set(offsetof(Attention, key_heads), key.size(2));
    Set(offsetof(Attention, depth), key.size(3));
    Set(offsetof(Attention, value_depth), value.size(3));
    Store(offsetof(Attention, scale), llvm::ConstantFP::get(b_.getDoubleTy(), how.scale));
    Store(offsetof(Attention, dropout), llvm::ConstantFP::get(b_.getDoubleTy(), how.dropout));
    Set(offsetof(Attention, causal), how.causal);
    Set(offsetof(Attention, window), how.window);
    Set(offsetof(Attention, averages), how.averages);
    SetView(offsetof(Attention, query), query);
    SetView(offsetof(Attention, key), key);
    SetView(offsetof(Attention, value), value);
    SetView(offsetof(Attention, position), position);
    WriteModifiers(modifiers);
    if (work.op.op == ir::Op::kAttentionGrad) {
      auto record = work.op.operands.end() - ir::kAttentionRecords;
      for (const size_t member : {offsetof(Attention, y), offsetof(Attention, largest),
                                  offsetof(Attention, total), offsetof(Attention, dy)}) {
        SetView(member, *record++);
      }
    }
    for (int64_t i = 0; i < std::ssize(work.op.results); ++i) {
      SetPointerAt(b_, At(offsetof(Attention, results)), i,
                   PointerAt(b_, arguments_, std::ssize(work.op.operands) + i));
    }
  }

 private:
  llvm::Value* At(size_t offset) { return b_.CreateConstGEP1_64(b_.getInt8Ty(), memory_, offset); }
  void Store(size_t offset, llvm::Value* word) { b_.CreateStore(word, At(offset)); }
  void Set(size_t offset, const ir::Dim& number) { Store(offset, sizes_.AsInt64(number)); }

  void SetView(size_t offset, ir::Value view) {
    ir::Value base = view;
    while (base.producer() != nullptr) base = base.producer()->operands[0];
    const std::optional<ir::Addressing> place = AddressingOf(view, base);
    if (!place) throw Error("attention reads its operands through views alone");
    llvm::Value* const buffer =
        PointerAt(b_, arguments_, static_cast<int64_t>(base.function().PositionOf(base)));
    Store(offset, Advance(b_, buffer, sizes_(place->offset), Int(b_, ByteSize(view.dtype()))));
    for (size_t axis = 0; axis < std::size(View().strides); ++axis) {
      Set(offset + offsetof(View, strides) + axis * sizeof(int64_t),
          axis < place->strides.size() ? place->strides[axis] : 0);
    }
  }

  void WriteModifiers(const std::vector<ir::Value>& modifiers) {
    size_t next = sizeof(Attention);
    Store(offsetof(Attention, modifiers), At(next));
    for (const auto& [dtype, member] :
         {std::pair(DType::kBool, offsetof(Attention, mask_count)),
          std::pair(DType::kFloat32, offsetof(Attention, bias_count))}) {
      Set(member, std::ranges::count(modifiers, dtype, &ir::Value::dtype));
      for (const ir::Value x : modifiers) {
        if (x.dtype() == dtype) SetView(std::exchange(next, next + sizeof(View)), x);
      }
    }
    for (const ir::Value x : modifiers) {
      if (x.dtype() == DType::kInt32) SetView(offsetof(Attention, seeds), x);
    }
  }

  Builder& b_;
  llvm::Value *memory_, *arguments_;
  SizeValues& sizes_;
};

}  // namespace

ir::AttentionPlan PlanAttention(const ir::Function& body, const Machine& machine) {
  const Work work(body, machine);
  return {std::clamp<int64_t>(std::min(work.worth.most(), work.items.most()), 1, machine.threads)};
}

int64_t ScratchBytes(const ir::Function& body, const ir::AttentionPlan& plan,
                     const Machine& machine) {
  return plan.tasks * Work(body, machine).scratch_bytes;
}

Tasks EmitAttention(const ir::Function& body, const ir::AttentionPlan& plan,
                    const Destination& to) {
  const Work work(body, to.machine);
  Builder b(to.module.getContext());
  const std::string name = fmt::format("{}_{}x{}", Name(work.op.op), RoutineLanes(to.machine),
                                       to.machine.vector_registers > 16 ? 32 : 16);
  llvm::Function* const task = BeginTask(b, to.module, "attention");
  llvm::Value *const arguments = task->getArg(0), *const index = task->getArg(1);
  llvm::Value* const description = b.CreateAlloca(
      llvm::ArrayType::get(b.getInt64Ty(), Description::BytesFor(work) / sizeof(int64_t)));
  SizeValues sizes(b, to.symbols);
  Description(b, description, arguments, sizes).Write(work);
  llvm::Value* const scratch = Advance(
      b, PointerAt(b, arguments, std::ssize(body.parameters()) + std::ssize(body.results())), index,
      sizes(work.scratch_bytes));
  const auto call = [&](llvm::Value* item) {
    CallRoutine(b, {routines::kAttention32, routines::kAttention64}, name,
                {description, item, scratch}, to);
  };
  // The program may have been planned for more threads. Under a causal mask, items differ in
  // length.
  const int64_t tasks = std::min<int64_t>(plan.tasks, to.machine.threads);
  tasks == 1 ? For(b, sizes(work.items), call)
             : ForClaimed(b, sizes.TaskCount(work.worth, tasks), sizes(work.items), call);
  b.CreateRetVoid();
  return {.task = task, .count = tasks, .are_balanced = tasks > 1, .worth = work.worth};
}

}  // namespace kerf::codegen
