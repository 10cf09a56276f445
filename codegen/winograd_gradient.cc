#include "codegen/winograd_gradient.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "codegen/long_sums.h"
#include "codegen/squares.h"
#include "codegen/tiles.h"

namespace kerf::codegen {
namespace {

using ir::CeilDivide;
using ir::Instruction;
using Matrix = ir::Winograd::Matrix;

// In multiplications: transforming an element of an image, and storing and transforming a sum.
constexpr double kTransformCost = 12, kSumCost = 48;
constexpr int64_t kFewestLanes = 16;
// It rounds more, so it must win clearly.
constexpr double kMargin = 0.8;
// Sums that do not stay in the cache come and go in the time that this many squares take.
constexpr int64_t kSquaresToHideSums = 64;

Matrix Transposed(const Matrix& matrix) {
  Matrix transposed(matrix[0].size());
  for (const std::vector<double>& row : matrix) {
    for (size_t i = 0; i < row.size(); ++i) transposed[i].push_back(row[i]);
  }
  return transposed;
}

// A task's scratch holds a block's two transforms, then the task's sums.
class Plan {
 public:
  Plan(const ir::Function& body, const Machine& machine)
      : body_(body),
        machine_(machine),
        grad_(AnchorOf(body)),
        winograd_(*WinogradGradientSide(grad_)),
        sums_(PointMatrices(grad_.result().dtype(),
                            {winograd_.inputs * winograd_.inputs, grad_.result().shape()[2],
                             grad_.result().shape()[3]})),
        squares_(winograd_, grad_.operands[1].shape(), sums_, kSquaresToHideSums, machine) {}

  int64_t scratch_bytes() const {
    return squares_.tasks * (TypeOf(kLeft).bytes() + TypeOf(kRight).bytes() + sums_.bytes());
  }

  LoopKernel Lower() const {
    LoopKernel kernel = {
        {squares_.TransformNest(body_, grad_.operands[0], grad_.attributes.low, winograd_.input, 0),
         squares_.TransformNest(body_, grad_.operands[1], {0, 0}, Transposed(winograd_.output),
                                Start(kRight))},
        scratch_bytes(),
        squares_.blocks > 1 ? squares_.blocks : 0,
        squares_.tasks};
    const bool adds = squares_.blocks > squares_.tasks;
    if (adds) kernel.nests.push_back(Clear());
    const auto products = AddingProduct(TypeOf(kLeft), TypeOf(kRight), sums_, /*is_first=*/!adds);
    const Machine machine = kernel.blocks > 0 ? machine_.Serial() : machine_;
    const int scratch = Elements(body_, {}).ScratchBuffer();
    for (LoopNest& nest : ProductNests(Product(*products, machine))) {
      ForEachAccess(nest, [&](int& buffer, Affine& place) {
        place.constant += Start(std::min(std::exchange(buffer, scratch), int{kSums}));
      });
      nest.prefetches.clear();
      InsertLoop(nest, 0, {squares_.blocks});
      kernel.nests.push_back(std::move(nest));
    }
    (kernel.blocks > 0 ? kernel.last_nests : kernel.nests).push_back(AddUp());
    return kernel;
  }

 private:
  enum Part : uint8_t { kLeft, kRight, kSums };

  ir::Type TypeOf(int part) const {
    return part == kSums ? sums_ : squares_.Transformed(sums_.shape[part + 1]);
  }
  int64_t Start(int part) const {
    return part == kLeft ? 0 : Start(part - 1) + squares_.SizeOf(TypeOf(part - 1));
  }

  LoopNest Clear() const {
    Elements nest(body_, LoopsOver({squares_.blocks, squares_.SizeOf(sums_)}));
    const Index at = nest.counters();
    nest.nest().guard = nest.Inside(nest.Divide(at[0], squares_.blocks / squares_.tasks).second, 1);
    nest.nest().stores.push_back(
        {nest.ScratchBuffer(), at[1] + Start(kSums), nest.Constant(0, sums_.dtype)});
    return std::move(nest.nest());
  }

  LoopNest AddUp() const {
    Elements nest(body_, LoopsOver({sums_.shape[1], sums_.shape[2]}));
    const Index channels = nest.counters();
    Square square(winograd_.inputs);
    for (int64_t point = 0; point < squares_.points; ++point) {
      const Affine place = nest.Position(Join({nest.Fixed(point)}, channels), sums_) + Start(kSums);
      square[point / winograd_.inputs].push_back(SumOverTasks(
          nest, sums_.dtype, place, squares_.tasks, Start(kSums) + squares_.SizeOf(sums_)));
    }
    square = Transform(nest, Transposed(winograd_.kernel), square);
    nest.set_anchor_rule([&](const Instruction&, const Index& index, int) {
      return square[index[0].constant][index[1].constant];
    });
    for (int64_t tap = 0; tap < 9; ++tap)
      nest.WriteAll(Join({nest.Fixed(tap / 3), nest.Fixed(tap % 3)}, channels));
    return std::move(nest.nest());
  }

  const ir::Function& body_;
  const Machine& machine_;
  const Instruction& grad_;
  const ir::Winograd winograd_;
  const ir::Type sums_;
  const Squares squares_;
};

}  // namespace

std::optional<int64_t> WinogradGradientSide(const Instruction& op) {
  const Shape& kernel = op.result().shape();
  const ir::Dims ones = {1, 1};
  if (op.op != ir::Op::kConvKernelGrad || op.attributes.strides != ones ||
      op.attributes.dilations != ones || kernel.size() != 4 || kernel[0] != 3 || kernel[1] != 3 ||
      op.result().dtype() != DType::kFloat32) {
    return std::nullopt;
  }
  const Shape& image = op.operands[1].shape();
  const int64_t outputs = std::max(kernel[3], kFewestLanes);
  const auto pairs = static_cast<double>(kernel[2] * outputs);
  const auto channels = static_cast<double>(std::max(kernel[2], kFewestLanes) + outputs);
  double least = kMargin * 9 * pairs * static_cast<double>(image[0] * image[1] * image[2]);
  std::optional<int64_t> cheapest;
  for (const int64_t side : {2, 4}) {
    const auto squares =
        static_cast<double>(image[0] * CeilDivide(image[1], side) * CeilDivide(image[2], side));
    const double cost = static_cast<double>((side + 2) * (side + 2)) *
                        (pairs * (squares + kSumCost) + kTransformCost * squares * channels);
    if (cost >= least) continue;
    least = cost;
    cheapest = side;
  }
  return cheapest;
}

int64_t WinogradGradientScratchBytes(const ir::Function& body, const Machine& machine) {
  return Plan(body, machine).scratch_bytes();
}

LoopKernel LowerWinogradGradient(const ir::Function& body, const Machine& machine) {
  return Plan(body, machine).Lower();
}

}  // namespace kerf::codegen
