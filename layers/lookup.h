// Layers that number integers, strings and the words of texts by a vocabulary.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kerf/base/api.h"
#include "kerf/graph/layer.h"

namespace kerf::layers {

// A lookup numbers the mask token (in the mode "int"), then those for unknown tokens, then the
// vocabulary. Its output_mode is one of encoding.h's, or "tf_idf": "count", weighted.

struct IntegerLookupOptions {
  std::optional<std::int64_t> max_tokens{};
  std::int64_t num_oov_indices = 1;  // With none, a token outside the vocabulary is an Error.
  std::optional<std::int64_t> mask_token{};
  std::int64_t oov_token = -1;
  std::vector<std::int64_t> vocabulary{};  // Or let Adapt find it.
  std::vector<double> idf_weights{};       // For the output_mode "tf_idf": one for each token.
  bool invert = false;
  std::string output_mode = "int";
  bool pad_to_max_tokens = false;
  std::string oov_method = "floormod";  // Or "farmhash": how unknown tokens share their indices.
  Ints salt{};                          // For "farmhash", which then becomes SipHash.
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> IntegerLookup(const IntegerLookupOptions& options = {});

struct StringLookupOptions {
  std::optional<std::int64_t> max_tokens{};
  std::int64_t num_oov_indices = 1;
  std::optional<std::string> mask_token{};
  std::string oov_token = "[UNK]";
  std::vector<std::string> vocabulary{};
  std::vector<double> idf_weights{};
  bool invert = false;
  std::string output_mode = "int";
  bool pad_to_max_tokens = false;
  Ints salt{};
  KERF_LAYER_OPTIONS;
};
KERF_API Ref<Layer> StringLookup(const StringLookupOptions& options = {});

struct TextVectorizationOptions {
  std::optional<std::int64_t> max_tokens{};
  // Or "lower", "strip_punctuation" or none. As in TensorFlow, they know only ASCII.
  std::optional<std::string> standardize = "lower_and_strip_punctuation";
  std::optional<std::string> split = "whitespace";  // Or "character", or none.
  std::optional<std::int64_t> ngrams{};             // Runs of up to so many tokens count too.
  std::string output_mode = "int";
  // By default, the length of the batch's longest text.
  std::optional<std::int64_t> output_sequence_length{};
  bool pad_to_max_tokens = false;
  std::vector<std::string> vocabulary{};
  std::vector<double> idf_weights{};
  KERF_LAYER_OPTIONS;
};
// A StringLookup of each text's tokens, whose mask token is the empty string.
KERF_API Ref<Layer> TextVectorization(const TextVectorizationOptions& options = {});

}  // namespace kerf::layers
