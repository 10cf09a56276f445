// Convolutions and pooling. ONNX has channels first and the IR last, and propagate-layouts cancels
// the transposes between neighbours.
#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "ir/builder.h"
#include "kerf/tensor/indexing.h"
#include "onnx/node.h"
#include "tensor/trace.h"

namespace kerf::onnx {
namespace {

using tensor::ValueOf, tensor::Wrap;

ir::Value ChannelsLast(const Tensor& x) { return ValueOf(MoveAxis(x, 1, -1)); }
Tensor ChannelsFirst(ir::Value x) { return MoveAxis(Wrap(x), -1, 1); }
Ints SpatialAxes(const Tensor& x) { return ir::AxesBetween(2, x.rank()); }

Shape ForEachAxis(Node& x, const char* name, size_t count, int64_t least) {
  const Shape given = x.has(name) ? x.ints(name) : Ints(Shape(count, least));
  const auto is_usable = [&](int64_t each) { return limits::CheckedSize(name, each) >= least; };
  Require(given.size() == count && std::ranges::all_of(given, is_usable),
          std::string(name) + " has the wrong length, or too small a number.");
  return given;
}

// How a window moves over the spatial axes of a node's first input.
struct Geometry {
  Geometry(Node& x, Shape window) : size(std::move(window)) {
    const size_t count = size.size();
    Require(count > 0 && std::cmp_equal(count + 2, x[0].rank()) && std::ranges::min(size) > 0,
            "Its window does not fit its input's axes.");
    limits::CheckedSize("kernel_shape", std::ranges::max(size));
    strides = ForEachAxis(x, "strides", count, 1);
    dilations = ForEachAxis(x, "dilations", count, 1);
    const Shape pads = ForEachAxis(x, "pads", 2 * count, 0);
    low = Sizes(pads.begin(), pads.begin() + std::ssize(size));
    high = Sizes(pads.begin() + std::ssize(size), pads.end());
    padding = x.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  }

  // For a window that slides over the input, and not the result.
  static Geometry Over(Node& x, Shape window) {
    Geometry at(x, std::move(window));
    for (size_t i = 0; i < at.size.size() && at.is_same(); ++i) {
      const Size length = x[0].size(static_cast<int64_t>(i) + 2);
      const Size total =
          (FloorDivide(length + (at.strides[i] - 1), at.strides[i]) - 1) * at.strides[i] +
          at.span(i) - length;
      at.Share(i, at.span(i) >= at.strides[i] || total >= 0 ? total : 0);
    }
    return at;
  }

  bool is_same() const { return padding.starts_with("SAME"); }
  int64_t span(size_t i) const { return (size[i] - 1) * dilations[i] + 1; }

  void Share(size_t i, const Size& total) {
    const Size less = FloorDivide(total, 2);
    low[i] = padding == "SAME_UPPER" ? less : total - less;
    high[i] = total - low[i];
  }

  ir::Window ForKernel() const {
    return {strides, dilations, tensor::DimsOf(low), tensor::DimsOf(high)};
  }

  Shape size, strides, dilations;
  Sizes low, high;
  std::string padding;
};

Shape KernelSize(Node& x, const Tensor& kernel) {
  x.Ignore("kernel_shape");
  Require(kernel.rank() > 2, "Its kernel has no spatial axis.");
  return {kernel.shape().begin() + 2, kernel.shape().end()};
}

// From [out, in / groups, spatial...].
ir::Value KernelOf(const Tensor& given, int64_t groups) {
  Require(groups > 0 && given.shape(0) % groups == 0, "group must divide the channels.");
  const Tensor kernel = Transpose(given, ir::Join(SpatialAxes(given), {1, 0}));
  Shape grouped = kernel.shape();
  grouped.back() /= groups;
  grouped.insert(grouped.end() - 1, groups);
  return ValueOf(groups == 1 ? kernel : Reshape(kernel, grouped));
}

// The bias is added with channels last, where a kernel's epilogue takes it.
Tensor WithBias(ir::Value y, const Tensor& bias) {
  return ChannelsFirst(bias ? y + ValueOf(bias) : y);
}

Tensors TransposedConvolution(Node& x) {
  Geometry at(x, KernelSize(x, x[1]));
  const size_t count = at.size.size();
  const Shape extra = ForEachAxis(x, "output_padding", count, 0), wanted = x.ints("output_shape");
  Require(wanted.empty() || wanted.size() >= count, "output_shape is too short.");
  for (const int64_t size : wanted) limits::CheckedSize("output_shape", size);
  const int64_t groups = x.integer("group", 1);
  const ir::Value kernel = KernelOf(x[1], groups);
  Sizes sizes = {x[0].size(0)};
  PadWidths zeros(count + 2);  // Where the result reaches further than any tap.
  for (size_t i = 0; i < count; ++i) {
    const Size length = x[0].size(static_cast<int64_t>(i) + 2),
               full = (length - 1) * at.strides[i] + at.span(i);
    if (!wanted.empty()) {
      at.Share(i, full + extra[i] - wanted[wanted.size() - count + i]);
    } else if (at.is_same()) {
      at.Share(i, at.span(i) + extra[i] - at.strides[i]);
    }
    int64_t low = at.low[i].number(), high = at.high[i].number() - extra[i];
    if (!wanted.empty() && low < 0) high += std::exchange(low, 0);
    zeros[i + 1] = {std::max<int64_t>(-low, 0), std::max<int64_t>(-high, 0)};
    at.low[i] = low + zeros[i + 1].first;
    at.high[i] = high + zeros[i + 1].second;
    sizes.push_back(full - at.low[i] - at.high[i]);
  }
  sizes.emplace_back(x[1].shape(1) * groups);
  const ir::Value y =
      ir::ConvInputGrad(ChannelsLast(x[0]), kernel, at.ForKernel(), tensor::DimsOf(sizes));
  return WithBias(ValueOf(Pad(Wrap(y), zeros)), x.optional(2));
}

Tensors CausalConvolution(Node& x) {
  Require(x[0].rank() == 3 && x[1].rank() == 3, "It takes (batch, channels, steps).");
  const int64_t dilation = limits::CheckedSize("dilation", x.integer("dilation", 1));
  const Tensor past =
      x.optional(3)
          ? x[3]
          : Zeros({x[0].size(0), x[0].size(1), (x[1].shape(2) - 1) * dilation}, x[0].dtype());
  const Tensor all = Concatenate({past, x[0]}, 2), state = Along(all, 2, Range{x[0].size(2)});
  const bool is_linear = x.choice("activation", {"none", "silu", "swish"}) == "none";
  if (x[0].size(2).Is(0)) return {x[0], state};
  const ir::Value sums =
      ir::Conv(ChannelsLast(Wide(all)), KernelOf(Wide(x[1]), x[0].shape(1)), {{1}, {dilation}});
  const Tensor y = WithBias(sums, x.optional(2) ? Wide(x[2]) : Tensor());
  return {Cast(is_linear ? y : Silu(y), x[0].dtype()), state};
}

class Pool {
 public:
  explicit Pool(Node& x)
      : at_(Geometry::Over(x, x.ints("kernel_shape"))), beyond_(Shape(at_.size.size())) {
    const bool rounds_up = x.flag("ceil_mode") && at_.padding == "NOTSET";
    for (size_t i = 0; i < at_.size.size(); ++i) {
      const Size reach = x[0].size(static_cast<int64_t>(i) + 2) + at_.low[i],
                 room = reach + at_.high[i] - at_.span(i);
      Size last = FloorDivide(room + (rounds_up ? at_.strides[i] - 1 : 0), at_.strides[i]);
      // No window begins in the padding after the input.
      if (rounds_up && at_.high[i] + at_.strides[i] > at_.span(i) && last * at_.strides[i] >= reach)
        last = last - 1;
      counts_.push_back(last + 1);
      if (rounds_up && last * at_.strides[i] >= room) beyond_[i] = last * at_.strides[i] - room;
      is_native_ &= at_.dilations[i] == 1 && at_.low[i] < at_.size[i] &&
                    at_.high[i] + beyond_[i] < at_.size[i] &&
                    (!rounds_up || last * at_.strides[i] >= room);
    }
    is_native_ &= IsFloat(x[0].dtype()) && at_.size.size() <= 3;
  }

  // Whether the IR's pooling ops can do it.
  bool is_native() const { return is_native_; }
  bool overhangs() const {
    return !std::ranges::all_of(beyond_, [](const Size& size) { return size.Is(0); });
  }
  bool is_dilated() const { return std::ranges::max(at_.dilations) > 1; }

  Tensor Native(ir::Value (*pool)(ir::Value, ir::Dims, ir::Window), const Tensor& x,
                bool counts_padding) const {
    ir::Window window = {
        at_.strides, {}, tensor::DimsOf(counts_padding ? Sizes(Shape(at_.size.size())) : at_.low)};
    for (size_t i = 0; i < at_.size.size(); ++i)
      window.high.push_back((counts_padding ? beyond_[i] : at_.high[i] + beyond_[i]).dim());
    return ChannelsFirst(
        pool(ChannelsLast(counts_padding ? Padded(x, at_.low, at_.high, 0) : x), at_.size, window));
  }

  // What each tap of the window reads, along a new axis 0. Rounding up may add padding `beyond`.
  Tensor Taps(const Tensor& x, const Tensor& padding, const Tensor& beyond) const {
    limits::CheckCount("taps in a window", ElementCount(at_.size));
    TensorList taps = {
        Padded(Padded(x, at_.low, at_.high, padding), Shape(at_.size.size()), beyond_, beyond)};
    for (size_t i = 0; i < at_.size.size(); ++i) {
      for (const Tensor& rows : std::exchange(taps, {})) {
        for (int64_t first = 0; first < at_.span(i); first += at_.dilations[i])
          taps.push_back(
              Along(rows, static_cast<int64_t>(i) + 2,
                    Range{first, (counts_[i] - 1) * at_.strides[i] + first + 1, at_.strides[i]}));
      }
    }
    return Stack(taps);
  }

 private:
  static Tensor Padded(const Tensor& x, const Sizes& low, const Sizes& high, const Tensor& fill) {
    return Wrap(ir::Pad(ValueOf(x), ir::Join({0, 0}, tensor::DimsOf(low)),
                        ir::Join({0, 0}, tensor::DimsOf(high)), ValueOf(Cast(fill, x.dtype()))));
  }

  Geometry at_;
  Sizes beyond_, counts_;
  bool is_native_ = true;
};

Tensors MaximumPool(Node& x) {
  const Pool pool(x);
  const bool is_column_major = x.flag("storage_order");
  if (pool.is_native() && !x.wants(1))
    return pool.Native(ir::MaxPool, x[0], /*counts_padding=*/false);
  const Tensor taps = pool.Taps(x[0], -INFINITY, -INFINITY);
  if (!x.wants(1)) return Max(taps, 0);
  Ints order = ir::AxesBesides(x[0].rank());
  if (is_column_major) std::reverse(order.begin() + 2, order.end());
  const Tensor places =
      Reshape(Arange(x[0].sizes().product(), DType::kInt64), Transpose(x[0], order).sizes());
  const Tensor of_taps = pool.Taps(Transpose(places, order), -1, -1);
  const Tensor has_won = LogicalAnd(Equal(taps, Max(taps, 0)), of_taps >= 0);
  return {Max(taps, 0),
          TakeAlongAxis(of_taps, ArgMax(Cast(has_won, DType::kInt32), 0, kKeepDims), 0)[0]};
}

Tensors MeanPool(Node& x) {
  const Pool pool(x);
  const bool counts_padding = x.flag("count_include_pad");
  if (pool.is_native()) return pool.Native(ir::AvgPool, x[0], counts_padding);
  // The standard's reference counts what rounding up adds. ONNX Runtime does not, nor PyTorch,
  // which has no dilations.
  Require(!counts_padding || !pool.overhangs() || !pool.is_dilated(),
          "Runtimes disagree on its ceil_mode with count_include_pad and dilations. Pad its input "
          "instead.");
  const Tensor y = Wide(x[0]);
  return Cast(Sum(pool.Taps(y, 0, 0), 0) / Sum(pool.Taps(OnesLike(y), counts_padding, 0), 0),
              x[0].dtype());
}

Tensors Unpool(Node& x) {
  const Geometry at(x, x.ints("kernel_shape"));
  Sizes sizes = x[0].sizes();
  for (size_t i = 0; i < at.size.size(); ++i)
    sizes[i + 2] = (sizes[i + 2] - 1) * at.strides[i] + at.size[i] - at.low[i] - at.high[i];
  if (x.optional(2)) sizes = x.sizes(2);
  return Reshape(Scatter(Zeros({sizes.product()}, x[0].dtype()), {x[1]}, x[0]), sizes);
}

Tensors AddUpBlocks(Node& x) {
  const Shape image = x.sizes(1).numbers(), block = x.sizes(2).numbers();
  const size_t count = image.size();
  Require(x[0].rank() == 3 && block.size() == count && ElementCount(block) > 0,
          "Its image and its block do not fit its input.");
  const Shape strides = ForEachAxis(x, "strides", count, 1),
              dilations = ForEachAxis(x, "dilations", count, 1),
              pads = ForEachAxis(x, "pads", 2 * count, 0);
  const int64_t axes = std::ssize(image);
  Sizes padded, blocks;
  TensorList places;
  std::vector<Index> kept = {kAll};
  for (int64_t i = 0; i < axes; ++i) {
    padded.emplace_back(limits::CheckedSize("image_shape", image[i]) + pads[i] + pads[count + i]);
    blocks.push_back(
        FloorDivide(
            padded[i] - (limits::CheckedSize("block_shape", block[i]) - 1) * dilations[i] - 1,
            strides[i]) +
        1);
    places.push_back(OnAxis(Arange(block[i]) * dilations[i], i, 2 * axes) +
                     OnAxis(Arange(blocks[i]) * strides[i], axes + i, 2 * axes));
    kept.emplace_back(Range{pads[i], pads[i] + image[i]});
  }
  const Size planes = x[0].size(0) * (x[0].shape(1) / ElementCount(block));
  Sizes columns(block);
  columns.insert(columns.end(), blocks.begin(), blocks.end());
  columns.push_back(planes);
  padded.push_back(planes);
  const Tensor updates = Reshape(Transpose(Reshape(x[0], {planes, -1})), columns);
  const Tensor sums = GetItem(
      MoveAxis(Scatter(Zeros(padded, x[0].dtype()), places, updates, ScatterMode::kAdd), -1, 0),
      kept);
  Sizes result(image);
  result.insert(result.begin(), {x[0].size(0), x[0].shape(1) / ElementCount(block)});
  return Reshape(sums, result);
}

Tensor Norm(Node& x, const Tensor& y, const Ints& axes, bool keepdims) {
  const auto p = static_cast<double>(x.integer("p", 2));
  return Cast(Power(Sum(Power(Abs(Wide(y)), p), axes, keepdims), 1 / p), y.dtype());
}

Ints GlobalAxes(Node& x) {
  Require(x[0].rank() > 2, "It needs a spatial axis.");
  return SpatialAxes(x[0]);
}

// clang-format off
constexpr OperatorRow kRows[] = {
  {"Conv",                KERF_FORMULA(Convolved(x, x[0], x[1], x.optional(2)))},
  {"MaxUnpool",           Unpool},
  {"Col2Im",              AddUpBlocks},
  {"ConvTranspose",       TransposedConvolution},
  {"CausalConvWithState", CausalConvolution},
  {"MaxPool",             MaximumPool},
  {"AveragePool",         MeanPool},
  {"LpPool",              KERF_FORMULA(Norm(x, Pool(x).Taps(x[0], 0, 0), 0, /*keepdims=*/false))},
  {"GlobalMaxPool",       KERF_FORMULA(Max(x[0], GlobalAxes(x), kKeepDims))},
  {"GlobalAveragePool",   KERF_FORMULA(Mean(x[0], GlobalAxes(x), kKeepDims))},
  {"GlobalLpPool",        KERF_FORMULA(Norm(x, x[0], GlobalAxes(x), kKeepDims))},
};
// clang-format on

}  // namespace

Tensor Convolved(Node& x, const Tensor& image, const Tensor& kernel, const Tensor& bias) {
  const Geometry at = Geometry::Over(x, KernelSize(x, kernel));
  return WithBias(
      ir::Conv(ChannelsLast(image), KernelOf(kernel, x.integer("group", 1)), at.ForKernel()), bias);
}

std::span<const OperatorRow> WindowRows() { return kRows; }

}  // namespace kerf::onnx
