#include "passes/narrow_convolutions.h"

#include <algorithm>
#include <vector>

#include "ir/builder.h"
#include "ir/remarks.h"

namespace kerf::passes {
namespace {

using ir::Dims;
using ir::Value;

class Narrow {
 public:
  Narrow(const ir::Window& at, const Shape& kernel, Value x)
      : at_(at),
        x_(x),
        spatial_(x.rank() - 2),
        window_(kernel.begin(), kernel.begin() + spatial_),
        taps_(ElementCount(window_)),
        channels_(x.shape().back()),
        filters_(kernel.back()) {}

  bool IsCheaper(const ir::Machine& machine) const {
    const int64_t lanes = machine.Lanes(x_.dtype());
    const int64_t columns = taps_ * filters_;
    const int64_t direct = taps_ * channels_ * ir::CeilDivide(filters_, lanes);
    const int64_t product = channels_ * ir::CeilDivide(columns, lanes);
    return std::ranges::count(at_.strides, 1) == spatial_ &&
           columns <= machine.costs.most_tap_columns &&
           product + columns * machine.costs.multiplications_per_tap_column < direct;
  }

  Value Convolution(Value kernel, const ir::Sizes& result) const {
    const Value by_channel =
        ir::Transpose(ir::Reshape(kernel, {taps_, channels_, filters_}), {1, 0, 2});
    const Value products =
        ir::Dot(Pixels(x_), ir::Reshape(by_channel, {channels_, taps_ * filters_}), {{1}, {0}});
    ir::Sizes planes = x_.sizes();
    planes.back() = taps_ * filters_;
    const Value padded = Padded(ir::Reshape(products, planes), at_.low, at_.high);
    Value sum;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const Value plane = Part(padded, OffsetOf(tap), tap * filters_, result);
      sum = sum ? sum + plane : plane;
    }
    return sum;
  }

  // Through a tap, the input at p reaches the output at p + low - the tap's offset.
  Value KernelGradient(Value dy, const Shape& kernel) const {
    const Dims reach = OffsetOf(taps_ - 1);
    const Value padded = Padded(dy, reach, reach);
    ir::Sizes plane = x_.sizes();
    plane.back() = filters_;
    std::vector<Value> planes;
    for (int64_t tap = 0; tap < taps_; ++tap) {
      ir::Extents start = OffsetOf(tap);
      for (int64_t i = 0; i < spatial_; ++i) start[i] = reach[i] + at_.low[i] - start[i];
      planes.push_back(ir::Transpose(Pixels(Part(padded, start, 0, plane)), {1, 0}));
    }
    const Value sums = ir::Dot(ir::Concatenate(planes, 0), Pixels(x_), {{1}, {0}});
    return ir::Reshape(ir::Transpose(ir::Reshape(sums, {taps_, filters_, channels_}), {0, 2, 1}),
                       kernel);
  }

 private:
  static Value Pixels(Value image) {
    const ir::Sizes sizes = image.sizes();
    return ir::Reshape(image, {ir::ProductOf({sizes.begin(), sizes.end() - 1}), sizes.back()});
  }

  static ir::Sizes OnAllAxes(const ir::Sizes& spatial, int64_t channel) {
    return ir::Join<ir::Dim>(ir::Join<ir::Dim>({0}, spatial), {channel});
  }

  static Value Padded(Value image, const ir::Extents& low, const ir::Extents& high) {
    return ir::Pad(image, OnAllAxes(low, 0), OnAllAxes(high, 0), ir::ScalarLike(image, 0));
  }

  static Value Part(Value image, const ir::Extents& corner, int64_t channel,
                    const ir::Sizes& sizes) {
    return ir::SliceOfSizes(image, {OnAllAxes(corner, channel), Dims(sizes.size(), 1)}, sizes);
  }

  Dims OffsetOf(int64_t tap) const {
    Dims offset(spatial_, 0);
    for (int64_t i = spatial_ - 1; i >= 0; --i) {
      offset[i] = tap % window_[i] * at_.dilation(i);
      tap /= window_[i];
    }
    return offset;
  }

  const ir::Window& at_;
  const Value x_;
  const int64_t spatial_;
  const Shape window_;
  const int64_t taps_, channels_, filters_;
};

}  // namespace

Value WithTapsAsColumns(const ir::Instruction& op, Value x, Value other,
                        const ir::Machine& machine) {
  const bool is_gradient = op.op == ir::Op::kConvKernelGrad;
  const Shape& result = op.result().shape();
  const Shape kernel = is_gradient ? result : other.shape();
  const bool is_grouped = std::ssize(kernel) != x.rank() || kernel.end()[-2] != x.shape().back();
  if (is_grouped || op.result().dtype() != x.dtype()) return {};
  const Narrow narrow(op.as<ir::Window>(), kernel, x);
  if (!narrow.IsCheaper(machine)) return {};
  ir::Remarks::Add(op, "It has too few filters to fill a vector, so its taps become columns.");
  return is_gradient ? narrow.KernelGradient(other, kernel)
                     : narrow.Convolution(other, op.result().sizes());
}

}  // namespace kerf::passes
