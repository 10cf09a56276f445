#include "passes/sequence_convolutions.h"

#include <cmath>

#include "ir/builder.h"
#include "ir/control_flow.h"
#include "ir/remarks.h"

namespace kerf::passes {
namespace {

using ir::Dim, ir::Op, ir::Value;
using Matrix = std::vector<std::vector<double>>;  // By rows.

constexpr int64_t kOutputs = 4;  // Of a tile.
// With infinity, these serve up to 5 taps. Those that come first round the least.
constexpr double kPoints[] = {0, 1, -1, 0.5, -2, -0.5, 2};
// Rounding errors follow the largest element of a tile, as in codegen/outliers.cc.
constexpr double kLargestInput = 256;

// Toom and Cook's matrices, each with a row for each point.
struct Transforms {
  explicit Transforms(int64_t taps) {
    const int64_t finite = kOutputs + taps - 2;
    for (int64_t p = 0; p <= finite; ++p) {
      std::vector<double> polynomial(finite + 1);  // It is zero at each other point.
      polynomial[0] = 1;
      double at_own = 1;
      for (int64_t q = 0; q < finite; ++q) {
        if (q == p) continue;
        for (int64_t i = finite; i >= 0; --i)
          polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - kPoints[q] * polynomial[i];
        if (p < finite) at_own *= kPoints[p] - kPoints[q];
      }
      const auto powers = [&](int64_t count, double divisor) {
        std::vector<double> row;
        for (int64_t i = 0; i < count; ++i)
          row.push_back((p < finite ? std::pow(kPoints[p], i) : i == count - 1) / divisor);
        return row;
      };
      input.push_back(polynomial);
      kernel.push_back(powers(taps, at_own));
      output.push_back(powers(kOutputs, 1));
    }
  }

  Matrix input, kernel, output;
};

// The sum of part(x, j) × weights[j][i], with i along an axis on which `x` has the size 1. It is
// broadcast before it is cut up, since what a loop broadcasts is stored.
Value Combine(Value x, const auto& part, const Matrix& weights, int64_t axis) {
  const Value spread = BroadcastTo(x, x.type().WithSize(axis, std::ssize(weights[0])).sizes());
  Value sum;
  for (int64_t j = 0; j < std::ssize(weights); ++j) {
    const Value row = Constant(x.function(),
                               Array({std::ssize(weights[j])}, weights[j]).AsType(x.dtype())),
                own = part(spread, j);
    const Value term = own * Broadcast(row, own.sizes(), {axis});
    sum = sum ? sum + term : term;
  }
  return sum;
}

Matrix Transposed(const Matrix& matrix) {
  Matrix columns(matrix[0].size());
  for (const std::vector<double>& row : matrix) {
    for (size_t j = 0; j < row.size(); ++j) columns[j].push_back(row[j]);
  }
  return columns;
}

auto Along(int64_t axis) {
  return [axis](Value x, int64_t j) { return SliceAxis(x, axis, j, j + 1); };
}

// A dilation of d makes d convolutions that lie interleaved, so a tile's steps are d apart.
class Tiling {
 public:
  explicit Tiling(const ir::Instruction& conv)
      : conv_(conv),
        size_(conv.operands[1].shape()[0]),
        channels_(conv.operands[1].shape()[1]),
        filters_(conv.operands[1].shape()[2]),
        dilation_(conv.as<ir::Window>().dilation(0)),
        taps_(size_ <= 5 ? size_ : kOutputs),
        pieces_(ir::CeilDivide(size_, taps_)),
        points_(kOutputs + taps_ - 1) {}

  // Its time over the direct convolution's.
  double Share(const ir::Machine& machine) const {
    const Dim length = conv_.result().size(1);
    const double steps =
        static_cast<double>(length.most()) /
        static_cast<double>(length.constant() ? 1 : machine.costs.bound_over_usual_size) *
        static_cast<double>(conv_.result().size(0).constant().value_or(1));
    const auto cycles = [&](double rows, int64_t matrices, double each) {
      const auto weights = static_cast<double>(matrices * channels_ * filters_);
      return weights * (rows * each / static_cast<double>(machine.Lanes(DType::kFloat32)) +
                        sizeof(float) / machine.costs.memory_bytes_per_cycle);
    };
    const double tiles = steps / kOutputs + static_cast<double>(dilation_);
    // Input and result are each moved twice more as they are, and twice transformed.
    const double moved = 2 * tiles *
                         static_cast<double>((kOutputs + points_) * (channels_ + filters_)) *
                         sizeof(float);
    const double plain = machine.costs.multiply_add_cycles;
    return (cycles(tiles, pieces_ * points_, plain) +
            moved / machine.costs.shared_cache_bytes_per_cycle + 3 * machine.costs.barrier_cycles) /
           cycles(steps, size_,
                  machine.has_own_adders ? machine.costs.paired_product_cycles : plain);
  }

  Value Convolve(Value x, Value kernel) const {
    const Transforms transforms(taps_);
    const Dim batch = x.size(0), length = conv_.result().size(1),
              low = conv_.as<ir::Window>().low[0];
    const Dim tiles = CeilDivide(length, kOutputs * dilation_), read = tiles + (pieces_ - 1);
    const Dim after = (read + 1) * (kOutputs * dilation_) - low - x.size(1);
    const Value steps = Reshape(Pad(x, {0, low, 0}, {0, after, 0}, ScalarLike(x, 0)),
                                {batch, read + 1, kOutputs, dilation_, 1, channels_});
    const auto step = [&](Value all, int64_t j) {
      return Along(2)(SliceAxis(all, 1, j / kOutputs, read + j / kOutputs), j % kOutputs);
    };
    const Value inputs = Reshape(Combine(steps, step, Transposed(transforms.input), 4),
                                 {batch, read * dilation_, points_ * channels_});

    const Value whole = Pad(kernel, {0, 0, 0}, {pieces_ * taps_ - size_, 0, 0}, ScalarLike(x, 0));
    const Value weights = Combine(Reshape(whole, {pieces_, taps_, channels_, 1, filters_}),
                                  Along(1), Transposed(transforms.kernel), 3);
    const Value sums =
        Conv(inputs, Reshape(weights, {pieces_, channels_, points_, filters_}), {{1}, {dilation_}});

    const Value y = Combine(Reshape(sums, {batch, tiles, 1, dilation_, points_, filters_}),
                            Along(4), transforms.output, 2);
    return SliceAxis(Reshape(y, {batch, tiles * (kOutputs * dilation_), filters_}), 1, 0, length);
  }

 private:
  const ir::Instruction& conv_;
  const int64_t size_, channels_, filters_, dilation_;
  const int64_t taps_, pieces_, points_;  // Of each piece of the window, and how many those are.
};

}  // namespace

Value AsSequenceWinograd(const ir::Instruction& conv, Value x, Value kernel,
                         const ir::Machine& machine) {
  const auto& window = conv.as<ir::Window>();
  if (kernel.rank() != 3 || x.rank() != 3 || x.dtype() != DType::kFloat32 ||
      window.strides[0] != 1 || kernel.shape()[0] < 3)
    return {};
  // In a causal convolution no later step may change a result, even in its rounding.
  if (window.high[0] == 0 && window.low[0] != 0) return {};
  const Tiling tiling(conv);
  const double share = tiling.Share(machine);
  if (share > machine.costs.winograd_margin) return {};
  ir::Remarks::Add(conv, "Winograd's convolution is estimated at {:.0f}% of the direct one's cost.",
                   100 * share);
  const Value largest = Reduce(Op::kReduceMax, Apply(Op::kAbs, {x}), {0, 1, 2});
  return If(
      Less(largest, ScalarLike(x, kLargestInput)),
      [&] { return std::vector{tiling.Convolve(x, kernel)}; },
      [&] { return std::vector{Conv(x, kernel, window)}; })[0];
}

}  // namespace kerf::passes
