#include "codegen/kernels.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>

#include "codegen/attention_calls.h"
#include "codegen/lookahead.h"
#include "codegen/lowering.h"
#include "codegen/pairs.h"
#include "codegen/routine_calls.h"
#include "codegen/split_k.h"
#include "codegen/tiles.h"
#include "codegen/winograd.h"
#include "codegen/winograd_gradient.h"
#include "ir/rewriter.h"
#include "ir/text.h"
#include "kerf/base/error.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;

// "kernel.dense.dot_add_relu", for whoever reads the code or a profile of it.
std::string SymbolFor(const Instruction& fusion) {
  std::string symbol =
      "kernel." + fusion.scope.substr(fusion.scope.find('/') + 1) + '.' + ir::Summary(fusion);
  std::ranges::replace_if(symbol, [](char c) { return !llvm::isAlnum(c) && c != '.'; }, '_');
  return symbol;
}

std::unique_ptr<ir::Function> WithoutComposites(const ir::Function& body) {
  return ir::Rewrite(body, [](const Instruction& op, const std::vector<ir::Value>& in, auto&) {
    return IsComposite(op.op) ? ir::Expand(op, in) : std::vector<ir::Value>();
  });
}

// The loops of each kind of plan that has any.

using codegen::Lower;  // split_k.h has two more.

LoopKernel Lower(const ir::Function& body, const ir::LoopsPlan& /*plan*/, const Machine& machine) {
  LoopKernel kernel = LowerToLoops(body);
  for (LoopNest& nest : kernel.nests) {
    // These go down one strip of columns after another.
    const bool sums_columns =
        !nest.loops.back().reduced && std::ranges::any_of(nest.loops, &Loop::reduced);
    if (sums_columns) AddLookahead(nest, machine);
  }
  return kernel;
}

LoopKernel Lower(const ir::Function& body, const ir::TilesPlan& plan, const Machine& machine) {
  return {ProductNests(Product(body, machine), plan)};
}

LoopKernel Lower(const ir::Function& body, const ir::ChannelwisePlan& plan,
                 const Machine& machine) {
  LoopKernel kernel = {ChannelwiseNests(body, plan, machine)};
  for (LoopNest& nest : kernel.nests) AddLookahead(nest, machine);
  return kernel;
}

LoopKernel Lower(const ir::Function& body, const ir::WinogradPlan& plan, const Machine& machine) {
  const bool is_forward = AnchorOf(body).op == ir::Op::kWinogradConv;
  return (is_forward ? LowerWinograd : LowerWinogradGradient)(body, plan, machine);
}

template <typename Plan>
std::vector<Tasks> Emit(const ir::Function& body, const Plan& plan, const Destination& to) {
  const size_t scratch = body.parameters().size() + body.results().size();
  std::vector<Tasks> tasks =
      EmitKernel(Lower(*WithoutComposites(body), plan, to.machine), scratch, to);
  return body.results()[0].type().layout.is_paired ? Join(tasks, EmitWeightPairing(body, to))
                                                   : tasks;
}

std::vector<Tasks> Emit(const ir::Function& body, const ir::PairsPlan& plan,
                        const Destination& to) {
  return {EmitPairs(*WithoutComposites(body), plan, to)};
}

std::vector<Tasks> Emit(const ir::Function& body, const ir::RoutinePlan& plan,
                        const Destination& to) {
  return {EmitRoutine(body, plan, to)};
}

std::vector<Tasks> Emit(const ir::Function& body, const ir::AttentionPlan& plan,
                        const Destination& to) {
  return {EmitAttention(body, plan, to)};
}

std::vector<Tasks> Emit(const ir::Function& /*body*/, const ir::OneDnnPlan& /*plan*/,
                        const Destination& /*to*/) {
  throw Error("A kernel of oneDNN's has no code to generate, which is a fault in Kerf.");
}

}  // namespace

const std::vector<Tasks>& Kernels::For(const Instruction& fusion, bool serial,
                                       const ir::Symbols& symbols) {
  const ir::KernelPlan plan = fusion.schedule.kernel.value_or(ir::LoopsPlan());
  std::vector<Tasks>& tasks =
      by_text_[serial][ir::Print(plan) + ir::Print(fusion.body(), {.names = false}) +
                       ToString(symbols.all())];
  if (!tasks.empty()) return tasks;

  const Machine machine = serial ? machine_.Serial() : machine_;
  const size_t earlier = module_.size();
  tasks = std::visit(
      [&](const auto& kind) { return Emit(fusion.body(), kind, {machine, module_, symbols}); },
      plan);
  for (llvm::Function& function : llvm::drop_begin(module_, earlier)) {
    // A routine keeps its name, by which later kernels find it.
    if (!function.isDeclaration() && !function.getName().starts_with(kRoutinePrefix))
      function.setName(SymbolFor(fusion));
  }
  return tasks;
}

}  // namespace kerf::codegen
