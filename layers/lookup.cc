#include "kerf/layers/lookup.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <ranges>
#include <utility>

#include "base/limits.h"
#include "base/tokenizer.h"
#include "graph/layer_state.h"
#include "kerf/tensor/indexing.h"
#include "layers/adaptable.h"
#include "layers/categories.h"
#include "tensor/checks.h"
#include "tensor/strings.h"

namespace kerf::layers {
namespace {

// All that does not depend on the type of the tokens.
template <typename Options>
class LookupLayer : public Builtin<Options>, public Adaptable {
 public:
  bool is_blank() const override { return std::ssize(options_.vocabulary) <= first_token(); }
  bool can_adapt() const override { return is_blank(); }

  void BeginAdapt() override {
    tallies_.clear();
    sample_count_ = 0;
  }

  // The commonest tokens come first, and among equals the larger.
  void EndAdapt() override {
    tallies_.erase(options_.oov_token);
    if (options_.mask_token) tallies_.erase(*options_.mask_token);
    std::vector<const typename Tallies::value_type*> found;
    found.reserve(tallies_.size());
    for (const auto& entry : tallies_) found.push_back(&entry);
    std::ranges::sort(found, std::greater(), [](const auto* entry) {
      return std::tie(entry->second.times, entry->first);
    });
    if (options_.max_tokens)
      found.resize(std::min(std::ssize(found), *options_.max_tokens - first_token()));
    options_.vocabulary.clear();
    options_.idf_weights.clear();
    for (const auto* entry : found) {
      options_.vocabulary.push_back(entry->first);
      if (!weighs()) continue;
      options_.idf_weights.push_back(std::log1p(static_cast<double>(sample_count_) /
                                                static_cast<double>(1 + entry->second.samples)));
    }
    tallies_.clear();
    SpellOut();
    if (!is_blank()) Index();
    graph::LayerState::Of(*this).programs.Clear();
  }

 protected:
  using Token = decltype(Options::oov_token);
  using Builtin<Options>::options_;

  LookupLayer(const char* class_name, const Options& options)
      : Builtin<Options>(class_name, options) {
    this->set_autocast(false);
  }

  // Makes what the three below need of the vocabulary.
  virtual void Index() = 0;
  // Each token's index, with mask_index() for the mask token, and -1 for one that is unknown.
  virtual Tensor Find(const Tensor& tokens) const = 0;
  // Which of the indices for unknown tokens each would take, from zero.
  virtual Tensor Spread(const Tensor& tokens) const = 0;
  // The tokens at these indices, where the one after the last has the oov_token.
  virtual Tensor TokensAt(const Tensor& indices) const = 0;

  bool weighs() const { return options_.output_mode == "tf_idf"; }
  int64_t first_unknown() const {
    return options_.mask_token && options_.output_mode == "int" ? 1 : 0;
  }
  int64_t first_token() const { return first_unknown() + options_.num_oov_indices; }
  int64_t mask_index() const { return first_unknown() == 1 ? 0 : INT32_MAX; }
  int64_t depth() const {
    if (options_.pad_to_max_tokens) return options_.max_tokens.value_or(kNone);
    return options_.vocabulary.empty() ? kNone : std::ssize(options_.vocabulary);
  }

  // Calls `count(i)` for each element of a batch, which calls Count for that one's tokens.
  void ForEachElement(const Array& batch, const auto& count) {
    const int64_t per_sample =
        batch.rank() == 0 || batch.size() == 0 ? 1 : batch.size() / batch.shape()[0];
    for (int64_t i = 0; i < batch.size(); ++i) {
      if (i % per_sample == 0) ++sample_count_;
      count(i);
    }
  }
  void Count(const auto& token) {
    Tally& tally = tallies_[token];
    ++tally.times;
    if (std::exchange(tally.last_sample, sample_count_) != sample_count_) ++tally.samples;
  }

  void DescribeSpecialTokens(OptionList& options) {
    options("num_oov_indices", options_.num_oov_indices)("invert", options_.invert);
    options("mask_token", options_.mask_token)("oov_token", options_.oov_token);
    options.Require(options_.num_oov_indices >= 0, "num_oov_indices cannot be negative");
    DescribeSalt(options, options_.salt);
  }

  void DescribeVocabulary(OptionList& options) {
    options("max_tokens", options_.max_tokens)("output_mode", options_.output_mode);
    options("pad_to_max_tokens", options_.pad_to_max_tokens).Only("sparse", false);
    DescribeList(options, "vocabulary", options_.vocabulary);
    DescribeList(options, "idf_weights", options_.idf_weights);
    options.Ignore("vocabulary_size").Ignore("has_input_vocabulary");
    if (options_.output_mode == "binary") options_.output_mode = "multi_hot";
    if (options_.output_mode == "tf-idf") options_.output_mode = "tf_idf";
    RequireOneOf("output_mode", options_.output_mode,
                 {"int", "one_hot", "multi_hot", "count", "tf_idf"});
    options.Require(!options_.invert || options_.output_mode == "int",
                    R"(invert needs the output_mode "int")");
    options.Require(!options_.pad_to_max_tokens || options_.max_tokens,
                    "pad_to_max_tokens needs max_tokens");
    SpellOut();
    const int64_t size = std::ssize(options_.vocabulary);
    options.Require(
        !options_.max_tokens || *options_.max_tokens >= std::max(size, first_token() + 1),
        "max_tokens must leave room for the special tokens and the vocabulary");
    if (std::ssize(options_.idf_weights) == depth()) options_.idf_weights.resize(size);
    options.Require(
        std::ssize(options_.idf_weights) == (weighs() ? size : 0),
        R"(The output_mode "tf_idf", and no other, needs an idf_weight for each token)");
  }

  Tensor Call(const Tensor& x) override { return Encoded(LookUp(x)); }

  Tensor LookUp(const Tensor& tokens) {
    if (options_.invert) {
      const Tensor indices = Cast(tokens, DType::kInt64);
      const int64_t size = std::ssize(options_.vocabulary);
      if (is_blank()) throw Error("It inverts a vocabulary, and has none.");
      return TokensAt(Where(LogicalAnd(indices >= 0, indices < size), indices, size));
    }
    if (is_blank()) return Blank(tokens.sizes());
    const Tensor found = Cast(Find(tokens), DType::kInt64);
    if (options_.num_oov_indices == 0) {
      const Tensor known = tensor::Checked(
          tokens, found >= 0, "The token {} is not in the vocabulary, and num_oov_indices is 0.");
      return Cast(Find(known), DType::kInt64);
    }
    return Where(found >= 0, found,
                 first_unknown() + (options_.num_oov_indices > 1 ? Spread(tokens) : 0));
  }

  Tensor Blank(const Sizes& shape) { return unadapted_.Refuse(Zeros(shape, DType::kInt64), *this); }

  Tensor Encoded(const Tensor& indices) const {
    if (options_.output_mode == "int") return indices;
    return Weighed(Encode(indices, options_.output_mode, depth(), DType::kFloat32));
  }

  Tensor Weighed(const Tensor& counts) const {
    if (!weighs() || is_blank()) return counts;
    std::vector<double> weights = options_.idf_weights;
    weights.resize(depth());
    return counts * Row(weights).AsType(DType::kFloat32);
  }

 private:
  struct Tally {
    int64_t times = 0, samples = 0, last_sample = -1;
  };
  using Tallies = absl::flat_hash_map<Token, Tally>;

  // Makes the vocabulary start with the special tokens, which Keras lets it have or lack, so that
  // a position in it is an index. An unknown token weighs as much as the average one.
  void SpellOut() {
    std::vector<Token>& vocabulary = options_.vocabulary;
    limits::CheckCount("indices for unknown tokens", options_.num_oov_indices);
    std::vector<Token> special(first_token(), options_.oov_token);
    if (first_unknown() == 1) special[0] = options_.mask_token.value_or(Token());
    if (vocabulary.empty() || std::ranges::mismatch(special, vocabulary).in1 == special.end())
      return;
    std::vector<double>& weights = options_.idf_weights;
    if (weights.size() == vocabulary.size()) {
      const double total = std::reduce(weights.begin(), weights.end());
      weights.insert(weights.begin(), special.size(), total / static_cast<double>(weights.size()));
    }
    vocabulary.insert(vocabulary.begin(), special.begin(), special.end());
  }

  void Build(const Shape& /*input*/) override {
    if (!is_blank()) Index();
  }

  Unadapted unadapted_;
  Tallies tallies_;
  int64_t sample_count_ = 0;
};

class IntegerLookupLayer : public LookupLayer<IntegerLookupOptions> {
 public:
  explicit IntegerLookupLayer(const char* class_name, const IntegerLookupOptions& options = {})
      : LookupLayer(class_name, options) {}

  void AdaptTo(const Array& batch) override {
    const std::vector<int64_t> tokens = batch.ToVector<int64_t>();
    ForEachElement(batch, [&](int64_t i) { Count(tokens[i]); });
  }

 private:
  void Describe(OptionList& options) override {
    DescribeSpecialTokens(options);
    DescribeVocabulary(options);
    std::string method = options_.oov_method == "floormod" ? "" : options_.oov_method;
    options.IfSet("oov_method", method).Only("vocabulary_dtype", "int64");
    if (!method.empty()) options_.oov_method = method;
    RequireOneOf("oov_method", options_.oov_method, {"floormod", "farmhash"});
    options.Require(options_.salt.empty() || method == "farmhash",
                    R"(salt needs the oov_method "farmhash")");
  }

  void Index() override {
    std::vector<std::pair<int64_t, int64_t>> entries;
    for (int64_t i = first_token(); i < std::ssize(options_.vocabulary); ++i)
      entries.emplace_back(options_.vocabulary[i], i);
    if (options_.mask_token) entries.emplace_back(*options_.mask_token, mask_index());
    std::ranges::sort(entries);
    std::vector<int64_t> tokens, indices;
    for (const auto& [token, index] : entries) {
      if (!tokens.empty() && tokens.back() == token)
        throw Error(fmt::format(
            "The token {} is in its vocabulary twice, or is the mask_token too.", token));
      tokens.push_back(token);
      indices.push_back(index);
    }
    sorted_tokens_ = Row(tokens);
    their_indices_ = Row(indices);
  }

  Tensor Call(const Tensor& x) override { return LookupLayer::Call(Cast(x, DType::kInt64)); }

  Tensor Find(const Tensor& tokens) const override {
    const Tensor place = Maximum(CountUpTo(sorted_tokens_, tokens) - 1, 0);
    return Where(Equal(tensor::TakeClamped(sorted_tokens_, place, 0), tokens),
                 tensor::TakeClamped(their_indices_, place, 0), -1);
  }

  Tensor Spread(const Tensor& tokens) const override {
    if (options_.oov_method == "floormod") return Mod(tokens, options_.num_oov_indices);
    return Bucket(tensor::Hash(tokens, options_.salt), options_.num_oov_indices);
  }

  Tensor TokensAt(const Tensor& indices) const override {
    std::vector<int64_t> tokens = options_.vocabulary;
    tokens.push_back(options_.oov_token);
    return tensor::TakeClamped(Row(tokens), indices, 0);
  }

  Tensor sorted_tokens_, their_indices_;
};

class StringLookupLayer : public LookupLayer<StringLookupOptions> {
 public:
  explicit StringLookupLayer(const char* class_name, const StringLookupOptions& options = {})
      : LookupLayer(class_name, options) {}

  void AdaptTo(const Array& batch) override {
    ForEachElement(batch, [&](int64_t i) {
      splitting_.ForEachToken(batch.StringAt(i), [&](std::string_view token) { Count(token); });
    });
  }

 protected:
  tensor::Splitting splitting_;
  tensor::Vocabulary vocabulary_;

 private:
  void Describe(OptionList& options) override {
    DescribeSpecialTokens(options);
    DescribeVocabulary(options);
    options.Only("encoding", "utf-8").Ignore("oov_method");
  }

  void Index() override {
    std::vector<tensor::Vocabulary::Entry> entries;
    for (int64_t i = first_token(); i < std::ssize(options_.vocabulary); ++i)
      entries.push_back({options_.vocabulary[i], i});
    if (options_.mask_token) entries.push_back({*options_.mask_token, mask_index()});
    vocabulary_ = tensor::Vocabulary(entries);
  }

  Tensor Find(const Tensor& tokens) const override {
    return vocabulary_.Find(tokens, splitting_.rules);
  }

  Tensor Spread(const Tensor& tokens) const override {
    return Bucket(tensor::Hash(tokens, options_.salt), options_.num_oov_indices);
  }

  Tensor TokensAt(const Tensor& indices) const override {
    std::vector<std::string> tokens = options_.vocabulary;
    tokens.push_back(options_.oov_token);
    return tensor::StringList(Array::Strings(tokens)).At(indices);
  }
};

StringLookupOptions LookupOf(const TextVectorizationOptions& text) {
  return {.max_tokens = text.max_tokens,
          .mask_token = "",
          .vocabulary = text.vocabulary,
          .idf_weights = text.idf_weights,
          .output_mode = text.output_mode,
          .pad_to_max_tokens = text.pad_to_max_tokens,
          .activity_regularizer = text.activity_regularizer,
          .input_shape = text.input_shape,
          .batch_size = text.batch_size,
          .batch_input_shape = text.batch_input_shape,
          .dtype = text.dtype,
          .trainable = text.trainable,
          .name = text.name};
}

class TextVectorizationLayer : public StringLookupLayer {
 public:
  explicit TextVectorizationLayer(const char* class_name,
                                  const TextVectorizationOptions& options = {})
      : StringLookupLayer(class_name, LookupOf(options)),
        standardize_(options.standardize),
        split_(options.split),
        ngrams_(options.ngrams),
        length_(options.output_sequence_length) {}

 private:
  void Describe(OptionList& options) override {
    options("standardize", standardize_)("split", split_)("ngrams", ngrams_);
    options("output_sequence_length", length_).Only("ragged", false).Only("encoding", "utf-8");
    DescribeVocabulary(options);
    splitting_.rules =
        RulesOf("standardize", standardize_,
                {{"lower", text::kLower},
                 {"strip_punctuation", text::kStripPunctuation},
                 {"lower_and_strip_punctuation", text::kLower | text::kStripPunctuation}}) |
        RulesOf("split", split_,
                {{"whitespace", text::kSplitWords}, {"character", text::kSplitCharacters}});
    splitting_.ngram_widths = NgramWidths();
    options.Require(!split_.is_null() || ngrams_.is_null(), "ngrams need a split");
    options.Require(split_.is_null() || options_.output_mode != "one_hot",
                    R"(The output_mode "one_hot" takes no split)");
    options.Require(!length_ || (options_.output_mode == "int" && *length_ > 0),
                    R"(output_sequence_length must be positive, and needs the output_mode "int")");
  }

  static int64_t RulesOf(std::string_view key, const Config& given,
                         const std::map<std::string, int64_t>& known) {
    if (given.is_null()) return 0;
    if (!given.is_string()) {
      throw Error(
          fmt::format("Kerf does not implement its {}, the Python function {}. Apply that to the "
                      "texts beforehand.",
                      key, given["config"].ToJson()));
    }
    const auto found = known.find(given.As<std::string>());
    if (found != known.end()) return found->second;
    throw Error(fmt::format("{} must be null or one of \"{}\", but is {}.", key,
                            fmt::join(known | std::views::keys, "\", \""), given.ToJson()));
  }

  // A number stands for all up to it, and a file may list them instead.
  Ints NgramWidths() const {
    const Config& listed = ngrams_.is_object() ? ngrams_["config"]["value"] : ngrams_;
    Ints widths = listed.is_list() ? Ints(listed.As<Shape>())
                                   : Ints(listed.is_null() ? 1 : listed.As<int64_t>());
    if (widths.empty() || std::ranges::min(widths) < 1) throw Error("ngrams must be positive.");
    limits::CheckCount("tokens in an n-gram", std::ranges::max(widths));
    if (listed.is_list()) return widths;
    widths.resize(widths[0]);
    std::iota(widths.begin(), widths.end(), 1);
    return widths;
  }

  Tensor Call(const Tensor& x) override {
    if (split_.is_null()) return length_ ? Fitted(LookUp(x), *length_) : Encoded(LookUp(x));
    if (x.rank() > 1 && x.size(-1) != 1)
      throw Error("It splits one text for each sample, so the last axis must have the size 1.");
    const Tensor texts = x.rank() > 1 ? Squeeze(x, -1) : x;
    const bool numbers = options_.output_mode == "int";
    if (is_blank()) {
      Sizes shape = texts.sizes();
      shape.emplace_back(numbers ? length_.value_or(kNone) : depth());
      return Cast(Blank(shape), numbers ? DType::kInt64 : DType::kFloat32);
    }
    if (numbers) {
      return Cast(vocabulary_.Number(texts, splitting_, first_unknown(),
                                     length_ ? *length_ : Longest(texts)),
                  DType::kInt64);
    }
    const Tensor counts = vocabulary_.Tally(texts, splitting_, first_unknown(), depth());
    return Weighed(
        Cast(options_.output_mode == "multi_hot" ? counts > 0 : counts, DType::kFloat32));
  }

  Size Longest(const Tensor& texts) const {
    return ArangeTo(Max(tensor::Vocabulary().Tally(texts, splitting_, 0, 1))).size(0);
  }

  static Tensor Fitted(const Tensor& indices, int64_t length) {
    PadWidths widths(indices.rank());
    widths.at(indices.rank() - 1).second = std::max<int64_t>(length - indices.shape(-1), 0);
    return Pad(indices, widths)[{kEllipsis, Range{0, length}}];
  }

  Config standardize_, split_, ngrams_;
  std::optional<int64_t> length_;
};

const bool kRegistered = Register<IntegerLookupLayer>({"IntegerLookup"}) &&
                         Register<StringLookupLayer>({"StringLookup"}) &&
                         Register<TextVectorizationLayer>({"TextVectorization"});

}  // namespace

Ref<Layer> IntegerLookup(const IntegerLookupOptions& options) {
  return Make<IntegerLookupLayer>("IntegerLookup", options);
}

Ref<Layer> StringLookup(const StringLookupOptions& options) {
  return Make<StringLookupLayer>("StringLookup", options);
}

Ref<Layer> TextVectorization(const TextVectorizationOptions& options) {
  return Make<TextVectorizationLayer>("TextVectorization", options);
}

}  // namespace kerf::layers
