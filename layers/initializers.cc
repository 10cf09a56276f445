#include "kerf/layers/initializers.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <vector>

#include "graph/keras_values.h"
#include "graph/naming.h"
#include "kerf/tensor/ops.h"
#include "layers/builtin.h"
#include "layers/windows.h"

namespace kerf::initializers {
namespace {

using Function = Initializer::Function;

// The standard deviation of a standard normal variable that is cut off at two.
constexpr double kTruncatedDeviation = 0.87962566103423978;

class Sampler {
 public:
  explicit Sampler(uint64_t seed) : engine_(seed) {}

  double Uniform() { return uniform_(engine_); }  // In [-1, 1).
  double Normal() { return normal_(engine_); }
  double TruncatedNormal() {
    double draw = Normal();
    while (std::abs(draw) > 2) draw = Normal();
    return draw;
  }

 private:
  std::mt19937_64 engine_;
  std::uniform_real_distribution<double> uniform_{-1, 1};
  std::normal_distribution<double> normal_;
};

using Draw = double (Sampler::*)();

Array Sample(const Shape& shape, DType dtype, uint64_t seed, Draw draw, double scale,
             double shift) {
  Sampler sampler(seed);
  const auto next = [&] { return (sampler.*draw)() * scale + shift; };
  Array array = Array::Uninitialized(shape, dtype == DType::kFloat32 ? dtype : DType::kFloat64);
  if (dtype == DType::kFloat32) {
    std::ranges::generate(array.values<float>(), next);
  } else {
    std::ranges::generate(array.values<double>(), next);
  }
  return array;
}

Seed ReadSeed(OptionList& options) {
  Seed seed;
  options("seed", seed).Ignore("dtype");
  return seed;
}

Function Filled(double value) {
  return
      [=](const Shape& shape, DType dtype, uint64_t) { return Array::Full(shape, value, dtype); };
}

Function ReadConstant(OptionList& options) {
  Config config = 0.0;
  options("value", config).Ignore("dtype");
  if (config.is_number()) return Filled(config.As<double>());
  const Tensor value = graph::ConstantFromConfig(config);
  options.Require(static_cast<bool>(value), "A Constant's value must be a number or an array");
  return [=](const Shape& shape, DType, uint64_t) {
    return (value.shape() == shape ? value : BroadcastTo(value, shape)).ToArray();
  };
}

Function ReadIdentity(OptionList& options) {
  double gain = 1;
  options("gain", gain).Ignore("dtype");
  return [=](const Shape& shape, DType, uint64_t) {
    if (shape.size() != 2) throw Error("The initializer Identity is for matrices only.");
    Array matrix = Array::Zeros(shape, DType::kFloat64);
    for (int64_t i = 0; i < std::min(shape[0], shape[1]); ++i) {
      matrix.data<double>()[i * shape[1] + i] = gain;
    }
    return matrix;
  };
}

Function ReadUniform(OptionList& options) {
  double low = -0.05;
  double high = 0.05;
  options("minval", low)("maxval", high);
  return [=, own = ReadSeed(options)](const Shape& shape, DType dtype, uint64_t seed) {
    return Sample(shape, dtype, own.value_or(seed), &Sampler::Uniform, (high - low) / 2,
                  (high + low) / 2);
  };
}

template <Draw kDraw>
Function ReadNormal(OptionList& options) {
  double mean = 0;
  double stddev = 0.05;
  options("mean", mean)("stddev", stddev);
  return [=, own = ReadSeed(options)](const Shape& shape, DType dtype, uint64_t seed) {
    return Sample(shape, dtype, own.value_or(seed), kDraw, stddev, mean);
  };
}

// Gram and Schmidt's process on normal vectors, which is the QR factorisation that Keras takes.
Function ReadOrthogonal(OptionList& options) {
  double gain = 1;
  options("gain", gain);
  return [=, own = ReadSeed(options)](const Shape& shape, DType, uint64_t seed) {
    if (shape.size() < 2) throw Error("The initializer Orthogonal needs at least two axes.");
    const int64_t columns = shape.back();
    const int64_t rows = ElementCount({shape.begin(), shape.end() - 1});
    const int64_t count = std::min(rows, columns);
    const int64_t length = std::max(rows, columns);
    Array vectors =
        Sample({count, length}, DType::kFloat64, own.value_or(seed), &Sampler::Normal, 1, 0);
    Array result = Array::Uninitialized(shape, DType::kFloat64);
    for (int64_t i = 0; i < count; ++i) {
      double* vector = vectors.data<double>() + i * length;
      for (const double* earlier = vectors.data<double>(); earlier < vector; earlier += length) {
        const double overlap = std::transform_reduce(vector, vector + length, earlier, 0.0);
        for (int64_t j = 0; j < length; ++j) vector[j] -= overlap * earlier[j];
      }
      const double norm = std::sqrt(std::transform_reduce(vector, vector + length, vector, 0.0));
      for (int64_t j = 0; j < length; ++j) {
        vector[j] /= norm;
        result.data<double>()[rows < columns ? i * columns + j : j * columns + i] =
            gain * vector[j];
      }
    }
    return result;
  };
}

// A kernel is (receptive field..., in, out) unless the axes of its fans are given.
Function ReadFans(OptionList& options, const VarianceScalingOptions& scaling) {
  Ints input_axes;
  Ints output_axes;
  options("input_axes", input_axes)("output_axes", output_axes);
  return [=, own = ReadSeed(options)](const Shape& shape, DType dtype, uint64_t seed) {
    const auto count = [&](const Ints& axes) {
      return static_cast<double>(ElementCount(layers::SizesAlong(shape, axes)));
    };
    const auto size = static_cast<double>(ElementCount(shape));
    double in = shape.size() < 2 ? size : size / count(-1);
    double out = shape.size() < 2 ? size : size / count(-2);
    if (!input_axes.empty() && !output_axes.empty()) {
      in = count(input_axes);
      out = count(output_axes);
    }
    const double fan =
        scaling.mode == "fan_in" ? in : (scaling.mode == "fan_out" ? out : (in + out) / 2);
    const double stddev = std::sqrt(scaling.scale / std::max(1.0, fan));
    const auto sample = [&](Draw draw, double scale) {
      return Sample(shape, dtype, own.value_or(seed), draw, scale, 0);
    };
    if (scaling.distribution == "uniform") return sample(&Sampler::Uniform, std::sqrt(3) * stddev);
    if (scaling.distribution == "untruncated_normal") return sample(&Sampler::Normal, stddev);
    return sample(&Sampler::TruncatedNormal, stddev / kTruncatedDeviation);
  };
}

Function ReadVarianceScaling(OptionList& options) {
  VarianceScalingOptions scaling;
  options("scale", scaling.scale)("mode", scaling.mode)("distribution", scaling.distribution);
  options.Require(scaling.scale > 0, "scale must be positive");
  options.Require(
      scaling.mode == "fan_in" || scaling.mode == "fan_out" || scaling.mode == "fan_avg",
      R"(mode must be "fan_in", "fan_out" or "fan_avg")");
  const std::string& kind = scaling.distribution;
  options.Require(kind == "uniform" || kind == "normal" || kind == "truncated_normal" ||
                      kind == "untruncated_normal",
                  R"(distribution must be "truncated_normal", "untruncated_normal" or "uniform")");
  return ReadFans(options, scaling);
}

Function ReadStft(OptionList& options) {
  STFTOptions stft;
  options("side", stft.side)("window", stft.window)("scaling", stft.scaling);
  options("periodic", stft.periodic);
  layers::RequireOneOf("side", stft.side, {"real", "imag"});
  if (stft.window) layers::CheckWindow(*stft.window);
  if (stft.scaling) layers::RequireOneOf("scaling", *stft.scaling, {"density", "spectrum"});
  return [=](const Shape& shape, DType, uint64_t) {
    if (shape.size() != 3 || shape[1] != 1 || shape[2] < 2) {
      throw Error("The initializer STFT is for kernels of shape (frame length, 1, frequencies).");
    }
    const std::vector<double> window =
        layers::Window(stft.window.value_or("boxcar"), shape[0], stft.periodic);
    double scale = 1;
    if (stft.window && stft.scaling) {
      scale =
          stft.scaling == "spectrum"
              ? std::reduce(window.begin(), window.end())
              : std::sqrt(std::transform_reduce(window.begin(), window.end(), window.begin(), 0.0));
    }
    Array kernel = Array::Uninitialized(shape, DType::kFloat64);
    for (int64_t time = 0; time < shape[0]; ++time) {
      for (int64_t bin = 0; bin < shape[2]; ++bin) {
        const double angle =
            -std::numbers::pi * static_cast<double>(time * bin) / static_cast<double>(shape[2] - 1);
        kernel.data<double>()[time * shape[2] + bin] =
            (stft.side == "real" ? std::cos(angle) : std::sin(angle)) * window[time] / scale;
      }
    }
    return kernel;
  };
}

bool RegisterInitializers() {
  const graph::BuiltInScope scope;
  for (const auto& [name, value] : {std::pair("Zeros", 0.0), {"Ones", 1.0}}) {
    Initializer::RegisterClass(name, [value](OptionList& options) {
      options.Ignore("dtype");
      return Filled(value);
    });
  }
  Initializer::RegisterClass("Constant", ReadConstant);
  Initializer::RegisterClass("Identity", ReadIdentity, {"IdentityInitializer"});
  Initializer::RegisterClass("STFT", ReadStft, {"STFTInitializer"});
  Initializer::RegisterClass("RandomUniform", ReadUniform, {"uniform"});
  Initializer::RegisterClass("RandomNormal", ReadNormal<&Sampler::Normal>, {"normal"});
  Initializer::RegisterClass("TruncatedNormal", ReadNormal<&Sampler::TruncatedNormal>);
  Initializer::RegisterClass("Orthogonal", ReadOrthogonal, {"OrthogonalInitializer"});
  Initializer::RegisterClass("VarianceScaling", ReadVarianceScaling);
  const std::pair<const char*, VarianceScalingOptions> kPresets[] = {
      {"GlorotUniform", {1, "fan_avg", "uniform"}}, {"GlorotNormal", {1, "fan_avg"}},
      {"HeUniform", {2, "fan_in", "uniform"}},      {"HeNormal", {2, "fan_in"}},
      {"LecunUniform", {1, "fan_in", "uniform"}},   {"LecunNormal", {1, "fan_in"}},
  };
  for (const auto& [name, preset] : kPresets) {
    Initializer::RegisterClass(name,
                               [preset](OptionList& options) { return ReadFans(options, preset); });
  }
  return true;
}

const bool kRegistered = RegisterInitializers();

}  // namespace

Initializer Constant(const Tensor& value) {
  return {"Constant", {{"value", graph::ConstantToConfig(value)}}};
}

Initializer Identity(double gain) { return {"Identity", {{"gain", gain}}}; }

Initializer RandomUniform(double minval, double maxval, Seed seed) {
  return {"RandomUniform", {{"minval", minval}, {"maxval", maxval}, {"seed", seed}}};
}

Initializer RandomNormal(double mean, double stddev, Seed seed) {
  return {"RandomNormal", {{"mean", mean}, {"stddev", stddev}, {"seed", seed}}};
}

Initializer TruncatedNormal(double mean, double stddev, Seed seed) {
  return {"TruncatedNormal", {{"mean", mean}, {"stddev", stddev}, {"seed", seed}}};
}

Initializer Orthogonal(double gain, Seed seed) {
  return {"Orthogonal", {{"gain", gain}, {"seed", seed}}};
}

Initializer VarianceScaling(const VarianceScalingOptions& options) {
  return {"VarianceScaling",
          {{"scale", options.scale},
           {"mode", options.mode},
           {"distribution", options.distribution},
           {"seed", options.seed}}};
}

Initializer STFT(const STFTOptions& options) {
  return {"STFT",
          {{"side", options.side},
           {"window", options.window},
           {"scaling", options.scaling},
           {"periodic", options.periodic}}};
}

Initializer GlorotUniform(Seed seed) { return {"GlorotUniform", {{"seed", seed}}}; }
Initializer GlorotNormal(Seed seed) { return {"GlorotNormal", {{"seed", seed}}}; }
Initializer HeUniform(Seed seed) { return {"HeUniform", {{"seed", seed}}}; }
Initializer HeNormal(Seed seed) { return {"HeNormal", {{"seed", seed}}}; }
Initializer LecunUniform(Seed seed) { return {"LecunUniform", {{"seed", seed}}}; }
Initializer LecunNormal(Seed seed) { return {"LecunNormal", {{"seed", seed}}}; }

}  // namespace kerf::initializers
