#include "layers/distortions.h"

#include <algorithm>
#include <numbers>

#include "base/limits.h"
#include "kerf/tensor/control_flow.h"
#include "kerf/tensor/random.h"
#include "layers/builtin.h"
#include "layers/warp.h"
#include "tensor/checks.h"

namespace kerf::layers {
namespace {

// A pair, or a number that is the upper end. The lower one is then its negative, or `least`.
Interval Between(const Config& options, std::string_view key, double least = 0) {
  const Config& given =
      options.At(key).is_object() ? options[key]["config"]["value"] : options[key];
  if (given.is_number())
    return {std::max(-std::abs(given.As<double>()), least), std::abs(given.As<double>())};
  const auto ends = given.As<std::vector<double>>();
  if (ends.size() != 2) throw Error(std::string(key) + " must be a number or a pair.");
  return {std::ranges::min(ends), std::ranges::max(ends)};
}

Interval ValueRange(const Config& o) {
  return o["value_range"].is_null() ? Interval(0, 255) : Between(o, "value_range");
}

// One number for each image.
Tensor Draw(const Tensor& x, Interval between) {
  return RandomUniform({x.size(0), 1, 1, 1}, between.low, between.high, x.dtype());
}
Tensor EitherSign(const Tensor& x) { return Where(Draw(x, {0, 1}) > 0.5, -1, 1); }
// Each image is changed with a probability that is itself drawn.
Tensor Sometimes(const Tensor& x, const Config& o, const Tensor& changed) {
  return Where(Draw(x, {0, 1}) < Draw(x, Between(o, "factor")), changed, x);
}

Tensor Clipped(const Tensor& x, const Config& o) {
  return Clip(x, ValueRange(o).low, ValueRange(o).high);
}

Tensor AsBytes(const Tensor& x, const Config& o, const auto& change) {
  const auto [low, high] = ValueRange(o);
  return change((x - low) * (255 / (high - low))) * ((high - low) / 255) + low;
}

Tensor Gray(const Tensor& x) {
  return x.shape(-1) == 1
             ? x
             : Sum(x * Array({3}, {0.2989, 0.587, 0.114}).AsType(x.dtype()), -1, kKeepDims);
}

// Colours

Tensor AutoContrast(const Tensor& x, const Config& o) {
  const Tensor low = Min(x, {1, 2}, kKeepDims), spread = Max(x, {1, 2}, kKeepDims) - low;
  const auto [least, most] = ValueRange(o);
  return Where(spread > 0, (x - low) / Where(spread > 0, spread, 1) * (most - least) + least, x);
}

// As in Keras, a channel has one histogram for the whole batch.
Tensor Equalize(const Tensor& images, const Config& o) {
  const auto bins = o.Get<int64_t>("bins", 256);
  limits::CheckCount("bins", bins);
  return AsBytes(images, o, [&](const Tensor& x) {
    const Tensor channels = Transpose(Reshape(x, {-1, x.size(-1)}));
    const Tensor bin =
        Cast(Clip(channels * (static_cast<double>(bins - 1) / 255), 0, bins - 1), DType::kInt32);
    const Tensor upto = Cumsum(tensor::CountIndices(bin, bins, Ones({}, DType::kInt32)), 1);
    const Tensor first = Min(Where(upto > 0, upto, INT32_MAX), 1, kKeepDims),
                 rest = Max(upto, 1, kKeepDims) - first;
    const Tensor levels =
        Round(Cast(upto - first, x.dtype()) * 255 / Cast(Maximum(rest, 1), x.dtype()));
    return Reshape(Transpose(Where(rest > 0, TakeAlongAxis(levels, bin, 1), channels)), x.sizes());
  });
}

Tensor Degenerate(const Tensor& x, const Config& o) {
  return Clipped(x + Draw(x, Between(o, "factor", -1)) * (Gray(x) - x), o);
}

Tensor Grayscale(const Tensor& x, const Config& o) {
  return Where(Draw(x, {0, 1}) < o.Get("factor", 0.5), Gray(x), x);
}

Tensor Invert(const Tensor& x, const Config& o) { return Sometimes(x, o, ValueRange(o).high - x); }

// The hue is in sixths of a turn.
Tensor TurnHue(const Tensor& x, const Config& o) {
  const std::vector<Tensor> rgb = Split(x, 3, -1);
  const Tensor value = Max(x, -1, kKeepDims), chroma = value - Min(x, -1, kKeepDims);
  const auto sector = [&](int i) {
    return DivideNoNan(rgb[(i + 1) % 3] - rgb[(i + 2) % 3], chroma) + 2 * i;
  };
  const Tensor hue =
      Where(Equal(value, rgb[0]), sector(0), Where(Equal(value, rgb[1]), sector(1), sector(2)));
  const Tensor turned = hue + 3 * EitherSign(x) * Draw(x, Between(o, "factor"));
  const Tensor place = Mod(turned + Array({3}, {5, 3, 1}), 6);
  return Clipped(value - chroma * Clip(Minimum(place, 4 - place), 0, 1), o);
}

Tensor Saturate(const Tensor& x, const Config& o) {
  const Tensor share = Draw(x, Between(o, "factor", -1)), value = Max(x, -1, kKeepDims);
  const Tensor saturation = Where(value > 0, DivideNoNan(value - Min(x, -1, kKeepDims), value), 0);
  const Tensor wanted = Clipped(saturation * share / (1 - share + kEpsilon), o);
  return value - (value - x) * DivideNoNan(wanted, saturation);
}

Tensor Posterize(const Tensor& images, const Config& o) {
  const Interval bits = Between(o, "factor", 1);
  const Tensor step = Round(Power(2, 8 - Floor(Draw(images, bits))));
  return AsBytes(images, o, [&](const Tensor& x) { return Floor(Clip(x, 0, 255) / step) * step; });
}

// As in Keras, only the upper end of each factor is scaled to a byte's range.
Tensor Solarize(const Tensor& images, const Config& o) {
  const auto draw = [&](const char* key) {
    return Draw(images, {Between(o, key).low, 255 * Between(o, key).high});
  };
  return AsBytes(images, o, [&](const Tensor& x) {
    const Tensor raised = Clip(x + draw("addition_factor"), 0, 255);
    return Where(raised < draw("threshold_factor"), raised, 255 - raised);
  });
}

Tensor Brighten(const Tensor& x, const Config& o) {
  return Clipped(x + Draw(x, Between(o, "factor", -1)) * (ValueRange(o).high - ValueRange(o).low),
                 o);
}

Tensor Contrast(const Tensor& x, const Config& o) {
  const Interval factor = Between(o, "factor");
  const Tensor mean = Mean(x, {1, 2}, kKeepDims);
  return Clipped((x - mean) * Draw(x, {1 - factor.low, 1 + factor.high}) + mean, o);
}

Tensor Jitter(const Tensor& images, const Config& o) {
  Tensor x = images;
  for (const auto& [key, change] : {std::pair("brightness_factor", Brighten),
                                    {"contrast_factor", Contrast},
                                    {"saturation_factor", Saturate},
                                    {"hue_factor", TurnHue}}) {
    if (!o[key].is_null()) x = change(x, {{"factor", o[key]}, {"value_range", o["value_range"]}});
  }
  return x;
}

// Neighbourhoods

Tensor Filtered(const Tensor& x, const Tensor& kernel) {
  const Tensor each = Reshape(kernel / Sum(kernel), {kernel.size(0), kernel.size(1), 1, 1});
  return DepthwiseConv(x, Tile(Cast(each, x.dtype()), {1, 1, x.shape(-1), 1}), {.padding = "same"});
}

Tensor Sharpen(const Tensor& x, const Config& o) {
  const Tensor smooth = Filtered(x, Array({3, 3}, {1, 1, 1, 1, 5, 1, 1, 1, 1}));
  return Clipped(x + (1 - 2 * Draw(x, Between(o, "factor"))) * (smooth - x), o);
}

Tensor Bell(const Tensor& distance, const Tensor& sigma) {
  return Exp(-0.5 * Square(distance / sigma));
}

Tensor Blur(const Tensor& x, const Config& o) {
  const Config& given =
      o["kernel_size"].is_object() ? o["kernel_size"]["config"]["value"] : o["kernel_size"];
  const auto taps = [&](size_t axis) {
    const auto size = (given.is_list() ? given[axis] : given).As<int64_t>();
    limits::CheckCount("taps", size);
    const Interval sigma = Between(o, "sigma");
    return Bell(Arange(size, DType::kFloat32) - static_cast<double>(size - 1) / 2,
                RandomUniform({}, sigma.low, sigma.high) + 1e-6);
  };
  return Clipped(Sometimes(x, o, Filtered(x, ExpandDims(taps(0), 1) * taps(1))), o);
}

Tensor Erase(const Tensor& x, const Config& o) {
  const auto span = [&](int64_t axis) {
    const Tensor size = x.size(axis), length = Sqrt(Draw(x, Between(o, "scale"))) * size;
    const Tensor offset =
        Reshape(Arange(x.size(axis), x.dtype()), axis == 1 ? Sizes{-1, 1, 1} : Sizes{-1, 1}) -
        Draw(x, {0, 1}) * (size - length);
    return LogicalAnd(offset >= 0, offset < length);
  };
  const Config& given =
      o["fill_value"].is_object() ? o["fill_value"]["config"]["value"] : o["fill_value"];
  const Tensor fill =
      given.is_null()   ? RandomNormal(x.sizes(), 0, ValueRange(o).high, x.dtype())
      : given.is_list() ? Tensor(Array({std::ssize(given.items())}, given.As<std::vector<float>>()))
                        : Tensor(given.As<double>());
  return Sometimes(x, o, Where(LogicalAnd(span(1), span(2)), Clipped(Cast(fill, x.dtype()), o), x));
}

// Geometry

WarpOptions Sampling(const Config& o, const char* fill_mode = "reflect") {
  return {.fill_mode = o.Get("fill_mode", fill_mode),
          .interpolation = o.Get("interpolation", "bilinear"),
          .fill_value = o.Get("fill_value", 0.0)};
}

double Half(const Tensor& x, int64_t axis) { return static_cast<double>(x.shape(axis) - 1) / 2; }

// The first pixel stays where it is.
Tensor Shear(const Tensor& x, const Config& o) {
  const Tensor sign = EitherSign(x);
  const Tensor across = sign * Draw(x, Between(o, "x_factor", -1)),
               down = sign * Draw(x, Between(o, "y_factor", -1));
  return Warp(x, Sampling(o), [&](const Point& at) {
    return Point{at.row + down * (at.column + Half(x, 2)),
                 at.column + across * (at.row + Half(x, 1))};
  });
}

Tensor Translate(const Tensor& x, const Config& o) {
  const auto shift = [&](int64_t axis) { return Draw(x, Between(o, "factor")) * x.shape(axis); };
  return Warp(x, Sampling(o),
              [&](const Point& at) { return Point{at.row - shift(1), at.column - shift(2)}; });
}

Tensor Rotate(const Tensor& x, const Config& o) {
  const Tensor angle = Draw(x, Between(o, "factor")) * (2 * std::numbers::pi);
  return Warp(x, Sampling(o), [&](const Point& at) {
    return Point{Cos(angle) * at.row + Sin(angle) * at.column,
                 Cos(angle) * at.column - Sin(angle) * at.row};
  });
}

// In fractions of the image, the corners go to (0, 0), (right, 0), (0, bottom) and (u, v). The
// projection back from those is (a x, b y) / (1 + (a - 1 / right) x + (b - 1 / bottom) y).
Tensor Perspective(const Tensor& x, const Config& o) {
  const auto corner = [&] { return 1 + Draw(x, o.Get("scale", 1.0) / 2); };
  const Tensor right = corner(), bottom = corner(), u = corner(), v = corner();
  const Tensor excess = u / right + v / bottom - 1, a = excess / u, b = excess / v;
  const auto source = [&](const Point& at) {
    const Tensor across = (at.column / Half(x, 2) + 1) / 2, down = (at.row / Half(x, 1) + 1) / 2;
    const Tensor depth = 1 + (a - 1 / right) * across + (b - 1 / bottom) * down;
    return Point{(2 * b * down / depth - 1) * Half(x, 1),
                 (2 * a * across / depth - 1) * Half(x, 2)};
  };
  return Sometimes(x, o, Warp(x, Sampling(o, "constant"), source));
}

// Each pixel moves by noise that is smoothed over its neighbours.
Tensor Elastic(const Tensor& x, const Config& o) {
  const auto [shorter, longer] = std::minmax({x.shape(1), x.shape(2)});
  const Tensor strength =
      RandomUniform({}, Between(o, "scale").low, Between(o, "scale").high, x.dtype());
  const Tensor sigma = 0.05 * strength * shorter + kEpsilon;
  const auto smoothing = [&](int64_t axis) {
    const Tensor places = Arange(x.size(axis), x.dtype());
    return Bell(ExpandDims(places, 1) - places, sigma) /
           Sum(Bell(Arange(2 * longer + 1, x.dtype()) - longer, sigma));
  };
  const auto shift = [&] {
    const Tensor noise = RandomNormal({x.size(0), x.size(1), x.size(2)}, 0, 1, x.dtype());
    return ExpandDims(Matmul(Matmul(smoothing(1), noise), smoothing(2)), -1) *
           (0.1 * strength * longer * sigma);
  };
  const auto source = [&](const Point& at) { return Point{at.row + shift(), at.column + shift()}; };
  return Clipped(Sometimes(x, o, Warp(x, Sampling(o), source)), o);
}

// Policies, which choose among the others for a whole batch

using Change = decltype(Distortion::apply);
constexpr Change kPolicy[] = {Shear,    Translate, Rotate,     Posterize, Solarize, AutoContrast,
                              Equalize, Brighten,  Degenerate, Contrast,  Sharpen};
constexpr int64_t kAllKinds = std::size(kPolicy), kWithoutTones = 7;

// Applies one change after another, each of the first `kinds`. A pick beyond those changes nothing.
Tensor Chain(const Tensor& images, const Config& o, const Tensor& picks, int64_t kinds) {
  const Interval strength = Between(o, "factor");
  Config shared = {{"value_range", o["value_range"]}, {"interpolation", o["interpolation"]}};
  for (const char* key : {"factor", "x_factor", "y_factor", "addition_factor", "threshold_factor"})
    shared.Set(key, Config::List{strength.low, strength.high});
  Config posterizing = shared;
  posterizing.Set("factor", std::max(1, static_cast<int>(8 * strength.high)));
  const auto step = [&](const Tensors& carry, const Tensors& pick) {
    Tensor x = carry.leaf();
    for (int64_t i = 0; i < kinds; ++i) {
      x = Cond(
          Equal(Floor(pick.leaf()), i),
          [&] { return kPolicy[i](x, kPolicy[i] == Posterize ? posterizing : shared); },
          [&] { return x; });
    }
    return Scanned{x};
  };
  return Scan(step, images, picks).carry.leaf();
}

Tensor RandAugment(const Tensor& x, const Config& o) {
  return Chain(x, o, RandomUniform({o.Get("num_ops", 2)}, 0, kAllKinds), kAllKinds);
}

// With an alpha of 1, the chains' weights are exponential draws, and the image's own is uniform.
Tensor AugMix(const Tensor& x, const Config& o) {
  if (o.Get("alpha", 1.0) != 1) throw Error("Kerf trains through it only with an alpha of 1.");
  const int64_t chains = o.Get("num_chains", 3),
                kinds = o.Get("all_ops", true) ? kAllKinds : kWithoutTones;
  const Tensor weights = kEpsilon - Log1p(-RandomUniform({chains}, 0, 1, x.dtype()));
  const auto add = [&](const Tensors& sum, const Tensors& chain) {
    return Scanned{sum.leaf() + chain[0] * Chain(x, o, chain[1], kinds)};
  };
  const Tensor picks =
      RandomUniform({chains, o.Get("chain_depth", 3)}, 0, static_cast<double>(kinds + 1));
  const Tensor mixed = Scan(add, ZerosLike(x), {weights / Sum(weights), picks}).carry.leaf();
  return Clipped(mixed + RandomUniform({}, 0, 1, x.dtype()) * (x - mixed), o);
}

}  // namespace

const std::vector<Distortion>& Distortions() {
  static const std::vector<Distortion> all = {
      {"AugMix", "factor num_chains chain_depth alpha all_ops interpolation", AugMix},
      {"AutoContrast", "", AutoContrast},
      {"Equalization", "bins", Equalize},
      {"RandAugment", "factor num_ops interpolation", RandAugment},
      {"RandomColorDegeneration", "factor", Degenerate},
      {"RandomColorJitter", "brightness_factor contrast_factor saturation_factor hue_factor",
       Jitter},
      {"RandomElasticTransform", "factor scale interpolation fill_mode fill_value", Elastic},
      {"RandomErasing", "factor scale fill_value", Erase},
      {"RandomGaussianBlur", "factor kernel_size sigma", Blur},
      {"RandomGrayscale", "factor", Grayscale},
      {"RandomHue", "factor", TurnHue},
      {"RandomInvert", "factor", Invert},
      {"RandomPerspective", "factor scale interpolation fill_value", Perspective},
      {"RandomPosterization", "factor", Posterize},
      {"RandomSaturation", "factor", Saturate},
      {"RandomSharpness", "factor", Sharpen},
      {"RandomShear", "x_factor y_factor interpolation fill_mode fill_value", Shear},
      {"Solarization", "addition_factor threshold_factor", Solarize},
      // These mix the targets too, or change the images' size.
      {"CutMix"},
      {"MixUp"},
      {"Mosaic"},
      {"RandomHeight"},
      {"RandomWidth"},
  };
  return all;
}

}  // namespace kerf::layers
