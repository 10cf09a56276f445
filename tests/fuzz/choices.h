// Random choices that the mutations share.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <utility>

namespace kerf::fuzz {

inline constexpr auto kAwkwardNumbers = std::to_array<int64_t>(
    {0,  0,  1,  1,      2,       3,         4,         5,         -1,        -1,
     -2, -5, 33, 70'000, 1 << 30, INT32_MAX, INT32_MIN, 1LL << 40, INT64_MAX, INT64_MIN});

template <typename List>
auto& OneOf(List& list, std::minstd_rand& random) {
  return list[random() % list.size()];
}

// Of a standard container, or of a repeated field of protobuf.
template <typename Items>
void Rearrange(Items& items, std::minstd_rand& random) {
  if (items.empty()) return;
  const auto chosen = items.begin() + random() % items.size();
  if (random() % 3 == 0) {
    items.erase(chosen);
  } else if (random() % 2 == 0) {
    std::swap(*chosen, OneOf(items, random));
  } else if constexpr (requires { items.Add(); }) {
    items.Add(typename Items::value_type(*chosen));
  } else {
    items.push_back(typename Items::value_type(*chosen));
  }
}

}  // namespace kerf::fuzz
