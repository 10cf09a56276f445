#include "codegen/winograd_gradient.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "codegen/split_k.h"
#include "codegen/tiles.h"
#include "codegen/winograd_tiles.h"
#include "ir/cost.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using Matrix = ir::Winograd::Matrix;

// The transformed kernel's gradient.
ir::Type SumsOf(const Instruction& grad, int64_t side) {
  const Shape& kernel = grad.result().shape();
  return PointMatrices(grad.result().dtype(), {(side + 2) * (side + 2), kernel[2], kernel[3]});
}

Matrix Transposed(const Matrix& matrix) {
  Matrix transposed(matrix[0].size());
  for (const std::vector<double>& row : matrix) {
    for (size_t i = 0; i < row.size(); ++i) transposed[i].push_back(row[i]);
  }
  return transposed;
}

// A task's scratch holds a block's two transforms, then the task's sums.
class Stages {
 public:
  Stages(const ir::Function& body, const ir::WinogradPlan& plan)
      : body_(body),
        plan_(plan),
        grad_(AnchorOf(body)),
        winograd_(plan.side),
        sums_(SumsOf(grad_, plan.side)),
        tiles_(plan, grad_.operands[1].sizes(), sums_.dtype),
        own_blocks_(CeilDivide(tiles_.blocks, tiles_.tasks)) {
    tiles_.blocks = own_blocks_ * tiles_.tasks;
  }

  // The middle stage, on a block.
  std::unique_ptr<ir::Function> Products() const {
    return AddingProduct(TypeOf(kLeft), TypeOf(kRight), sums_, /*is_first=*/!Accumulates());
  }

  int64_t scratch_bytes() const {
    return tiles_.tasks * (TypeOf(kLeft).bytes() + TypeOf(kRight).bytes() + sums_.bytes());
  }

  LoopKernel Lower(const Machine& machine) const {
    LoopKernel kernel = {{tiles_.TransformNest(body_, grad_.operands[0], grad_.as<ir::Window>().low,
                                               winograd_.input, 0),
                          tiles_.TransformNest(body_, grad_.operands[1], {0, 0},
                                               Transposed(winograd_.output), Start(kRight))},
                         scratch_bytes(),
                         tiles_.blocks != 1 ? tiles_.blocks : 0,
                         tiles_.tasks};
    if (Accumulates()) kernel.nests.push_back(Clear());
    const int scratch = Elements(body_, {}).ScratchBuffer();
    for (LoopNest& nest : ProductNests(Product(*Products(), machine), plan_.tiles)) {
      ForEachAccess(nest, [&](int& buffer, Affine& place) {
        place.constant += Start(std::min(std::exchange(buffer, scratch), int{kSums}));
      });
      nest.prefetches.clear();
      InsertLoop(nest, 0, {tiles_.blocks});
      kernel.nests.push_back(std::move(nest));
    }
    (kernel.blocks != 0 ? kernel.last_nests : kernel.nests).push_back(AddUp());
    return kernel;
  }

 private:
  enum Part : uint8_t { kLeft, kRight, kSums };

  bool Accumulates() const { return own_blocks_ != 1; }

  ir::Type TypeOf(int part) const {
    return part == kSums ? sums_ : tiles_.Transformed(sums_.shape[part + 1]);
  }
  int64_t Start(int part) const {
    return part == kLeft ? 0 : Start(part - 1) + tiles_.SizeOf(TypeOf(part - 1));
  }

  LoopNest Clear() const {
    Elements nest(body_, LoopsOver({tiles_.blocks, tiles_.SizeOf(sums_)}));
    const Index at = nest.counters();
    nest.nest().guard = nest.Inside(nest.Divide(at[0], own_blocks_).second, 1);
    nest.nest().stores.push_back(
        {nest.ScratchBuffer(), at[1] + Start(kSums), nest.Constant(0, sums_.dtype)});
    return std::move(nest.nest());
  }

  LoopNest AddUp() const {
    Elements nest(body_, LoopsOver({sums_.shape[1], sums_.shape[2]}));
    const Index channels = nest.counters();
    Tile tile(winograd_.inputs);
    for (int64_t point = 0; point < tiles_.points; ++point) {
      const Affine place = nest.Position(Join({nest.Fixed(point)}, channels), sums_) + Start(kSums);
      tile[point / winograd_.inputs].push_back(
          SumOverTasks(nest, sums_.dtype, place, tiles_.tasks, Start(kSums) + tiles_.SizeOf(sums_),
                       nest.Inside(nest.Fixed(0), own_blocks_)));
    }
    tile = Transform(nest, Transposed(winograd_.kernel), tile);
    nest.set_anchor_rule([&](const Instruction&, const Index& index, int) {
      return tile[index[0].constant][index[1].constant];
    });
    for (int64_t tap = 0; tap < 9; ++tap)
      nest.WriteAll(Join({nest.Fixed(tap / 3), nest.Fixed(tap % 3)}, channels));
    return std::move(nest.nest());
  }

  const ir::Function& body_;
  const ir::WinogradPlan plan_;
  const Instruction& grad_;
  const ir::Winograd winograd_;
  const ir::Type sums_;
  WinogradTiles tiles_;
  const ir::Dim own_blocks_;  // Of a task.
};

}  // namespace

std::optional<ir::WinogradPlan> PlanWinogradGradient(const ir::Function& body,
                                                     const Machine& machine) {
  const Instruction& grad = AnchorOf(body);
  if (grad.op != ir::Op::kConvKernelGrad) return std::nullopt;
  const auto cheapest = CheapestWinograd(grad, /*fixed=*/false, machine);
  if (!cheapest) return std::nullopt;
  ir::WinogradPlan plan =
      PlanBlocks(cheapest->side, grad.operands[1].sizes(), SumsOf(grad, cheapest->side),
                 machine.costs.tiles_to_hide_sums, machine);
  const Machine within = plan.blocks > 1 ? machine.Serial() : machine;
  plan.tiles = PlanTiles(Product(*Stages(body, plan).Products(), within));
  return plan;
}

int64_t WinogradGradientScratchBytes(const ir::Function& body, const ir::WinogradPlan& plan) {
  return Stages(body, plan).scratch_bytes();
}

LoopKernel LowerWinogradGradient(const ir::Function& body, const ir::WinogradPlan& plan,
                                 const Machine& machine) {
  return Stages(body, plan).Lower(machine);
}

}  // namespace kerf::codegen
