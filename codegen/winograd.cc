#include "codegen/winograd.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/outliers.h"
#include "codegen/tiles.h"
#include "codegen/winograd_tiles.h"
#include "ir/builder.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using ir::Value;

// The window of the epilogue's pooling.
ir::Dims PoolingWindow(const ir::Function& body) {
  return FusedPool(body) ? FusedPool(body)->as<ir::Window>().size : ir::Dims{1, 1};
}

// What the epilogue needs of the convolution's result.
ir::Sizes NeededImage(const ir::Function& body) {
  const ir::Sizes result = body.results()[0].sizes();
  const ir::Dims pooled = PoolingWindow(body);
  return {result[0], result[1] * pooled[0], result[2] * pooled[1]};
}

// A task's scratch holds a block's transformed input, its products, then what finds outliers.
class Stages {
 public:
  Stages(const ir::Function& body, const ir::WinogradPlan& plan)
      : body_(body),
        plan_(plan),
        conv_(AnchorOf(body)),
        winograd_(conv_),
        kernel_(conv_.operands[1].type()),
        pooled_(PoolingWindow(body)),
        tiles_(plan, NeededImage(body), kernel_.dtype),
        inputs_(tiles_.Transformed(kernel_.shape[1])),
        outputs_(tiles_.Transformed(kernel_.shape[2])) {
    if (winograd_.outputs > 2) {
      outliers_.emplace(body, conv_, tiles_, tiles_.SizeOf(inputs_) + tiles_.SizeOf(outputs_));
    }
  }

  int64_t scratch_bytes() const {
    return tiles_.tasks *
           (inputs_.bytes() + outputs_.bytes() + (outliers_ ? outliers_->scratch_bytes() : 0));
  }

  // The middle stage, on a block.
  std::unique_ptr<ir::Function> Products() const {
    auto products = std::make_unique<ir::Function>();
    const Value transformed = products->AddInput(inputs_);
    const Value made = ir::Dot(transformed, products->AddInput(kernel_), {{2}, {1}, {0}, {0}});
    products->AddResult(ir::Reorder(made, outputs_.layout));
    return products;
  }

  LoopKernel Lower(const Machine& machine) const {
    const bool has_blocks = tiles_.blocks != 1;
    LoopKernel kernel = {{tiles_.TransformNest(body_, conv_.operands[0],
                                               conv_.as<ir::Padding>().low, winograd_.input, 0)},
                         scratch_bytes(),
                         has_blocks ? tiles_.blocks : 0,
                         tiles_.tasks};
    if (outliers_) std::ranges::move(outliers_->Nests(), std::back_inserter(kernel.nests));
    const Elements buffers(body_, {});
    for (LoopNest& nest : ProductNests(Product(*Products(), machine), plan_.tiles)) {
      ForEachAccess(nest, [&](int& buffer, Affine& place) {
        if (buffer == 2) place.constant += tiles_.SizeOf(inputs_);
        buffer = buffer == 1 ? buffers.ParameterBuffer(conv_.operands[1]) : buffers.ScratchBuffer();
      });
      InsertLoop(nest, 0, {tiles_.blocks});
      kernel.nests.push_back(std::move(nest));
    }
    kernel.nests.push_back(OutputNest());
    if (!outliers_) return kernel;
    for (const Run& panels : Runs(kernel_.shape[2], PanelFor(plan_.tiles, machine.panel_columns))) {
      kernel.nests.push_back(DirectNest(*outliers_, panels));
    }
    return kernel;
  }

 private:
  // By axis: how many of the body's results a tile makes.
  ir::Dims ResultSides() const {
    return {1, winograd_.outputs / pooled_[0], winograd_.outputs / pooled_[1]};
  }

  // The plain convolution, for the tiles that hold an outlier. It is some ten times as slow,
  // since it gets each tap back from the transformed kernel, and so needs no weights of its own.
  LoopNest DirectNest(const Outliers& outliers, const Run& panels) const {
    const ir::Dims side = ResultSides();
    Elements nest(body_, {{tiles_.blocks},
                          {tiles_.block},
                          {side[1]},
                          {side[2]},
                          {panels.count},
                          {kernel_.shape[1], /*reduced=*/true},
                          {panels.size}});
    const Index& counters = nest.counters();
    const Index at = nest.Unflatten(tiles_.Number(nest), tiles_.shape);
    const Index place = {at[0], at[1] * side[1] + counters[2], at[2] * side[2] + counters[3],
                         counters[4] * panels.size + counters[6] + panels.first};
    const Value result = body_.results()[0];
    nest.nest().is_rare = true;
    nest.nest().guard = outliers.Found(nest);
    const int exists = nest.Inside(place[2], result.size(2), nest.Inside(place[1], result.size(1)));
    nest.set_anchor_rule([&](const Instruction& op, const Index& index, int inside) {
      return &op == &conv_ ? DirectSum(nest, index, counters[5])
                           : ContractionElement(nest, op, index, Unrolled(nest, op), inside);
    });
    nest.Write(0, place, nest.At(result, place, exists), exists);
    return std::move(nest.nest());
  }

  int DirectSum(Elements& nest, const Index& index, const Affine& channel) const {
    Tile points(winograd_.inputs);
    for (int64_t point = 0; point < tiles_.points; ++point) {
      points[point / winograd_.inputs].push_back(
          nest.At(conv_.operands[1], {nest.Fixed(point), channel, index[3]}));
    }
    const Tile taps = Transform(nest, winograd_.taps, points);
    const Value x = conv_.operands[0];
    const int partial = nest.Partial(ir::Op::kReduceSum, kernel_.dtype);
    int sum = partial;
    for (int64_t i = 0; i < std::ssize(taps); ++i) {
      for (int64_t j = 0; j < std::ssize(taps); ++j) {
        const Affine row = index[1] + (i - conv_.as<ir::Padding>().low[0].most());
        const Affine column = index[2] + (j - conv_.as<ir::Padding>().low[1].most());
        const int inside = nest.Inside(column, x.size(2), nest.Inside(row, x.size(1)));
        sum =
            nest.MultiplyAdd(nest.At(x, {index[0], row, column, channel}, inside), taps[i][j], sum);
      }
    }
    return nest.Total(partial, sum);
  }

  LoopNest OutputNest() const {
    Elements nest(body_, tiles_.Loops(outputs_.shape[2]));
    const Affine number = tiles_.Number(nest);
    nest.nest().guard = nest.Inside(number, ProductOf(tiles_.shape),
                                    outliers_ ? outliers_->NotFound(nest) : kAlways);
    const Index at = nest.Unflatten(number, tiles_.shape);
    Tile tile(winograd_.inputs);
    for (int64_t point = 0; point < tiles_.points; ++point) {
      const Affine place =
          nest.Position({nest.Fixed(point), nest.counters()[1], nest.counters()[2]}, outputs_);
      tile[point / winograd_.inputs].push_back(
          nest.Load(nest.ScratchBuffer(), kernel_.dtype, place + tiles_.SizeOf(inputs_)));
    }
    tile = Transform(nest, winograd_.output, tile);
    nest.set_anchor_rule([&](const Instruction& op, const Index& index, int guard) {
      if (&op != &conv_) return ContractionElement(nest, op, index, Unrolled(nest, op), guard);
      const auto within = [&](int axis) {
        return (index[axis] - at[axis] * winograd_.outputs).constant;
      };
      return tile[within(1)][within(2)];
    });

    const Value result = body_.results()[0];
    const ir::Dims side = ResultSides();
    for (int64_t i = 0; i < side[1]; ++i) {
      for (int64_t j = 0; j < side[2]; ++j) {
        const Index index = {at[0], at[1] * side[1] + i, at[2] * side[2] + j, nest.counters()[2]};
        int inside = kAlways;
        for (const auto& [axis, offset] : {std::pair(1, i), std::pair(2, j)}) {
          if (offset == 0 ||
              (result.size(axis) - (tiles_.shape[axis] - 1) * side[axis]).least() > offset)
            continue;
          inside = nest.Inside(index[axis], result.size(axis), inside);
        }
        nest.Write(0, index, nest.At(result, index, inside), inside);
      }
    }
    return std::move(nest.nest());
  }

  const ir::Function& body_;
  const ir::WinogradPlan plan_;
  const Instruction& conv_;
  const ir::Winograd winograd_;
  const ir::Type& kernel_;
  const ir::Dims pooled_;
  const WinogradTiles tiles_;
  const ir::Type inputs_, outputs_;  // Of a block, transformed.
  std::optional<Outliers> outliers_;
};

}  // namespace

ir::WinogradPlan PlanWinograd(const ir::Function& body, const Machine& machine) {
  const Instruction& conv = AnchorOf(body);
  ir::WinogradPlan plan =
      PlanBlocks(ir::Winograd(conv).outputs, NeededImage(body), conv.operands[1].type(),
                 machine.costs.tiles_to_hide_weights, machine);
  const Machine within = plan.blocks > 1 ? machine.Serial() : machine;
  const std::unique_ptr<ir::Function> products = Stages(body, plan).Products();
  const Product product(*products, within);
  plan.tiles = WithPackedPanels(product, PlanTiles(product, machine.panel_columns));
  return plan;
}

// Points, panels of output channels, input channels, then a panel's columns.
ir::Layout WinogradKernelLayout(const ir::WinogradPlan& plan, const Machine& machine) {
  return {{0, 2, 1}, {{2, PanelFor(plan.tiles, machine.panel_columns)}}};
}

int64_t WinogradScratchBytes(const ir::Function& body, const ir::WinogradPlan& plan) {
  return Stages(body, plan).scratch_bytes();
}

LoopKernel LowerWinograd(const ir::Function& body, const ir::WinogradPlan& plan,
                         const Machine& machine) {
  return Stages(body, plan).Lower(machine);
}

}  // namespace kerf::codegen
