#include "codegen/lowering.h"

#include <utility>

#include "codegen/elements.h"
#include "kerf/ir/error.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

void Append(Elements nest, LoopKernel& kernel) {
  const int scratch = nest.ScratchBuffer();
  AppendWithSplitReduction(std::move(nest).Finish(), scratch, kernel);
}

// A nest for each part, so that no element has to ask which part it is in.
void LowerConcatenate(const ir::Function& body, const Instruction& concatenate,
                      LoopKernel& kernel) {
  const int64_t axis = concatenate.attributes.axes[0];
  int64_t start = 0;
  for (const Value part : concatenate.operands) {
    Elements nest(body, LoopsOver(part.shape()));
    Index index = nest.counters();
    index[axis].constant = std::exchange(start, start + part.shape()[axis]);
    nest.Write(0, index, nest.At(part, nest.counters()));
    Append(std::move(nest), kernel);
  }
}

void LowerScatterAdd(const ir::Function& body, const Instruction& scatter, LoopKernel& kernel) {
  const Value table = scatter.result();
  Elements clear(body, LoopsOver(table.shape()));
  clear.Write(0, clear.counters(), clear.Constant(0, table.dtype()));
  Append(std::move(clear), kernel);

  Elements add(body, LoopsOver(scatter.operands[0].shape()));
  const Index place = add.InTable(scatter, table.shape(), add.counters());
  add.Write(0, place, add.At(scatter.operands[0], add.counters()));
  add.nest().scatters = true;
  Append(std::move(add), kernel);
}

// Into panels: a layout with one tiled axis. The loops follow the result through memory, and leave
// the padding of the last panel as it is, since nothing reads it.
void LowerReorder(const ir::Function& body, const Instruction& reorder, LoopKernel& kernel) {
  const ir::Type& packed = reorder.result().type();
  if (packed.layout.blocks.size() != 1) throw Error("loops reorder only into panels");
  const auto [axis, width] = packed.layout.blocks[0];
  for (const Run& run : Runs(packed.shape[axis], width)) {
    Shape panels = packed.shape;
    panels[axis] = run.count;
    Elements nest(body, LoopsOver(ir::Join(ir::Pick(panels, packed.layout.order), {run.size})));
    Index index = Pick(nest.counters(), ir::InversePermutation(packed.layout.order));
    index[axis] = index[axis] * width + nest.counters().back() + run.first;
    nest.Write(0, index, nest.At(reorder.result(), index));
    Append(std::move(nest), kernel);
  }
}

void LowerSharedLoop(const ir::Function& body, LoopKernel& kernel) {
  Shape domain = body.results()[0].shape();
  ir::Dims reduced;
  for (const Instruction& instruction : body.instructions()) {
    if (!IsReduction(instruction.op)) continue;
    domain = instruction.operands[0].shape();
    reduced = instruction.attributes.axes;
  }
  Elements nest(body, LoopsOver(domain, reduced));
  const Index& all = nest.counters();
  for (size_t i = 0; i < body.results().size(); ++i) {
    const Instruction& root = *body.results()[i].producer();
    if (IsReduction(root.op)) {
      nest.Write(i, Pick(all, ir::AxesBesides(std::ssize(domain), reduced)),
                 nest.At(root.operands[0], all), kAlways, root.op);
    } else {
      nest.Write(i, all, nest.At(root.result(), all));
    }
  }
  Append(std::move(nest), kernel);
}

}  // namespace

LoopKernel LowerToLoops(const ir::Function& body) {
  LoopKernel kernel;
  const Instruction& last = body.instructions().back();
  if (last.op == Op::kConcatenate) {
    LowerConcatenate(body, last, kernel);
  } else if (last.op == Op::kScatterAdd) {
    LowerScatterAdd(body, last, kernel);
  } else if (last.op == Op::kReorder) {
    LowerReorder(body, last, kernel);
  } else {
    LowerSharedLoop(body, kernel);
  }
  return kernel;
}

}  // namespace kerf::codegen
