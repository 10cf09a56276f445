#include "kerf/layers/spectrograms.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <numbers>

#include "base/limits.h"
#include "ir/builder.h"
#include "kerf/layers/initializers.h"
#include "kerf/tensor/fourier.h"
#include "layers/builtin.h"
#include "layers/windows.h"
#include "tensor/checks.h"
#include "tensor/trace.h"

namespace kerf::layers {
namespace {

std::vector<double> PeriodicWindow(const Config& window, int64_t length) {
  if (!window.is_list())
    return Window(window.is_null() ? "boxcar" : window.As<std::string>(), length,
                  /*periodic=*/true);
  if (std::cmp_not_equal(window.size(), length))
    throw Error(fmt::format("window must hold {} numbers.", length));
  return window.As<std::vector<double>>();
}

class MelSpectrogramLayer : public Builtin<MelSpectrogramOptions> {
 public:
  explicit MelSpectrogramLayer(const char* class_name, const MelSpectrogramOptions& options = {})
      : Builtin(class_name, options) {
    set_input_spec({.min_ndim = 1, .max_ndim = 2});
  }

 private:
  void Describe(OptionList& options) override {
    MelSpectrogramOptions& o = options_;
    options("fft_length", o.fft_length)("sequence_stride", o.sequence_stride);
    options("sequence_length", o.sequence_length)("window", o.window);
    options("sampling_rate", o.sampling_rate)("num_mel_bins", o.num_mel_bins);
    options("min_freq", o.min_freq)("max_freq", o.max_freq)("power_to_db", o.power_to_db);
    options("top_db", o.top_db)("mag_exp", o.mag_exp)("min_power", o.min_power)("ref_power",
                                                                                o.ref_power);
    options.Require(std::min({o.sequence_stride, o.num_mel_bins, window_length()}) > 0,
                    "Its lengths must be positive");
    options.Require(window_length() <= o.fft_length, "sequence_length cannot exceed fft_length");
    limits::CheckedSize("sequence_stride", o.sequence_stride);
    limits::CheckCount("samples in a frame", o.fft_length);
    limits::CheckCount("mel bins", o.num_mel_bins, limits::kRepeats / 16);
  }

  int64_t window_length() const { return options_.sequence_length.value_or(options_.fft_length); }

  // Triangles that are evenly spaced in mels, and leave out the frequency zero.
  Array Filters() const {
    const auto mel = [](double hertz) { return 1127 * std::log1p(hertz / 700); };
    const int64_t bins = options_.fft_length / 2 + 1, bands = options_.num_mel_bins;
    const double nyquist = options_.sampling_rate / 2, lowest = mel(options_.min_freq);
    const double spacing = (mel(options_.max_freq.value_or(std::floor(nyquist))) - lowest) /
                           static_cast<double>(bands + 1);
    Array filters = Array::Zeros({bins, bands}, DType::kFloat64);
    for (int64_t bin = 1; bin < bins; ++bin) {
      const double place =
          (mel(nyquist * static_cast<double>(bin) / static_cast<double>(bins - 1)) - lowest) /
          spacing;
      for (int64_t band = 0; band < bands; ++band)
        filters.data<double>()[bin * bands + band] =
            std::max(1 - std::abs(place - static_cast<double>(band + 1)), 0.0);
    }
    return filters.AsType(ComputedAs(dtype()));
  }

  // The sound is mirrored at its ends.
  Tensor Frames(const Tensor& x) const {
    const int64_t length = options_.fft_length, stride = options_.sequence_stride;
    const Size time = x.size(-1);
    if ((time.is_free() || time.number() != kNone) && time <= length / 2)
      throw Error("The sound must be longer than half of fft_length.");
    const Tensor starts = Arange(FloorDivide(time - length % 2, stride) + 1) * stride - length / 2;
    const Tensor places = Abs(ExpandDims(starts, 1) + Arange(length));
    std::vector<double> window = PeriodicWindow(options_.window, window_length());
    window.insert(window.begin(), (length - window_length()) / 2, 0);
    window.resize(length);
    return tensor::TakeClamped(x, Minimum(places, Tensor(time * 2 - 2) - places), -1) *
           Array({length}, window).AsType(x.dtype());
  }

  Tensor Call(const Tensor& x) override {
    const auto [real, imaginary] = Rfft(Frames(Cast(x, ComputedAs(dtype()))));
    Tensor power = Square(real) + Square(imaginary);
    if (options_.mag_exp != 2) power = Power(power, options_.mag_exp / 2);
    Tensor y = Matmul(power, Filters());
    if (options_.power_to_db) {
      const double reference = std::max(std::abs(options_.ref_power), options_.min_power);
      y = Log(Maximum(y, options_.min_power)) * (10 / std::numbers::ln10) -
          10 * std::log10(reference);
      y = Maximum(y, Max(y) - options_.top_db);
    }
    return Cast(SwapAxes(y, -1, -2), dtype());
  }
};

class STFTSpectrogramLayer : public Builtin<STFTSpectrogramOptions> {
 public:
  explicit STFTSpectrogramLayer(const char* class_name, const STFTSpectrogramOptions& options = {})
      : Builtin(class_name, options) {
    set_input_spec({.ndim = 3});
  }

 private:
  void Describe(OptionList& options) override {
    STFTSpectrogramOptions& o = options_;
    options("mode", o.mode)("frame_length", o.frame_length)("frame_step", o.frame_step);
    options("fft_length", o.fft_length)("window", o.window)("periodic", o.periodic);
    options("scaling", o.scaling)("padding", o.padding)("expand_dims", o.expand_dims);
    DescribeDataFormat(options, o.data_format);
    RequireOneOf("mode", o.mode, {"log", "magnitude", "psd", "real", "imag", "angle", "stft"});
    RequireOneOf("scaling", o.scaling.value_or("density"), {"density", "spectrum"});
    RequireOneOf("padding", o.padding, {"valid", "same"});
    limits::CheckCount("samples in a frame", std::max(o.frame_length, o.fft_length.value_or(0)));
    options.Require(step() > 0 && step() <= o.frame_length,
                    "frame_step must be from 1 to frame_length");
    options.Require(o.fft_length.value_or(o.frame_length) >= std::max<int64_t>(o.frame_length, 2),
                    "fft_length must be at least frame_length");
  }

  int64_t step() const { return options_.frame_step.value_or(options_.frame_length / 2); }

  void Build(const Shape& input) override {
    FixAxes(input, ChannelAxis(options_.data_format));
    const int64_t length =
        options_.fft_length.value_or(std::bit_ceil<uint64_t>(options_.frame_length));
    for (const std::string side : {"real", "imag"}) {
      if (options_.mode == (side == "real" ? "imag" : "real")) continue;
      // A file's own kernels take the place of these, so only a new layer must name a known window.
      const auto waves = [side, o = options_](const Shape& shape, DType dtype, uint64_t seed) {
        return initializers::STFT({side, o.window.As<std::optional<std::string>>(), o.scaling,
                                   o.periodic})(shape, dtype, seed);
      };
      kernels_.emplace_back(
          AddWeight(side + "_kernel", {options_.frame_length, 1, length / 2 + 1}, waves));
    }
  }

  // The real parts come before the imaginary ones, along the last axis.
  Tensor InMode(const Tensor& parts) const {
    const std::string& mode = options_.mode;
    if (mode == "real" || mode == "imag" || mode == "stft") return parts;
    const std::vector<Tensor> halves = Split(parts, 2, -1);
    if (mode == "angle")
      return tensor::Wrap(
          ir::Apply(ir::Op::kAtan2, {tensor::ValueOf(halves[1]), tensor::ValueOf(halves[0])}));
    const Tensor power = Square(halves[0]) + Square(halves[1]);
    if (mode == "psd") {
      const Tensor bins = Arange(power.size(-1));
      return Where(LogicalAnd(bins > 0, bins < power.shape(-1) - 1), 2 * power, power);
    }
    const Tensor magnitude = Sqrt(Maximum(power, kEpsilon));
    return mode == "log" ? Log(magnitude) : magnitude;
  }

  Tensor Call(const Tensor& x) override {
    const bool is_first = ChannelsFirst(options_.data_format);
    const Tensor signals = is_first ? x : SwapAxes(x, 1, 2);
    const Tensor parts = Conv(ExpandDims(JoinBatch(signals), -1), Concatenate(kernels_, -1),
                              {.strides = step(), .padding = options_.padding});
    const Tensor y = SplitBatch(InMode(parts), signals);  // (batch, channels, frames, bins)
    if (options_.expand_dims) return is_first ? y : MoveAxis(y, 1, -1);
    const Tensor joined = Reshape(SwapAxes(y, 1, 2), {y.size(0), y.size(2), y.size(1) * y.size(3)});
    return is_first ? SwapAxes(joined, 1, 2) : joined;
  }

  std::vector<Tensor> kernels_;
};

const bool kRegistered = Register<MelSpectrogramLayer>({"MelSpectrogram"}) &&
                         Register<STFTSpectrogramLayer>({"STFTSpectrogram"});

}  // namespace

Ref<Layer> MelSpectrogram(const MelSpectrogramOptions& options) {
  return Make<MelSpectrogramLayer>("MelSpectrogram", options);
}

Ref<Layer> STFTSpectrogram(const STFTSpectrogramOptions& options) {
  return Make<STFTSpectrogramLayer>("STFTSpectrogram", options);
}

}  // namespace kerf::layers
