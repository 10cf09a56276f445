#include "codegen/estimates.h"

#include "ir/cost.h"

namespace kerf::codegen {
namespace {

using ir::CeilDivide;
using ir::Instruction;

double Real(int64_t number) { return static_cast<double>(number); }

double Vectors(int64_t elements, const Instruction& op, const Machine& machine) {
  return Real(elements) / Real(machine.Lanes(op.result().dtype()));
}

// Of one multiplication among a tile's.
double CyclesEach(const ir::TilesPlan& tiles, const Instruction& op, const Machine& machine) {
  const int64_t vectors = CeilDivide(tiles.columns, machine.Lanes(op.result().dtype()));
  return TileCycles(tiles.rows, vectors, machine.costs) / Real(tiles.rows * tiles.columns);
}

// On as many threads as it is worth.
double Shared(const ir::Function& body, double cycles, const Machine& machine) {
  const int64_t bytes = ir::BytesMoved(body);
  return machine.KernelCycles(cycles, bytes,
                              machine.TasksFor(machine.KernelCycles(cycles, bytes, 1)));
}

}  // namespace

double Estimate(const Product& product, const ir::TilesPlan& plan, bool strided) {
  const Machine& machine = product.machine;
  const int64_t depth = product.contraction.depth();
  const int64_t matrices =
      product.body.results()[0].type().size() / (product.rows * product.columns);
  double cycles = Real(matrices * depth) *
                  CyclesOfTiles(product, plan.rows, CeilDivide(plan.columns, product.lanes));

  // Each tile of rows reads the whole of the right operand.
  const ir::Type& rhs = product.contraction.op.operands[1].type();
  const int64_t passes = CeilDivide(product.rows, plan.rows);
  const double elements = Real(passes) * Real(matrices * depth * product.columns);
  if (strided) cycles += elements * machine.costs.gather_cycles;
  const bool panel_overflows =
      ir::Type{rhs.dtype, {depth * product.terms, plan.columns}}.bytes() > machine.cache_bytes;
  if (passes > 1 && panel_overflows) {
    cycles += elements * Real(ByteSize(rhs.dtype, product.terms)) /
              machine.costs.shared_cache_bytes_per_cycle;
  }
  return Shared(product.body, cycles, machine);
}

double Estimate(const ir::Function& body, const ir::LoopsPlan& /*plan*/, const Machine& machine) {
  const Instruction& dot = AnchorOf(body);
  return Shared(body,
                Vectors(Multiplications(dot), dot, machine) * machine.costs.channelwise_cycles,
                machine);
}

double Estimate(const ir::Function& body, const ir::ChannelwisePlan& /*plan*/,
                const Machine& machine) {
  const Instruction& op = AnchorOf(body);
  const int64_t taps = op.result().type().size() * Contraction(op).depth();
  return Shared(body, Vectors(taps, op, machine) * machine.costs.channelwise_cycles, machine);
}

double Estimate(const ir::Function& body, const ir::SplitKPlan& plan, const Machine& machine) {
  const Instruction& op = AnchorOf(body);
  const Contraction contraction(op);
  const int64_t depth = contraction.depth();
  const int64_t columns = ElementCount(Pick(op.result().shape(), contraction.columns));
  // Both operands are copied, and each task's sums are cleared and added up.
  const int64_t copied = depth * (op.result().type().size() / columns + columns) +
                         plan.k_tasks * op.result().type().size();
  const int64_t terms = machine.narrow.Terms(op.operands[0].dtype(), op.operands[1].dtype());
  const double cycles = Real(Multiplications(op) / terms) * CyclesEach(plan.tiles, op, machine) +
                        Vectors(copied, op, machine) * machine.costs.copy_cycles;
  return machine.KernelCycles(cycles, ir::BytesMoved(body), plan.tasks);
}

double Estimate(const ir::Function& body, const ir::ChannelwiseSplitKPlan& plan,
                const Machine& machine) {
  const Instruction& op = AnchorOf(body);
  const double cycles =
      Vectors(Multiplications(op), op, machine) * machine.costs.channelwise_cycles;
  return machine.KernelCycles(cycles, ir::BytesMoved(body), plan.tasks);
}

double Estimate(const ir::Function& body, const ir::WinogradPlan& plan, const Machine& machine) {
  const Instruction& op = AnchorOf(body);
  const double work =
      WinogradWork(op, plan.side, /*fixed=*/op.op == ir::Op::kWinogradConv, machine);
  return Shared(body, work * CyclesEach(plan.tiles, op, machine), machine);
}

}  // namespace kerf::codegen
