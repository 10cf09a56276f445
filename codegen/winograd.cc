#include "codegen/winograd.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "codegen/elements.h"
#include "codegen/tiles.h"
#include "ir/buffer.h"
#include "ir/builder.h"
#include "ir/winograd.h"

namespace kerf::codegen {
namespace {

using ir::CeilDivide;
using ir::Instruction;
using ir::Op;
using ir::Value;
using Square = std::vector<std::vector<int>>;  // Of expressions, by rows.

// A kernel that does not stay in the cache arrives in the time that this many squares take.
constexpr int64_t kSquaresToHideKernel = 24;
constexpr int64_t kFewestSquares = 12;

int Combination(NestBuilder& nest, const std::vector<double>& weights, const std::vector<int>& xs) {
  const DType dtype = nest.nest().expressions[xs[0]].dtype;
  // A weight of 1 needs no multiplication.
  const size_t one = std::ranges::find(weights, 1.0) - weights.begin();
  int sum = one < xs.size() ? xs[one] : nest.Constant(0, dtype);
  for (size_t i = 0; i < xs.size(); ++i) {
    if (i != one && weights[i] != 0)
      sum = nest.MultiplyAdd(xs[i], nest.Constant(weights[i], dtype), sum);
  }
  return sum;
}

// matrix · square · matrixᵀ
Square Transform(NestBuilder& nest, const ir::Winograd::Matrix& matrix, Square square) {
  for (int axis = 0; axis < 2; ++axis) {
    Square transposed(matrix.size());
    for (size_t i = 0; i < matrix.size(); ++i) {
      for (const std::vector<int>& row : square)
        transposed[i].push_back(Combination(nest, matrix[i], row));
    }
    square = std::move(transposed);
  }
  return square;
}

// The squares go through the three steps in blocks, so that what lies between stays in the cache.
// If the kernel is larger than all of that, there is one block, and threads share the kernel out.
class Plan {
 public:
  Plan(const ir::Function& body, const Machine& machine)
      : body_(body),
        machine_(machine),
        conv_(AnchorOf(body)),
        winograd_(conv_),
        kernel_(conv_.operands[1].type()),
        inputs_(kernel_.shape[1]),
        outputs_(kernel_.shape[2]),
        pooled_(FusedPool(body) ? FusedPool(body)->attributes.window : ir::Dims{1, 1}) {
    const Shape& image = body.results()[0].shape();
    squares_ = {image[0], CeilDivide(image[1] * pooled_[0], winograd_.outputs),
                CeilDivide(image[2] * pooled_[1], winograd_.outputs)};
    const int64_t count = ElementCount(squares_);
    const int64_t square_bytes = kernel_.shape[0] * (inputs_ + outputs_) * ElementBytes();
    const int64_t kernel_bytes = kernel_.size() * ElementBytes();
    const int64_t room = machine.cache_bytes * 3 / 4;
    if (count * square_bytes > kernel_bytes) {
      const int64_t most = 2 * kernel_bytes <= machine.cache_bytes
                               ? std::max(kFewestSquares, (room - kernel_bytes) / square_bytes)
                               : std::max<int64_t>(kSquaresToHideKernel, room / square_bytes);
      tasks_ = std::min<int64_t>(machine.threads, CeilDivide(count, kFewestSquares / 2));
      blocks_ = CeilDivide(CeilDivide(count, most), tasks_) * tasks_;
    }
    block_ = CeilDivide(count, blocks_);
    blocks_ = CeilDivide(count, block_);
    tasks_ = std::min(tasks_, blocks_);
  }

  int64_t scratch_bytes() const {
    return tasks_ * ir::AlignedBytes((ProductsOffset() + kernel_.shape[0] * block_ * outputs_) *
                                     ElementBytes());
  }

  // The middle step, on a block.
  std::unique_ptr<ir::Function> Products() const {
    auto products = std::make_unique<ir::Function>();
    const Value squares = products->AddInput({kernel_.dtype, {kernel_.shape[0], block_, inputs_}});
    products->AddResult(ir::Dot(squares, products->AddInput(kernel_), {{2}, {1}, {0}, {0}}));
    return products;
  }

  LoopKernel Lower() const {
    LoopKernel kernel = {{InputNest()}, scratch_bytes(), blocks_ > 1 ? blocks_ : 0, tasks_};
    const std::unique_ptr<ir::Function> products = Products();
    const Machine machine = blocks_ > 1 ? machine_.Serial() : machine_;
    const Elements buffers(body_, {});
    for (LoopNest& nest : ProductNests(Product(*products, machine))) {
      for (Expression& load : nest.expressions) {
        if (load.kind != Expression::kLoad) continue;
        load.buffer =
            load.buffer == 0 ? buffers.ScratchBuffer() : buffers.ParameterBuffer(conv_.operands[1]);
      }
      for (Store& store : nest.stores) {
        store.buffer = buffers.ScratchBuffer();
        store.offset.constant += ProductsOffset();
      }
      InsertLoop(nest, 0, {blocks_});
      kernel.nests.push_back(std::move(nest));
    }
    kernel.nests.push_back(OutputNest());
    return kernel;
  }

 private:
  int64_t ElementBytes() const { return static_cast<int64_t>(ByteSize(kernel_.dtype)); }

  // The scratch holds the transformed input, then the products. In elements.
  int64_t ProductsOffset() const {
    return ir::AlignedBytes(kernel_.shape[0] * block_ * inputs_ * ElementBytes()) / ElementBytes();
  }

  // The loops of both transforms.
  std::vector<Loop> Loops(int64_t channels) const { return {{blocks_}, {block_}, {channels}}; }

  static Affine SquareNumber(const NestBuilder& nest, int64_t block) {
    return nest.counters()[0] * block + nest.counters()[1];
  }

  Affine InScratch(const NestBuilder& nest, int64_t i, int64_t j, int64_t channels) const {
    return nest.Position(
        {nest.Fixed(i * winograd_.inputs + j), nest.counters()[1], nest.counters()[2]},
        Shape{kernel_.shape[0], block_, channels});
  }

  // The last block repeats the last square, so that no product is of stale memory.
  LoopNest InputNest() const {
    Elements nest(body_, Loops(inputs_));
    const Value x = conv_.operands[0];
    const Index at =
        nest.Unflatten(nest.Clamp(SquareNumber(nest, block_), ElementCount(squares_)), squares_);
    Square square(winograd_.inputs);
    for (int64_t i = 0; i < winograd_.inputs; ++i) {
      for (int64_t j = 0; j < winograd_.inputs; ++j) {
        const Affine row = at[1] * winograd_.outputs + i - conv_.attributes.low[0];
        const Affine column = at[2] * winograd_.outputs + j - conv_.attributes.low[1];
        const int inside = Within(nest, column, x, 2, j, Within(nest, row, x, 1, i, kAlways));
        square[i].push_back(nest.At(x, {at[0], row, column, nest.counters()[2]}, inside));
      }
    }
    square = Transform(nest, winograd_.input, square);
    for (int64_t i = 0; i < winograd_.inputs; ++i) {
      for (int64_t j = 0; j < winograd_.inputs; ++j) {
        nest.nest().stores.push_back(
            {nest.ScratchBuffer(), InScratch(nest, i, j, inputs_), square[i][j]});
      }
    }
    return std::move(nest.nest());
  }

  // Most of a square's places lie inside the input in every square, and need no guard.
  int Within(NestBuilder& nest, const Affine& place, Value x, int axis, int64_t offset,
             int guard) const {
    const int64_t first = offset - conv_.attributes.low[axis - 1];
    const int64_t last = first + (squares_[axis] - 1) * winograd_.outputs;
    return first >= 0 && last < x.shape()[axis] ? guard
                                                : nest.Inside(place, x.shape()[axis], guard);
  }

  LoopNest OutputNest() const {
    Elements nest(body_, Loops(outputs_));
    const Affine number = SquareNumber(nest, block_);
    nest.nest().guard = nest.Inside(number, ElementCount(squares_));
    const Index at = nest.Unflatten(number, squares_);
    Square square(winograd_.inputs);
    for (int64_t i = 0; i < winograd_.inputs; ++i) {
      for (int64_t j = 0; j < winograd_.inputs; ++j) {
        const Affine place = InScratch(nest, i, j, outputs_) + ProductsOffset();
        square[i].push_back(nest.Load(nest.ScratchBuffer(), kernel_.dtype, place));
      }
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
    const ir::Dims side = {0, winograd_.outputs / pooled_[0], winograd_.outputs / pooled_[1]};
    for (int64_t i = 0; i < side[1]; ++i) {
      for (int64_t j = 0; j < side[2]; ++j) {
        const Index index = {at[0], at[1] * side[1] + i, at[2] * side[2] + j, nest.counters()[2]};
        int inside = kAlways;
        for (const auto& [axis, offset] : {std::pair(1, i), std::pair(2, j)}) {
          if ((squares_[axis] - 1) * side[axis] + offset < result.shape()[axis]) continue;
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
  const int64_t inputs_, outputs_;  // Channels.
  const ir::Dims pooled_;           // The window of the epilogue's pooling.
  Shape squares_;                   // Samples, rows and columns of them.
  int64_t blocks_ = 1;
  int64_t block_;  // Squares in each.
  int64_t tasks_ = 1;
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
