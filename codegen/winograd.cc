#include "codegen/winograd.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "codegen/outliers.h"
#include "codegen/squares.h"
#include "codegen/tiles.h"
#include "ir/builder.h"

namespace kerf::codegen {
namespace {

using ir::Instruction;
using ir::Value;

// A kernel that does not stay in the cache arrives in the time that this many squares take.
constexpr int64_t kSquaresToHideKernel = 24;

// A task's scratch holds a block's transformed input, its products, then what finds outliers.
class Plan {
 public:
  Plan(const ir::Function& body, const Machine& machine)
      : body_(body),
        machine_(machine),
        conv_(AnchorOf(body)),
        winograd_(conv_),
        kernel_(conv_.operands[1].type()),
        pooled_(FusedPool(body) ? FusedPool(body)->attributes.window : ir::Dims{1, 1}),
        squares_(winograd_, Image(), kernel_, kSquaresToHideKernel, machine),
        inputs_(squares_.Transformed(kernel_.shape[1])),
        outputs_(squares_.Transformed(kernel_.shape[2])) {
    if (winograd_.outputs > 2) {
      outliers_.emplace(body, conv_, squares_,
                        squares_.SizeOf(inputs_) + squares_.SizeOf(outputs_));
    }
  }

  int64_t scratch_bytes() const {
    return squares_.tasks *
           (inputs_.bytes() + outputs_.bytes() + (outliers_ ? outliers_->scratch_bytes() : 0));
  }

  // The middle step, on a block.
  std::unique_ptr<ir::Function> Products() const {
    auto products = std::make_unique<ir::Function>();
    const Value squares = products->AddInput(inputs_);
    const Value made = ir::Dot(squares, products->AddInput(kernel_), {{2}, {1}, {0}, {0}});
    products->AddResult(ir::Reorder(made, outputs_.layout));
    return products;
  }

  LoopKernel Lower() const {
    const bool has_blocks = squares_.blocks > 1;
    LoopKernel kernel = {{squares_.TransformNest(body_, conv_.operands[0], conv_.attributes.low,
                                                 winograd_.input, 0)},
                         scratch_bytes(),
                         has_blocks ? squares_.blocks : 0,
                         squares_.tasks};
    if (outliers_) std::ranges::move(outliers_->Nests(), std::back_inserter(kernel.nests));
    const std::unique_ptr<ir::Function> products = Products();
    const Machine machine = has_blocks ? machine_.Serial() : machine_;
    const Elements buffers(body_, {});
    for (LoopNest& nest : ProductNests(Product(*products, machine))) {
      ForEachAccess(nest, [&](int& buffer, Affine& place) {
        if (buffer == 2) place.constant += squares_.SizeOf(inputs_);
        buffer = buffer == 1 ? buffers.ParameterBuffer(conv_.operands[1]) : buffers.ScratchBuffer();
      });
      InsertLoop(nest, 0, {squares_.blocks});
      kernel.nests.push_back(std::move(nest));
    }
    kernel.nests.push_back(OutputNest());
    if (!outliers_) return kernel;
    for (const Run& panels : Runs(kernel_.shape[2], Product(*products, machine).tile_columns)) {
      kernel.nests.push_back(DirectNest(*outliers_, panels));
    }
    return kernel;
  }

 private:
  // What the epilogue needs of the convolution's result.
  Shape Image() const {
    const Shape& result = body_.results()[0].shape();
    return {result[0], result[1] * pooled_[0], result[2] * pooled_[1]};
  }

  // By axis: how many of the body's results a square makes.
  ir::Dims ResultSides() const {
    return {1, winograd_.outputs / pooled_[0], winograd_.outputs / pooled_[1]};
  }

  // The plain convolution, for the squares that hold an outlier. It is some ten times as slow,
  // since it gets each tap back from the transformed kernel, and so needs no weights of its own.
  LoopNest DirectNest(const Outliers& outliers, const Run& panels) const {
    const ir::Dims side = ResultSides();
    Elements nest(body_, {{squares_.blocks},
                          {squares_.block},
                          {side[1]},
                          {side[2]},
                          {panels.count},
                          {kernel_.shape[1], /*reduced=*/true},
                          {panels.size}});
    const Index& counters = nest.counters();
    const Index at = nest.Unflatten(squares_.Number(nest), squares_.shape);
    const Index place = {at[0], at[1] * side[1] + counters[2], at[2] * side[2] + counters[3],
                         counters[4] * panels.size + counters[6] + panels.first};
    const Value result = body_.results()[0];
    nest.nest().is_rare = true;
    nest.nest().guard = outliers.Found(nest);
    const int exists =
        nest.Inside(place[2], result.shape()[2], nest.Inside(place[1], result.shape()[1]));
    nest.set_anchor_rule([&](const Instruction& op, const Index& index, int inside) {
      return &op == &conv_ ? DirectSum(nest, index, counters[5])
                           : ContractionElement(nest, op, index, Unrolled(nest, op), inside);
    });
    nest.Write(0, place, nest.At(result, place, exists), exists);
    return std::move(nest.nest());
  }

  int DirectSum(Elements& nest, const Index& index, const Affine& channel) const {
    Square points(winograd_.inputs);
    for (int64_t point = 0; point < squares_.points; ++point) {
      points[point / winograd_.inputs].push_back(
          nest.At(conv_.operands[1], {nest.Fixed(point), channel, index[3]}));
    }
    const Square taps = Transform(nest, winograd_.taps, points);
    const Value x = conv_.operands[0];
    const int partial = nest.Partial(ir::Op::kReduceSum, kernel_.dtype);
    int sum = partial;
    for (int64_t i = 0; i < std::ssize(taps); ++i) {
      for (int64_t j = 0; j < std::ssize(taps); ++j) {
        const Affine row = index[1] + (i - conv_.attributes.low[0]);
        const Affine column = index[2] + (j - conv_.attributes.low[1]);
        const int inside = nest.Inside(column, x.shape()[2], nest.Inside(row, x.shape()[1]));
        sum =
            nest.MultiplyAdd(nest.At(x, {index[0], row, column, channel}, inside), taps[i][j], sum);
      }
    }
    return nest.Total(partial, sum);
  }

  LoopNest OutputNest() const {
    Elements nest(body_, squares_.Loops(outputs_.shape[2]));
    const Affine number = squares_.Number(nest);
    nest.nest().guard = nest.Inside(number, ElementCount(squares_.shape),
                                    outliers_ ? outliers_->NotFound(nest) : kAlways);
    const Index at = nest.Unflatten(number, squares_.shape);
    Square square(winograd_.inputs);
    for (int64_t point = 0; point < squares_.points; ++point) {
      const Affine place =
          nest.Position({nest.Fixed(point), nest.counters()[1], nest.counters()[2]}, outputs_);
      square[point / winograd_.inputs].push_back(
          nest.Load(nest.ScratchBuffer(), kernel_.dtype, place + squares_.SizeOf(inputs_)));
    }
    square = Transform(nest, winograd_.output, square);
    nest.set_anchor_rule([&](const Instruction& op, const Index& index, int guard) {
      if (&op != &conv_) return ContractionElement(nest, op, index, Unrolled(nest, op), guard);
      const auto within = [&](int axis) {
        return (index[axis] - at[axis] * winograd_.outputs).constant;
      };
      return square[within(1)][within(2)];
    });

    const Value result = body_.results()[0];
    const ir::Dims side = ResultSides();
    for (int64_t i = 0; i < side[1]; ++i) {
      for (int64_t j = 0; j < side[2]; ++j) {
        const Index index = {at[0], at[1] * side[1] + i, at[2] * side[2] + j, nest.counters()[2]};
        int inside = kAlways;
        for (const auto& [axis, offset] : {std::pair(1, i), std::pair(2, j)}) {
          if ((squares_.shape[axis] - 1) * side[axis] + offset < result.shape()[axis]) continue;
          inside = nest.Inside(index[axis], result.shape()[axis], inside);
        }
        nest.Write(0, index, nest.At(result, index, inside), inside);
      }
    }
    return std::move(nest.nest());
  }

  const ir::Function& body_;
  const Machine& machine_;
  const Instruction& conv_;
  const ir::Winograd winograd_;
  const ir::Type& kernel_;
  const ir::Dims pooled_;  // The window of the epilogue's pooling.
  const Squares squares_;
  const ir::Type inputs_, outputs_;  // Of a block, transformed.
  std::optional<Outliers> outliers_;
};

}  // namespace

ir::Layout WinogradKernelLayout(const ir::Function& body, const Machine& machine) {
  return Product(*Plan(body, machine).Products(), machine).PackedLayout();
}

int64_t WinogradScratchBytes(const ir::Function& body, const Machine& machine) {
  return Plan(body, machine).scratch_bytes();
}

LoopKernel LowerWinograd(const ir::Function& body, const Machine& machine) {
  return Plan(body, machine).Lower();
}

}  // namespace kerf::codegen
