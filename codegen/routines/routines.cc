#include "codegen/routines/routines.h"

namespace kerf::routines {
namespace {

// Sorting works on unsigned keys whose order is that of the numbers. Zeros are equal, and NaN is
// the largest.
template <typename Key, typename T>
Key KeyOf(T number) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const auto bits = __builtin_bit_cast(Key, number);
  if constexpr (__is_floating_point(T)) {
    const Key size = bits & ~kSign;
    if (size > __builtin_bit_cast(Key, static_cast<T>(__builtin_inf()))) return ~Key{0};
    const Key is_negative = -(bits >> (8 * sizeof(Key) - 1));
    return kSign + ((size ^ is_negative) - is_negative);
  } else {
    return __is_signed(T) ? bits ^ kSign : bits;
  }
}

template <typename Key>
struct Candidate {
  Key key;
  int32_t position;
};

template <typename Entry>
void InsertionSort(Entry* entries, int64_t count) {
  for (int64_t i = 1; i < count; ++i) {
    const Entry entry = entries[i];
    int64_t place = i;
    for (; place > 0 && entry.key < entries[place - 1].key; --place)
      entries[place] = entries[place - 1];
    entries[place] = entry;
  }
}

// The choice of a side is arithmetic, since a branch on random keys is mispredicted half the time.
template <typename Entry>
void Merge(const Entry* left, const Entry* middle, const Entry* end, Entry* merged) {
  const Entry* right = middle;
  while (left < middle && right < end) {
    const bool takes_right = right->key < left->key;
    *merged++ = *(takes_right ? right : left);
    right += takes_right;
    left += !takes_right;
  }
  while (left < middle) *merged++ = *left++;
  while (right < end) *merged++ = *right++;
}

// Stable. It swaps the two lists as it goes.
template <typename Entry>
__attribute__((noinline)) void MergeSort(Entry*& entries, Entry*& spare, int64_t count) {
  constexpr int64_t kFirstRun = 8;
  const auto at = [&](int64_t place) { return entries + (place < count ? place : count); };
  for (int64_t i = 0; i < count; i += kFirstRun) InsertionSort(at(i), at(i + kFirstRun) - at(i));
  for (int64_t run = kFirstRun; run < count; run *= 2) {
    for (int64_t i = 0; i < count; i += 2 * run)
      Merge(at(i), at(i + run), at(i + 2 * run), spare + i);
    Entry* const merged = spare;
    spare = entries;
    entries = merged;
  }
}

// Whenever the list of candidates is full, it is sorted and cut to the `count` best, and the worst
// of those is a bar that few later elements pass. The work is at most length × log(count).
template <typename Key, typename T>
void Argsort(const T* x, int32_t* positions, void* scratch, int64_t length, int64_t count,
             bool descending) {
  const int64_t capacity = SortCapacity(length, count);
  auto* kept = static_cast<Candidate<Key>*>(scratch);
  auto* spare = kept + capacity;
  const Key flip = descending ? ~Key{0} : 0;
  int64_t next = 0;
  for (; next < capacity; ++next)
    kept[next] = {KeyOf<Key>(x[next]) ^ flip, static_cast<int32_t>(next)};
  MergeSort(kept, spare, capacity);
  while (next < length) {
    Candidate<Key>* const list = kept;
    const Key bar = list[count - 1].key;
    int64_t size = count;
    for (; next < length && size < capacity; ++next) {
      const Key key = KeyOf<Key>(x[next]) ^ flip;
      if (key < bar) list[size++] = {key, static_cast<int32_t>(next)};
    }
    MergeSort(kept, spare, size);
  }
  for (int64_t i = 0; i < count; ++i) positions[i] = kept[i].position;
}

// Floats run as doubles, so a long sum keeps its digits, and integers as unsigned, so they wrap.
template <bool kMultiplies, typename Wide, typename T>
void Cumulate(const T* x, T* y, void* scratch, int64_t length, int64_t count, bool backwards) {
  const auto run = [&](Wide* __restrict totals, int64_t width) {
    for (int64_t j = 0; j < width; ++j) totals[j] = kMultiplies ? 1 : 0;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t first = (backwards ? length - 1 - i : i) * width;
      for (int64_t j = 0; j < width; ++j) {
        const auto element = static_cast<Wide>(x[first + j]);
        totals[j] = kMultiplies ? totals[j] * element : totals[j] + element;
        y[first + j] = static_cast<T>(totals[j]);
      }
    }
  };
  Wide total = 0;  // One alone stays in a register.
  count == 1 ? run(&total, 1) : run(static_cast<Wide*>(scratch), count);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming)
#define KERF_ROUTINE(name, function, T, Result)                                                    \
  extern "C" Routine name;                                                                         \
  void name(const void* operand, void* result, void* scratch, int64_t length, int64_t count,       \
            int64_t reversed) {                                                                    \
    function(static_cast<const T*>(operand), static_cast<Result*>(result), scratch, length, count, \
             reversed != 0);                                                                       \
  }
#define KERF_ROUTINES(mnemonic, T, Key, Wide)                         \
  KERF_ROUTINE(kerf_argsort_##mnemonic, Argsort<Key>, T, int32_t)     \
  KERF_ROUTINE(kerf_cumsum_##mnemonic, (Cumulate<false, Wide>), T, T) \
  KERF_ROUTINE(kerf_cumprod_##mnemonic, (Cumulate<true, Wide>), T, T)

// `legalize` widens the narrower types to these.
KERF_ROUTINES(f32, float, uint32_t, double)
KERF_ROUTINES(f64, double, uint64_t, double)
KERF_ROUTINES(i32, int32_t, uint32_t, uint32_t)
KERF_ROUTINES(i64, int64_t, uint64_t, uint64_t)
KERF_ROUTINES(u32, uint32_t, uint32_t, uint32_t)
KERF_ROUTINES(u64, uint64_t, uint64_t, uint64_t)
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)

}  // namespace kerf::routines
