#include "formats/keras/upgrade/layer_options.h"

namespace kerf::formats {
namespace {

struct Renaming {
  std::string_view from, to;
};

// Keras 1.

constexpr std::string_view kKeras1Classes =
    "Dense TimeDistributedDense Embedding Convolution1D Convolution2D Convolution3D "
    "AtrousConvolution1D AtrousConvolution2D SeparableConvolution2D Deconvolution2D MaxPooling1D "
    "MaxPooling2D MaxPooling3D AveragePooling1D AveragePooling2D AveragePooling3D "
    "GlobalMaxPooling2D GlobalMaxPooling3D GlobalAveragePooling2D GlobalAveragePooling3D "
    "UpSampling1D UpSampling2D UpSampling3D ZeroPadding2D ZeroPadding3D Cropping2D Cropping3D "
    "Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D GaussianDropout GaussianNoise "
    "BatchNormalization PReLU SimpleRNN LSTM GRU";

constexpr Renaming kKeras1Keys[] = {
    {"nb_filter", "filters"},
    {"filter_length", "kernel_size"},
    {"border_mode", "padding"},
    {"subsample", "strides"},
    {"subsample_length", "strides"},
    {"stride", "strides"},
    {"pool_length", "pool_size"},
    {"atrous_rate", "dilation_rate"},
    {"length", "size"},
    {"bias", "use_bias"},
    {"p", "rate"},
    {"sigma", "stddev"},
    {"inner_activation", "recurrent_activation"},
    {"dropout_W", "dropout"},
    {"dropout_U", "recurrent_dropout"},
    {"inner_init", "recurrent_initializer"},
    {"beta_init", "beta_initializer"},
    {"gamma_init", "gamma_initializer"},
    {"U_regularizer", "recurrent_regularizer"},
    {"b_regularizer", "bias_regularizer"},
    {"b_constraint", "bias_constraint"},
};

constexpr Renaming kMergeModes[] = {{"sum", "Add"},     {"mul", "Multiply"},
                                    {"ave", "Average"}, {"max", "Maximum"},
                                    {"dot", "Dot"},     {"concat", "Concatenate"}};

// A mode that is Python code stays a Merge, which is reported with the other unknown layers.
void UpgradeMerge(Config& layer) {
  Config& options = OptionsOf(layer);
  for (const auto& [mode, class_name] : kMergeModes) {
    if (options["mode"] != mode) continue;
    Config upgraded = {{"name", options["name"]}};
    if (mode == "concat") upgraded.Set("axis", options.Get("concat_axis", -1));
    if (mode == "dot") upgraded.Set("axes", options.Get<Config>("dot_axes", -1));
    options = std::move(upgraded);
    layer.Set("class_name", class_name);
    return;
  }
}

void GatherKernelSize(Config& options) {
  Config size;
  for (const std::string_view key : Words("nb_row nb_col kernel_dim1 kernel_dim2 kernel_dim3")) {
    if (options.Has(key)) size.Append(options.Take(key));
  }
  if (!size.is_null()) options.Set("kernel_size", std::move(size));
}

void UpgradeKeras1(const std::string& class_name, Config& options) {
  for (const auto& [from, to] : kKeras1Keys) RenameKey(options, from, to);
  GatherKernelSize(options);
  const std::string weight = class_name == "Embedding" ? "embeddings"
                             : class_name == "PReLU"   ? "alpha"
                                                       : "kernel";
  RenameKey(options, "init", weight + "_initializer");
  RenameKey(options, "W_regularizer", weight + "_regularizer");
  RenameKey(options, "W_constraint", weight + "_constraint");
  if (options.Has("dim_ordering")) {
    const bool first = options.Take("dim_ordering") == "th";
    options.Set("data_format", first ? "channels_first" : "channels_last");
  }
  if (options.Has("forget_bias_init")) {
    options.Set("unit_forget_bias", options.Take("forget_bias_init") == "one");
  }
  if (options["mode"] == 0) options.Take("mode");
  if (class_name == "Deconvolution2D") options.Take("output_shape");
  if (const Config sides = options["padding"]; class_name == "ZeroPadding2D" && sides.size() == 4) {
    options.Set("padding", Config::List{Config::List{sides[size_t{0}], sides[1]},
                                        Config::List{sides[2], sides[3]}});
  }
  DropKeys(options, "consume_less input_length");
  if (class_name != "Embedding") {
    RenameKey(options, "output_dim", "units");
    options.Take("input_dim");
  } else if (const Config rate = options.Take("dropout"); !rate.is_null() && rate != 0) {
    options.Set("legacy_dropout", rate);
  }
}

// Keras 1 and 2.

constexpr Renaming kClasses[] = {
    {"Convolution1D", "Conv1D"},
    {"Convolution2D", "Conv2D"},
    {"Convolution3D", "Conv3D"},
    {"AtrousConvolution1D", "Conv1D"},
    {"AtrousConvolution2D", "Conv2D"},
    {"SeparableConvolution2D", "SeparableConv2D"},
    {"Deconvolution2D", "Conv2DTranspose"},
    {"TimeDistributedDense", "Dense"},
    {"BatchNormalizationV1", "BatchNormalization"},
    {"BatchNormalizationV2", "BatchNormalization"},
    {"SyncBatchNormalization", "BatchNormalization"},
    {"UnifiedLSTM", "LSTM"},
    {"UnifiedGRU", "GRU"},
    {"CuDNNLSTM", "LSTM"},
    {"CuDNNGRU", "GRU"},
    {"ThresholdedReLU", "ReLU"},
};

constexpr std::string_view kRecurrentClasses =
    "RNN SimpleRNN LSTM GRU ConvLSTM1D ConvLSTM2D ConvLSTM3D SimpleRNNCell LSTMCell GRUCell";

// Keys that change no result.
constexpr Renaming kIdleKeys[] = {
    {kRecurrentClasses, "implementation input_dim input_length enable_caching_device"},
    {"DepthwiseConv1D DepthwiseConv2D", "filters"},
    {"DepthwiseConv1D DepthwiseConv2D SeparableConv1D SeparableConv2D",
     "groups kernel_initializer kernel_regularizer kernel_constraint"},
    {"Conv1DTranspose Conv2DTranspose Conv3DTranspose", "groups"},
    {"SpatialDropout1D SpatialDropout2D SpatialDropout3D", "noise_shape"},
    {"Embedding", "input_length sparse"},
    {"MultiHeadAttention", "query_shape key_shape value_shape"},
    {"IntegerLookup StringLookup", "has_input_vocabulary"},
    {"InputLayer", "trainable"},
};

constexpr Renaming kFunctions[] = {
    {"swish", "silu"}, {"softmax_v2", "softmax"}, {"log_softmax_v2", "log_softmax"}};

constexpr Renaming kKeras1Initializers[] = {
    {"one", "ones"}, {"zero", "zeros"}, {"uniform", "random_uniform"}, {"normal", "random_normal"}};

template <size_t kCount>
void Replace(Config& name, const Renaming (&table)[kCount]) {
  for (const auto& [from, to] : table) {
    if (name == from) name = to;
  }
}

void UpgradeInitializer(Config& initializer) {
  if (IsAuthors(initializer)) return;
  Replace(initializer, kKeras1Initializers);
  Config* options = initializer.Find("config");
  if (options == nullptr) return;
  options->Take("dtype");
  if ((*options)["distribution"] == "normal") options->Set("distribution", "truncated_normal");
}

// Keras 1 writes a regularizer or a constraint as its options and a "name".
void UpgradePenalty(Config& penalty) {
  if (!penalty["name"].is_string() || penalty.Has("class_name")) return;
  std::string class_name = penalty.Take("name").As<std::string>();
  if (class_name.ends_with("Regularizer") && penalty.Has("l1")) class_name = "L1L2";
  RenameKey(penalty, "m", "max_value");
  penalty = {{"class_name", class_name}, {"config", penalty}};
}

// clip(0.2 x + 0.5, 0, 1), where Keras 3's has x / 6. Keras lets a layer serve as an activation.
Config OldHardSigmoid(const Config& dtype) {
  const auto layer = [&](std::string_view class_name, Config options) -> Config {
    if (dtype == "float64" && class_name != "Pipeline") options.Set("dtype", dtype);
    return {{"module", "keras.layers"}, {"class_name", class_name}, {"config", std::move(options)}};
  };
  const Config::List steps = {layer("Rescaling", {{"scale", 0.2}, {"offset", 0.5}}),
                              layer("ReLU", {{"max_value", 1.0}})};
  return layer("Pipeline", {{"layers", steps}});
}

void UpgradeActivation(Config& activation, const Config& dtype) {
  if (IsAuthors(activation)) return;
  if (activation["class_name"] == "function") activation = activation["config"];
  Replace(activation, kFunctions);
  if (activation["config"].is_object()) UpgradeLayerOptions(activation);
  if (activation == "hard_sigmoid") activation = OldHardSigmoid(dtype);
}

void UpgradeType(const std::string& class_name, Config& options) {
  if (class_name == "InputLayer") {
    RenameKey(options, "input_dtype", "dtype");
    RenameKey(options, "batch_input_shape", "batch_shape");
  }
  DropKeys(options, "input_dtype batch_input_shape");
  if (!options.Has("dtype")) return;
  const Config policy = options.Take("dtype");
  const std::string name =
      policy.is_string() ? policy.As<std::string>() : policy["config"].Get("name", "float32");
  // On most layers, any other type is that of the model's input, and not what they compute in.
  const bool keeps_integers = IsOneOf(
      class_name, "InputLayer IntegerLookup StringLookup TextVectorization Hashing HashedCrossing");
  const bool is_own = keeps_integers && (name != "string" || class_name == "InputLayer");
  const bool is_kept = name == "float64" || (is_own && !name.starts_with("mixed_"));
  options.Set("dtype", is_kept ? name : "float32");
}

void UpgradeBatchNormalization(Config& options) {
  // Only tf.keras writes a list here. It fused the layer wherever the input's rank allowed.
  if (options["axis"].size() == 1) {
    options.Set("axis", options["axis"][size_t{0}]);
    const bool can_fuse = options["synchronized"] != true && options["dtype"] != "float64";
    if (can_fuse && !options.Has("fused")) options.Set("fused", true);
  }
  if (options.Take("fused") == true) options.Set("legacy_fused", true);
  if (!options.Get("renorm", false)) DropKeys(options, "renorm renorm_clipping renorm_momentum");
  for (const std::string_view key : Words("virtual_batch_size adjustment")) {
    if (options[key].is_null()) options.Take(key);
  }
}

void UpgradeCuDnn(const std::string& class_name, Config& options) {
  options.Set("activation", "tanh");
  options.Set("recurrent_activation", "sigmoid");
  if (class_name == "GRU") options.Set("reset_after", true);
}

}  // namespace

bool IsOldHardSigmoid(const Config& activation) {
  const Config& steps = activation["config"]["layers"];
  if (activation["class_name"] != "Pipeline" || !steps.is_list() || steps.size() != 2) return false;
  const Config& line = steps[size_t{0}]["config"];
  return line["scale"] == 0.2 && line["offset"] == 0.5 && steps[1]["config"]["max_value"] == 1.0;
}

Adaptations UpgradeLayerOptions(Config& layer) {
  if (ClassOf(layer) == "Merge") UpgradeMerge(layer);
  const std::string old_class = ClassOf(layer);
  Replace(layer.At("class_name"), kClasses);
  const std::string class_name = ClassOf(layer);
  const std::string module = layer.Get("module", layer.Has("module") ? "" : "keras");
  if (IsOneOf(module.substr(0, module.find('.')), "keras tf_keras tensorflow")) {
    layer.Set("module", "keras.layers");
    layer.Set("registered_name", nullptr);
  }

  Config& options = OptionsOf(layer);
  if (IsOneOf(old_class, kKeras1Classes)) UpgradeKeras1(old_class, options);
  for (const auto& [classes, keys] : kIdleKeys) {
    if (IsOneOf(class_name, classes)) DropKeys(options, keys);
  }
  UpgradeType(class_name, options);
  const Config dtype = options["dtype"];
  for (auto& [key, value] : options.members()) {
    if (key.ends_with("_initializer")) UpgradeInitializer(value);
    if (key.ends_with("_regularizer") || key.ends_with("_constraint")) UpgradePenalty(value);
    if (IsOneOf(key, "activation recurrent_activation")) UpgradeActivation(value, dtype);
  }

  if (old_class.starts_with("CuDNN")) UpgradeCuDnn(class_name, options);
  if (old_class == "ThresholdedReLU") RenameKey(options, "theta", "threshold");
  if (class_name == "LeakyReLU") RenameKey(options, "alpha", "negative_slope");
  if (class_name == "CategoryEncoding") RenameKey(options, "max_tokens", "num_tokens");
  if (class_name == "RandomCrop") options.Set("legacy_resizing", true);
  if (class_name == "RandomFlip" && options["mode"] == "horizontal_and_vertical") {
    options.Set("legacy_draws", true);
  }
  if (class_name == "BatchNormalization") UpgradeBatchNormalization(options);
  if (IsOneOf(class_name, "GRU GRUCell") && !options.Has("reset_after")) {
    options.Set("reset_after", false);
  }

  const auto take_flag = [&](std::string_view classes, std::string_view key) {
    return IsOneOf(class_name, classes) && options.Take(key) == true;
  };
  return {.time_major = take_flag(kRecurrentClasses, "time_major"),
          .causal = take_flag("Attention AdditiveAttention", "causal"),
          .takes_floats = class_name == "Resizing"};
}

}  // namespace kerf::formats
