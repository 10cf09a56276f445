#include "kerf/layers/hashing.h"

#include "kerf/tensor/bits.h"
#include "layers/categories.h"
#include "tensor/strings.h"

namespace kerf::layers {
namespace {

// A layer's type is float32 unless it was given one, but bins are integers.
Tensor InMode(const Tensor& bins, const std::string& mode, int64_t count, DType dtype) {
  if (mode != "int") return Encode(bins, mode, count, dtype);
  return IsInteger(dtype) ? Cast(bins, dtype) : bins;
}

// Keras demands an integer type of a layer that gives bins.
Config WithIntegerType(Config config) {
  if (config["output_mode"] == "int" && config["dtype"] != "int32") config.Set("dtype", "int64");
  return config;
}

class HashingLayer : public Builtin<HashingOptions> {
 public:
  explicit HashingLayer(const char* class_name, int64_t bins = 0,
                        const HashingOptions& options = {})
      : Builtin(class_name, options), bins_(bins) {
    set_autocast(false);
  }

  Config GetConfig() const override { return WithIntegerType(Builtin::GetConfig()); }

 private:
  void Describe(OptionList& options) override {
    options("num_bins", bins_)("mask_value", options_.mask_value);
    options("output_mode", options_.output_mode).Only("sparse", false);
    DescribeSalt(options, options_.salt);
    options.Require(bins_ > 0, "num_bins must be positive");
    RequireOneOf("output_mode", options_.output_mode, {"int", "one_hot", "multi_hot", "count"});
  }

  Tensor IsMask(const Tensor& x) const {
    if (x.dtype() != DType::kString) return Equal(x, options_.mask_value.As<int64_t>());
    return Equal(tensor::Vocabulary({{options_.mask_value.As<std::string>(), 0}}).Find(x), 0);
  }

  Tensor Call(const Tensor& given) override {
    const bool squeezes =
        options_.output_mode == "one_hot" && given.rank() > 0 && given.size(-1) == 1;
    const Tensor x = squeezes ? Squeeze(given, -1) : given, hashes = tensor::Hash(x, options_.salt);
    const Tensor bins = options_.mask_value.is_null() || bins_ == 1
                            ? Bucket(hashes, bins_)
                            : Where(IsMask(x), 0, Bucket(hashes, bins_ - 1) + 1);
    return InMode(bins, options_.output_mode, bins_, dtype());
  }

  int64_t bins_;
};

Tensor Word(uint64_t bits) { return Array({}, {bits}); }

// TensorFlow's FingerprintCat64.
Tensor Chain(const Tensor& earlier, const Tensor& next) {
  const Tensor factor = Word(0xc6a4a7935bd1e995);
  const auto fold = [](const Tensor& x) { return BitwiseXor(x, RightShift(x, Word(47))); };
  const Tensor mixed = BitwiseXor(BitwiseXor(earlier, factor), fold(next * factor) * factor);
  return fold(fold(mixed * factor) * factor);
}

class HashedCrossingLayer : public NamedLayer {
 public:
  explicit HashedCrossingLayer(const char* class_name, int64_t bins = 0, std::string mode = "int",
                               const LayerOptions& options = {})
      : NamedLayer(class_name, options), bins_(bins), mode_(std::move(mode)) {}

  Config GetConfig() const override {
    Config config = WithIntegerType(NamedLayer::GetConfig());
    config.Take("trainable");
    return config;
  }

 private:
  void Describe(OptionList& options) override {
    options("num_bins", bins_)("output_mode", mode_).Only("sparse", false);
    options.Require(bins_ > 0, "num_bins must be positive");
    RequireOneOf("output_mode", mode_, {"int", "one_hot"});
  }

  // An integer stands for itself here, unlike in Hashing.
  Tensors Call(const Tensors& inputs) override {
    const std::vector<Tensor> features = inputs.Flatten();
    if (features.size() < 2) throw Error("It crosses two inputs or more.");
    Tensor hashes = Word(0xdecafcaffe);
    for (const Tensor& x : features) {
      if (IsFloat(x.dtype()) || x.rank() != features[0].rank() || x.rank() > 2 ||
          (x.rank() == 2 && x.size(1) != 1))
        throw Error(
            "Each input must be integers or strings, of the one shape (batch,) or (batch, 1).");
      hashes =
          Chain(hashes, x.dtype() == DType::kString ? tensor::Hash(x) : Cast(x, DType::kUInt64));
    }
    return InMode(Bucket(hashes, bins_), mode_, bins_, dtype());
  }

  int64_t bins_;
  std::string mode_;
};

const bool kRegistered =
    Register<HashingLayer>({"Hashing"}) && Register<HashedCrossingLayer>({"HashedCrossing"});

}  // namespace

Ref<Layer> Hashing(int64_t num_bins, const HashingOptions& options) {
  return Make<HashingLayer>("Hashing", num_bins, options);
}

Ref<Layer> HashedCrossing(int64_t num_bins, const std::string& output_mode,
                          const LayerOptions& options) {
  return Make<HashedCrossingLayer>("HashedCrossing", num_bins, output_mode, options);
}

}  // namespace kerf::layers
