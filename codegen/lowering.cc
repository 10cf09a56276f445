#include "codegen/lowering.h"

#include <algorithm>
#include <utility>

#include "codegen/elements.h"
#include "ir/reduction.h"
#include "kerf/base/error.h"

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
  const int64_t axis = concatenate.axes()[0];
  ir::Dim start = 0;
  for (const Value part : concatenate.operands) {
    Elements nest(body, LoopsOver(part.sizes()));
    Index index = nest.counters();
    index[axis] = index[axis] + nest.Size(std::exchange(start, start + part.size(axis)));
    nest.Write(0, index, nest.At(part, nest.counters()));
    Append(std::move(nest), kernel);
  }
}

// A row's updates are added one after another, so many of them lose digits in float32. Summing them
// in a table of doubles costs little if that is small beside the updates.
bool SumsInFloat64(const Instruction& scatter) {
  constexpr int64_t kFewestUpdates = 1024, kFewestUpdatesPerRow = 8;
  const int64_t updates = scatter.operands[1].type().size();
  return scatter.op == Op::kScatterAdd && scatter.result().dtype() == DType::kFloat32 &&
         scatter.operands[2].type().size() >= kFewestUpdates &&
         updates >= kFewestUpdatesPerRow * scatter.result().type().size();
}

// The first nest of an op that then changes some elements of its first operand.
void CopyFirstOperand(const ir::Function& body, const Instruction& op, LoopKernel& kernel) {
  const Value whole = op.operands[0];
  Elements copy(body, LoopsOver(whole.sizes()));
  copy.Write(0, copy.counters(), copy.At(whole, copy.counters()));
  if (whole.producer() == nullptr) copy.nest().copied_operand = copy.ParameterBuffer(whole);
  Append(std::move(copy), kernel);
}

void LowerUpdateSlice(const ir::Function& body, const Instruction& update, LoopKernel& kernel) {
  CopyFirstOperand(body, update, kernel);
  const Value part = update.operands[1];
  Elements write(body, LoopsOver(part.sizes()));
  const Index place = write.InWhole(update, part.sizes(), write.counters());
  write.Write(0, place, write.At(part, write.counters()));
  Append(std::move(write), kernel);
}

void LowerScatter(const ir::Function& body, const Instruction& scatter, LoopKernel& kernel) {
  const Value updates = scatter.operands[1];
  const ir::Sizes table = scatter.result().sizes();
  const bool widens = SumsInFloat64(scatter);
  const DType dtype = widens ? DType::kFloat64 : updates.dtype();
  const auto store = [&](Elements& nest, const Index& place, int element) {
    if (!widens) return nest.Write(0, place, element);
    nest.nest().stores.push_back({nest.ScratchBuffer(), nest.Position(place, table),
                                  nest.Apply(Op::kConvert, dtype, {element})});
  };
  if (widens) {
    Elements widen(body, LoopsOver(table));
    store(widen, widen.counters(), widen.At(scatter.operands[0], widen.counters()));
    Append(std::move(widen), kernel);
  } else {
    CopyFirstOperand(body, scatter, kernel);
  }

  Elements add(body, LoopsOver(updates.sizes()));
  const Index place = add.InTable(scatter, add.counters());
  store(add, place, add.At(updates, add.counters()));
  add.nest().scatters = true;
  if (scatter.op != Op::kScatterSet) add.nest().scatter_combiner = ir::Combiner(scatter.op);
  Append(std::move(add), kernel);
  if (!widens) return;

  kernel.scratch_bytes = ir::Type::Of(dtype, table).bytes();
  Elements narrow(body, LoopsOver(table));
  const int sum =
      narrow.Load(narrow.ScratchBuffer(), dtype, narrow.Position(narrow.counters(), table));
  narrow.Write(0, narrow.counters(), narrow.Apply(Op::kConvert, updates.dtype(), {sum}));
  Append(std::move(narrow), kernel);
}

// Into panels: a layout with one tiled axis, and perhaps a second in words. The loops follow the
// result through memory, and leave the padding of the last panel as it is, since nothing reads it.
void LowerReorder(const ir::Function& body, const Instruction& reorder, LoopKernel& kernel) {
  const ir::Type& packed = reorder.result().type();
  const std::vector<ir::Layout::Block>& blocks = packed.layout.blocks;
  if (blocks.empty()) throw Error("loops reorder only into panels");
  const auto [axis, width] = blocks[0];
  const auto [depth, terms] = blocks.size() > 1 ? blocks[1] : ir::Layout::Block{axis, 1};
  if (blocks.size() > 2 ||
      (terms > 1 && !ir::Contains({2, 4}, static_cast<int64_t>(ByteSize(packed.dtype, terms)))) ||
      !IsMultiple(packed.sizes()[depth], terms))
    throw Error("loops reorder only into panels of elements or of words");
  for (const Run& run : Runs(packed.sizes()[axis], width)) {
    ir::Sizes panels = packed.sizes();
    panels[depth] = FloorDivide(panels[depth], terms);
    panels[axis] = run.count;
    Elements nest(body,
                  LoopsOver(ir::Join<ir::Dim>(ir::Pick(panels, packed.layout.order), {run.size})));
    Index index = Pick(nest.counters(), ir::InversePermutation(packed.layout.order));
    index[axis] = index[axis] * width + nest.counters().back() + run.first;
    index[depth] = index[depth] * terms;
    const Affine place = nest.Divide(nest.Position(index, packed), terms).first;
    const int exists = nest.Inside(index[axis], packed.sizes()[axis]);
    std::vector<int> elements;
    for (; std::ssize(elements) < terms; ++index[depth].constant)
      elements.push_back(nest.At(reorder.result(), index, exists));
    nest.nest().stores.push_back(
        {nest.ResultBuffer(0), place, terms > 1 ? nest.Word(elements) : elements[0]});
    Append(std::move(nest), kernel);
  }
}

void LowerSharedLoop(const ir::Function& body, LoopKernel& kernel) {
  ir::Sizes domain = body.results()[0].sizes();
  ir::Dims reduced;
  for (const Instruction& instruction : body.instructions()) {
    if (!IsReduction(instruction.op)) continue;
    domain = instruction.operands[0].sizes();
    reduced = instruction.axes();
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
  } else if (Has(last.op, ir::kScatter)) {
    LowerScatter(body, last, kernel);
  } else if (last.op == Op::kUpdateSlice) {
    LowerUpdateSlice(body, last, kernel);
  } else if (last.op == Op::kReorder) {
    LowerReorder(body, last, kernel);
  } else {
    LowerSharedLoop(body, kernel);
  }
  return kernel;
}

}  // namespace kerf::codegen
