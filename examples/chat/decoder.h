// A language model of the Llama family, with a cache of its keys and values.
#pragma once

#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "kerf/kerf.h"

namespace chat {

using kerf::Tensor, kerf::Variable;

class Decoder {
 public:
  // The folder holds config.json and model.safetensors. The cache has room for `context` tokens.
  // Matrices have so many `bits`: 32, 8 or 4, or with zero those that they are stored with.
  Decoder(const std::string& folder, int64_t context, int bits = 0)
      : config_(ReadConfig(folder + "/config.json")), bits_(bits) {
    for (const auto& [name, value] : kerf::LoadSafetensors(folder + "/model.safetensors"))
      weights_.emplace(name,
                       Variable(name, bits == 32 ? value.AsType(kerf::DType::kFloat32) : value));
    const auto heads = config_.Get<int64_t>("num_attention_heads");
    depth_ = config_.Get<int64_t>("head_dim", config_.Get<int64_t>("hidden_size") / heads);
    const kerf::Array empty = kerf::Array::Zeros(
        {1, context, config_.Get<int64_t>("num_key_value_heads", heads), depth_});
    for (int64_t i = 0; i < config_.Get<int64_t>("num_hidden_layers"); ++i)
      blocks_.push_back(
          {"model.layers." + std::to_string(i) + '.', {"keys", empty}, {"values", empty}});
  }

  int stop_token() const {
    const kerf::Config& stop = config_.At("eos_token_id");
    return (stop.is_list() ? stop.items().back() : stop).As<int>();
  }

  // Adds the tokens, of which there may be any number, to the cache. Returns the logits of the
  // next.
  Tensor Read(const Tensor& tokens) const {
    const Tensor table = Stored("model.embed_tokens");
    Tensor x = Cast(Take(table, ExpandDims(tokens, 0), 0), kerf::DType::kFloat32);
    for (const Block& block : blocks_) {
      const kerf::NameScope scope(block.prefix);
      x += Attend(block, Normalize(x, block.prefix + "input_layernorm"));
      if (&block == &blocks_.back())
        x = x[{0, -1}];  // No logits depend on the other tokens any more.
      x += FeedForward(block, Normalize(x, block.prefix + "post_attention_layernorm"));
    }
    position_.AssignAdd(tokens.size(0));
    const bool is_tied = config_.Get("tie_word_embeddings", false);
    return Project(Normalize(x, "model.norm"), is_tied ? "model.embed_tokens" : "lm_head");
  }

 private:
  struct Block {
    std::string prefix;
    Variable keys, values;
  };

  static kerf::Config ReadConfig(const std::string& path) {
    std::ostringstream text;
    if (!(text << std::ifstream(path).rdbuf())) throw kerf::Error("Cannot read " + path + '.');
    const kerf::Config config = kerf::Config::FromJson(text.str());
    if (config["model_type"] != "llama" || config.Get("hidden_act", "silu") != "silu" ||
        !config["rope_scaling"].is_null() || !config["rope_parameters"].is_null() ||
        config.Get("attention_bias", false) || config.Get("mlp_bias", false)) {
      throw kerf::Error(
          path +
          " is not of a Llama with SiLU and without biases, rope_scaling or rope_parameters.");
    }
    return config;
  }

  const Variable& Stored(const std::string& name) const {
    const auto found = weights_.find(name + ".weight");
    if (found == weights_.end()) throw kerf::Error("model.safetensors lacks " + name + ".weight.");
    return found->second;
  }

  // What depends on weights alone, such as this cast and the transposition below, is done once.
  Tensor Weight(const std::string& name) const { return Cast(Stored(name), kerf::DType::kFloat32); }
  // Only the codes and the scales are kept: one scale for a row of int8, or for 32 weights of 4
  // bits.
  Tensor Quantized(const Tensor& matrix) const {
    const int most = (1 << (bits_ - 1)) - 1;
    const Tensor groups = bits_ == 8 ? matrix : Reshape(matrix, {matrix.size(0), -1, 32});
    const Tensor scales = Maximum(Max(Abs(groups), {-1}, /*keepdims=*/true), 1e-20) / most;
    const Tensor codes = Clip(Cast(Round(groups / scales), kerf::DType::kInt8), -most, most);
    return Reshape(Cast(codes, kerf::DType::kFloat32) * scales, {matrix.size(0), -1});
  }
  Tensor Project(const Tensor& x, const std::string& name) const {
    return Matmul(x, Transpose(bits_ == 8 || bits_ == 4 ? Quantized(Weight(name)) : Weight(name)));
  }
  Tensor Normalize(const Tensor& x, const std::string& name) const {
    return RmsNormalize(x, config_.Get<double>("rms_norm_eps")) * Weight(name);
  }

  Tensor Attend(const Block& block, const Tensor& x) const {
    const auto heads = [&](const char* name) {
      return Reshape(Project(x, block.prefix + "self_attn." + name), {1, x.size(1), -1, depth_});
    };
    const auto turned = [&](const Tensor& y) {
      return Rotary(y, position_, config_.Get("rope_theta", 10000.0));
    };
    block.keys.Assign(UpdateSlice(block.keys, {0, position_, 0, 0}, turned(heads("k_proj"))));
    block.values.Assign(UpdateSlice(block.values, {0, position_, 0, 0}, heads("v_proj")));
    const Tensor mixed = DotProductAttention(turned(heads("q_proj")), block.keys, block.values,
                                             {.position = position_, .causal = true});
    return Project(Reshape(mixed, {1, x.size(1), -1}), block.prefix + "self_attn.o_proj");
  }

  Tensor FeedForward(const Block& block, const Tensor& x) const {
    const Tensor gate = Silu(Project(x, block.prefix + "mlp.gate_proj"));
    return Project(gate * Project(x, block.prefix + "mlp.up_proj"), block.prefix + "mlp.down_proj");
  }

  kerf::Config config_;
  int bits_;
  std::map<std::string, Variable> weights_;
  int64_t depth_;
  std::vector<Block> blocks_;
  Variable position_{"position",
                     kerf::Array::Zeros({}, kerf::DType::kInt32)};  // The tokens in the cache.
};

}  // namespace chat
