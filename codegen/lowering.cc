#include "codegen/lowering.h"

#include <utility>

#include "codegen/nest_builder.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;

void Append(LoopNest nest, const ir::Function& body, LoopKernel& kernel) {
  CollapseLoops(nest);
  const size_t scratch = body.parameters().size() + body.results().size();
  AppendWithSplitReduction(std::move(nest), static_cast<int>(scratch), kernel);
}

// A nest for each part, so that no element has to ask which part it is in.
void LowerConcatenate(const ir::Function& body, const Instruction& concatenate,
                      LoopKernel& kernel) {
  const int64_t axis = concatenate.attributes.axes[0];
  int64_t start = 0;
  for (const Value part : concatenate.operands) {
    NestBuilder nest(body, part.shape(), {});
    Index index = nest.counters();
    index[axis].constant = std::exchange(start, start + part.shape()[axis]);
    nest.Write(0, index, nest.Element(part, nest.counters()));
    Append(std::move(nest).Finish(), body, kernel);
  }
}

void LowerScatterAdd(const ir::Function& body, const Instruction& scatter, LoopKernel& kernel) {
  const Value table = scatter.result();
  NestBuilder clear(body, table.shape(), {});
  clear.Write(0, clear.counters(), clear.Constant(Array::Zeros({}, table.dtype())));
  Append(std::move(clear).Finish(), body, kernel);

  NestBuilder add(body, scatter.operands[0].shape(), {});
  const Index place = add.LookUp(scatter, table.shape(), add.counters());
  add.Write(0, place, add.Element(scatter.operands[0], add.counters()));
  LoopNest nest = std::move(add).Finish();
  nest.scatters = true;
  Append(std::move(nest), body, kernel);
}

void LowerSharedLoop(const ir::Function& body, LoopKernel& kernel) {
  Shape domain = body.results()[0].shape();
  ir::Dims reduced;
  for (const Instruction& instruction : body.instructions()) {
    if (!IsReduction(instruction.op)) continue;
    domain = instruction.operands[0].shape();
    reduced = instruction.attributes.axes;
  }
  NestBuilder nest(body, domain, reduced);
  const Index& all = nest.counters();
  for (size_t i = 0; i < body.results().size(); ++i) {
    const Instruction& root = *body.results()[i].producer();
    if (IsReduction(root.op)) {
      nest.Write(i, Pick(all, ir::AxesBesides(std::ssize(domain), reduced)),
                 nest.Element(root.operands[0], all), root.op);
    } else {
      nest.Write(i, all, nest.Element(root.result(), all));
    }
  }
  Append(std::move(nest).Finish(), body, kernel);
}

}  // namespace

LoopKernel LowerToLoops(const ir::Function& body) {
  LoopKernel kernel;
  const Instruction& last = body.instructions().back();
  if (last.op == Op::kConcatenate) {
    LowerConcatenate(body, last, kernel);
  } else if (last.op == Op::kScatterAdd) {
    LowerScatterAdd(body, last, kernel);
  } else {
    LowerSharedLoop(body, kernel);
  }
  return kernel;
}

}  // namespace kerf::codegen
