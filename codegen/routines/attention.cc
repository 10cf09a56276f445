// Queries lie across the lanes. So the softmax needs no sums within a vector, and keys and values
// are read where they are, an element at a time.
#include "codegen/routines/attention.h"

#include "codegen/routines/vectors.h"

namespace kerf::routines {
namespace {

constexpr float kInfinity = __builtin_inff();

template <typename T>
const T* Element(const View& view, int64_t sample, int64_t second = 0, int64_t third = 0) {
  return static_cast<const T*>(view.data) + sample * view.strides[0] + second * view.strides[1] +
         third * view.strides[2];
}

// As ir::Mix.
template <typename T>
[[gnu::always_inline]] T Mix(T x) {
  x = (x ^ x >> 16) * 0x85ebca6b;
  x = (x ^ x >> 13) * 0xc2b2ae35;
  return x ^ x >> 16;
}

int64_t CountTrue(const uint8_t* flags, int64_t stride, int64_t count) {
  if (stride == 0) return *flags * count;
  uint8_t found = 0;
  if (stride == 1) {
    for (int64_t i = 0; i < count; ++i) found += flags[i];
  } else {
    for (int64_t i = 0; i < count; ++i) found += flags[i * stride];
  }
  return found;
}

// Some queries of one sample that share a head of the keys. What it keeps for them are matrices
// with a column for each.
template <int kLanes, int kRegisters>
class Block : Vectors<kLanes, kRegisters> {
  using Base = Vectors<kLanes, kRegisters>;
  using Base::At, Base::Exp, Base::Load, Base::Multiply, Base::Transpose;
  using typename Base::Floats;
  using typename Base::Words;

 public:
  static constexpr int64_t kWidth = kQueryVectors * kLanes;

  static int64_t Padded(int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }
  static int64_t CountFor(const Attention& a) {
    return (a.queries * (a.heads / a.key_heads) + kWidth - 1) / kWidth;
  }

  // Lanes past the last query repeat it.
  [[gnu::noinline]] Block(const Attention& a, int64_t shared_head, int64_t number, float* scratch)
      : a_(a), sample_(shared_head / a.key_heads), next_(scratch) {
    const int64_t group = a.heads / a.key_heads, key_head = shared_head % a.key_heads;
    count_ = Min(kWidth, a.queries * group - number * kWidth);
    lanes_ = Padded(count_);
    for (int64_t i = 0, step = number * kWidth / group, member = number * kWidth % group;
         i < lanes_; ++i) {
      steps_[i] = step;
      heads_[i] = key_head * group + member;
      if (i + 1 < count_ && ++member == group) member = 0, ++step;
      if (a.dropout > 0) seeds_[i] = *Element<uint32_t>(a.seeds, sample_, heads_[i], steps_[i]);
      later_[i] = static_cast<float>(steps_[i] - steps_[0]);
    }
    keys_ = Element<float>(a.key, sample_, 0, key_head);
    values_ = Element<float>(a.value, sample_, 0, key_head);
    position_ = *Element<int32_t>(a.position, 0) + steps_[0];
    const int64_t last = position_ + steps_[count_ - 1] - steps_[0];
    begin_ = a.window > 0 ? Max<int64_t>(position_ - a.window + 1, 0) : 0;
    end_ = Min(a.keys, a.causal ? last + 1 : (a.window > 0 ? last + a.window : a.keys));
    scores_ = Take(kKeysPerBlock * kWidth);
    queries_ = Columns(a.query, a.depth, static_cast<float>(a.scale));
  }

  void Attend() {
    float* const sums = Zeros(a_.value_depth * kWidth);
    float largest[kWidth], total[kWidth], factor[kWidth];
    for (int64_t i = 0; i < lanes_; ++i) largest[i] = -kInfinity, total[i] = 0;
    for (int64_t first = begin_; first < end_; first += kKeysPerBlock) {
      const int64_t count = Min(kKeysPerBlock, end_ - first);
      if (!Score(first, count)) continue;
      for (int64_t i = 0; i < lanes_; i += kLanes) {
        Floats most = At(largest + i), sum = 0;
        for (int64_t k = 0; k < count; ++k) most = Scores(k, i) > most ? Scores(k, i) : most;
        const Floats shift = most == -kInfinity ? 0 : most;
        for (int64_t k = 0; k < count; ++k) sum += Scores(k, i) = Exp(Scores(k, i) - shift);
        for (int64_t k = 0; a_.dropout > 0 && k < count; ++k) Scores(k, i) *= Kept(first + k, i);
        const Floats fading = Exp(At(largest + i) - shift);
        At(largest + i) = most;
        At(total + i) = At(total + i) * fading + sum;
        for (int64_t d = 0; d < a_.value_depth; ++d) At(sums + d * kWidth + i) *= fading;
      }
      SumOverKeys(values_, a_.value, a_.value_depth, first, count, scores_, sums);
    }
    for (int64_t i = 0; i < lanes_; ++i) factor[i] = total[i] == 0 ? 0 : 1 / total[i];
    WriteRows(sums, factor, a_.value_depth, a_.results[0]);
    const float* mean = nullptr;
    for (int64_t i = 0; i < count_; ++i) {
      const bool has_nan = __builtin_isnan(total[i]) && largest[i] < kInfinity;
      a_.results[1][RowOf(i)] = has_nan ? total[i] : largest[i];
      a_.results[2][RowOf(i)] = total[i];
      if (total[i] != 0 || !a_.averages) continue;
      if (mean == nullptr) mean = MeanValue();
      for (int64_t d = 0; d < a_.value_depth; ++d)
        a_.results[0][RowOf(i) * a_.value_depth + d] = mean[d];
    }
  }

  // It adds to rows of whole vectors: one for each key, and in `d_mean` one for all the values.
  void Differentiate(float* d_keys, float* d_values, float* d_mean) {
    const int64_t depth = Padded(a_.depth), value_depth = Padded(a_.value_depth);
    const float* const dy = Columns(a_.dy, a_.value_depth, 1);
    const float* const dy_rows = Rows(a_.dy, a_.value_depth, 1);
    const float* const query_rows = Rows(a_.query, a_.depth, static_cast<float>(a_.scale));
    float* const d_scores = Take(kKeysPerBlock * kWidth);
    float* const d_queries = Zeros(a_.depth * kWidth);
    float shift[kWidth], factor[kWidth], overlap[kWidth];
    for (int64_t i = 0; i < lanes_; ++i) {
      const float total = *Row(a_.total, i);
      shift[i] = total == 0 ? 0 : *Row(a_.largest, i);
      factor[i] = total == 0 ? 0 : 1 / total;
      for (int64_t d = 0; total == 0 && i < count_ && a_.averages && d < a_.value_depth; ++d)
        d_mean[d] += dy_rows[i * value_depth + d];
    }
    const float* const y = Columns(a_.y, a_.value_depth, 1);
    for (int64_t i = 0; i < lanes_; i += kLanes) {
      Floats sum = 0;
      for (int64_t d = 0; d < a_.value_depth; ++d)
        sum += Load(y + d * kWidth + i) * Load(dy + d * kWidth + i);
      At(overlap + i) = sum;
    }
    for (int64_t first = begin_; first < end_; first += kKeysPerBlock) {
      const int64_t count = Min(kKeysPerBlock, end_ - first);
      if (!Score(first, count)) continue;
      Pair(values_, a_.value, a_.value_depth, first, count, dy, d_scores);
      for (int64_t k = 0; k < count; ++k) {
        for (int64_t i = 0; i < lanes_; i += kLanes) {
          const Floats share = Exp(Scores(k, i) - At(shift + i)) * At(factor + i);
          const Floats applied = a_.dropout > 0 ? share * Kept(first + k, i) : share;
          Floats& gradient = At(d_scores + k * kWidth + i);
          gradient = applied * gradient - share * At(overlap + i);
          Scores(k, i) = applied;
        }
      }
      SumOverKeys(keys_, a_.key, a_.depth, first, count, d_scores, d_queries);
      Multiply(
          {d_scores, kWidth, 1, query_rows, d_keys + first * depth, depth, count, count_, true},
          depth / kLanes);
      Multiply({scores_, kWidth, 1, dy_rows, d_values + first * value_depth, value_depth, count,
                count_, true},
               value_depth / kLanes);
    }
    for (int64_t i = 0; i < lanes_; ++i) factor[i] = static_cast<float>(a_.scale);
    WriteRows(d_queries, factor, a_.depth, a_.results[0]);
  }

 private:
  float* Take(int64_t count) { return (next_ += count) - count; }

  float* Zeros(int64_t count) {
    for (int64_t i = 0; i < count; i += kLanes) At(next_ + i) = 0;
    return Take(Padded(count));
  }

  const float* Row(const View& view, int64_t i) const {
    return Element<float>(view, sample_, steps_[i], heads_[i]);
  }
  int64_t RowOf(int64_t i) const {
    return (sample_ * a_.queries + steps_[i]) * a_.heads + heads_[i];
  }
  [[gnu::always_inline]] Floats& Scores(int64_t key, int64_t i) {
    return At(scores_ + key * kWidth + i);
  }

  [[gnu::noinline]] const float* Columns(const View& view, int64_t depth, float scale) {
    float* const columns = Take(depth * kWidth);
    for (int64_t i = 0; i < lanes_; i += kLanes) {
      const float* rows[kLanes];
      for (int64_t lane = 0; lane < kLanes; ++lane) rows[lane] = Row(view, i + lane);
      int64_t d = 0;
      for (; d + kLanes <= depth; d += kLanes) {
        Transpose([&](int row) { return Load(rows[row] + d); },
                  [&](int row, Floats x) { At(columns + (d + row) * kWidth + i) = x * scale; });
      }
      for (; d < depth; ++d) {
        for (int64_t lane = 0; lane < kLanes; ++lane)
          columns[d * kWidth + i + lane] = rows[lane][d] * scale;
      }
    }
    return columns;
  }

  [[gnu::noinline]] const float* Rows(const View& view, int64_t depth, float scale) {
    float* const rows = Take(kWidth * Padded(depth));
    for (int64_t i = 0; i < count_; ++i) {
      const float* const from = Row(view, i);
      float* const to = rows + i * Padded(depth);
      int64_t d = 0;
      for (; d + kLanes <= depth; d += kLanes) At(to + d) = Load(from + d) * scale;
      for (; d < Padded(depth); ++d) to[d] = d < depth ? from[d] * scale : 0;
    }
    return rows;
  }

  [[gnu::noinline]] void WriteRows(const float* columns, const float* factors, int64_t depth,
                                   float* result) const {
    for (int64_t i = 0; i < lanes_; i += kLanes) {
      float* rows[kLanes];
      for (int64_t lane = 0; lane < kLanes; ++lane) rows[lane] = result + RowOf(i + lane) * depth;
      int64_t d = 0;
      for (; d + kLanes <= depth; d += kLanes) {
        Transpose(
            [&](int row) { return Load(columns + (d + row) * kWidth + i) * Load(factors + i); },
            [&](int row, Floats x) { At(rows[row] + d) = x; });
      }
      for (; d < depth; ++d) {
        for (int64_t lane = 0; lane < kLanes; ++lane)
          rows[lane][d] = columns[d * kWidth + i + lane] * factors[i + lane];
      }
    }
  }

  // Each of some keys' or values' rows, with each column.
  void Pair(const float* rows, const View& view, int64_t depth, int64_t first, int64_t count,
            const float* columns, float* pairs) const {
    const int64_t stride = view.strides[1];
    Multiply({rows + first * stride, stride, 1, columns, pairs, kWidth, count, depth, false},
             lanes_ / kLanes);
  }

  void SumOverKeys(const float* rows, const View& view, int64_t depth, int64_t first, int64_t count,
                   const float* weights, float* sums) const {
    const int64_t stride = view.strides[1];
    Multiply({rows + first * stride, 1, stride, weights, sums, kWidth, depth, count, true},
             lanes_ / kLanes);
  }

  template <typename T>
  const T* Modifier(const View& view, int64_t i, int64_t key) const {
    return Element<T>(view, sample_, heads_[i], steps_[i]) + key * view.strides[3];
  }
  bool IsSameForAll(const View& view) const {
    return (view.strides[1] == 0 || a_.heads == a_.key_heads) &&
           (view.strides[2] == 0 || steps_[0] == steps_[count_ - 1]);
  }

  bool HidesAll(const View& mask, int64_t first, int64_t count) const {
    for (int64_t i = 0; i < (IsSameForAll(mask) ? 1 : count_); ++i) {
      if (CountTrue(Modifier<uint8_t>(mask, i, first), mask.strides[3], count) > 0) return false;
    }
    return true;
  }

  // The scores of some keys, with minus infinity for what is hidden. False if a mask hides all.
  [[gnu::noinline]] bool Score(int64_t first, int64_t count) {
    const View* const biases = a_.modifiers + a_.mask_count;
    for (const View* mask = a_.modifiers; mask < biases; ++mask) {
      if (HidesAll(*mask, first, count)) return false;
    }
    Pair(keys_, a_.key, a_.depth, first, count, queries_, scores_);
    for (const View* bias = biases; bias < biases + a_.bias_count; ++bias) Add(*bias, first, count);
    for (const View* mask = a_.modifiers; mask < biases; ++mask) Hide(*mask, first, count);
    if (a_.causal || a_.window > 0) HideOutsideBand(first, count);
    return true;
  }

  void Add(const View& bias, int64_t first, int64_t count) {
    const int64_t stride = bias.strides[3];
    if (IsSameForAll(bias)) {
      const auto* const row = Modifier<float>(bias, 0, first);
      for (int64_t k = 0; k < count; ++k) {
        for (int64_t i = 0; i < lanes_; i += kLanes) Scores(k, i) += row[k * stride];
      }
      return;
    }
    for (int64_t i = 0; i < lanes_; ++i) {
      const auto* const row = Modifier<float>(bias, i, first);
      for (int64_t k = 0; k < count; ++k) scores_[k * kWidth + i] += row[k * stride];
    }
  }

  void Hide(const View& mask, int64_t first, int64_t count) {
    const int64_t stride = mask.strides[3];
    if (IsSameForAll(mask)) {
      const auto* const row = Modifier<uint8_t>(mask, 0, first);
      for (int64_t k = 0; k < count; ++k) {
        for (int64_t i = 0; row[k * stride] == 0 && i < lanes_; i += kLanes)
          Scores(k, i) = -kInfinity;
      }
      return;
    }
    for (int64_t i = 0; i < lanes_; ++i) {
      const auto* const row = Modifier<uint8_t>(mask, i, first);
      if (CountTrue(row, stride, count) == count) continue;
      for (int64_t k = 0; k < count; ++k) {
        float& score = scores_[k * kWidth + i];
        score = row[k * stride] == 0 ? -kInfinity : score;
      }
    }
  }

  // The queries that see a key are those from `earliest` to `latest` steps after the block's first.
  void HideOutsideBand(int64_t first, int64_t count) {
    for (int64_t k = 0; k < count; ++k) {
      const int64_t own = first + k - position_;
      const auto earliest = static_cast<float>(a_.causal ? own : own - a_.window + 1);
      const float latest = a_.window > 0 ? static_cast<float>(own + a_.window - 1) : kInfinity;
      if (earliest <= 0 && latest >= later_[count_ - 1]) continue;
      for (int64_t i = 0; i < lanes_; i += kLanes) {
        const Floats later = At(later_ + i);
        Scores(k, i) = later < earliest || later > latest ? -kInfinity : Scores(k, i);
      }
    }
  }

  // Dropout's factor.
  [[gnu::always_inline]] Floats Kept(int64_t key, int64_t i) const {
    const Words seeds = *reinterpret_cast<const Words*>(seeds_ + i);
    const Words draw = Mix(seeds ^ Mix(static_cast<uint32_t>(key))) >> 8;
    const Floats factor = static_cast<float>(1 / (1 - a_.dropout));
    return draw < static_cast<uint32_t>(a_.dropout * 0x1p24) ? 0 : factor;
  }

  const float* MeanValue() {
    float* const mean = Zeros(a_.value_depth);
    for (int64_t k = 0; k < a_.keys; ++k) {
      for (int64_t d = 0; d < a_.value_depth; ++d)
        mean[d] += values_[k * a_.value.strides[1] + d] * (1 / static_cast<float>(a_.keys));
    }
    return mean;
  }

  const Attention& a_;
  const int64_t sample_;
  float* next_;            // Of the scratch.
  int64_t count_, lanes_;  // Of queries, and the same in whole vectors.
  int64_t steps_[kWidth], heads_[kWidth];
  float later_[kWidth];  // Than the first, in steps.
  uint32_t seeds_[kWidth];
  int64_t position_;     // The key at which the first stands.
  int64_t begin_, end_;  // Of the keys that causality and the window leave to any.
  const float *keys_, *values_, *queries_;
  float* scores_;
};

template <int kLanes, int kRegisters>
void Attend(const Attention& a, int64_t item, float* scratch) {
  const int64_t blocks = Block<kLanes, kRegisters>::CountFor(a);
  Block<kLanes, kRegisters>(a, item / blocks, item % blocks, scratch).Attend();
}

template <int kLanes, int kRegisters>
void Differentiate(const Attention& a, int64_t item, float* scratch) {
  using Queries = Block<kLanes, kRegisters>;
  const int64_t depth = Queries::Padded(a.depth), value_depth = Queries::Padded(a.value_depth);
  float* const d_values = scratch + a.keys * depth;
  float* const d_mean = d_values + a.keys * value_depth;
  for (float* sum = scratch; sum < d_mean + value_depth; ++sum) *sum = 0;
  for (int64_t block = 0; block < Queries::CountFor(a); ++block)
    Queries(a, item, block, d_mean + value_depth).Differentiate(scratch, d_values, d_mean);
  const float share = 1 / static_cast<float>(a.keys);
  for (int64_t k = 0; k < a.keys; ++k) {
    const int64_t row = (item / a.key_heads * a.keys + k) * a.key_heads + item % a.key_heads;
    float* __restrict const d_key = a.results[1] + row * a.depth;
    float* __restrict const d_value = a.results[2] + row * a.value_depth;
    for (int64_t d = 0; d < a.depth; ++d) d_key[d] = scratch[k * depth + d];
    for (int64_t d = 0; d < a.value_depth; ++d)
      d_value[d] = d_values[k * value_depth + d] + d_mean[d] * share;
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#define KERF_ROUTINE(name, function)                                   \
  extern "C" AttentionRoutine name;                                    \
  void name(const Attention* attention, int64_t item, void* scratch) { \
    function(*attention, item, static_cast<float*>(scratch));          \
  }
#define KERF_ROUTINES(lanes, registers)                                          \
  KERF_ROUTINE(kerf_attention_##lanes##x##registers, (Attend<lanes, registers>)) \
  KERF_ROUTINE(kerf_attention_grad_##lanes##x##registers, (Differentiate<lanes, registers>))

KERF_ROUTINES(16, 32)
KERF_ROUTINES(8, 16)
KERF_ROUTINES(4, 32)
KERF_ROUTINES(4, 16)
// NOLINTEND(readability-identifier-naming)

}  // namespace kerf::routines
