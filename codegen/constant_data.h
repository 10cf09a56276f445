// Structures that the compiler fills in and a library holds, laid out for the library's target.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace kerf::codegen {

// The pointers that it gives are only for putting into further structures.
class ConstantData {
 public:
  // What such a pointer really points to: a symbol's name, or else an array or a C string.
  struct Block {
    std::string symbol, bytes;
    std::vector<bool> is_pointer;  // For each member of an element. A C string has none.
  };

  // Each member of T is a pointer that came from here, a null pointer or an int64_t.
  template <typename T>
  const T* Add(const std::vector<T>& items) {
    if (items.empty()) return nullptr;
    Block block = {
        .bytes = {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T)}};
    [&]<size_t... kMembers>(std::index_sequence<kMembers...>) {
      static_cast<void>(T{(static_cast<void>(kMembers), Member{block.is_pointer})...});
    }(std::make_index_sequence<sizeof(T) / sizeof(int64_t)>());
    return Keep<const T*>(std::move(block));
  }
  template <typename T>
  const T* Add(const T& item) {
    return Add(std::vector{item});
  }

  const char* AddText(std::string text) { return Keep<const char*>({.bytes = std::move(text)}); }

  // Of a function or of data in the library.
  template <typename Pointer>
  Pointer AddressOf(const std::string& symbol) {
    return Keep<Pointer>({.symbol = symbol});
  }

 private:
  // Initialising a structure from these lists its members.
  struct Member {
    template <typename T>
    operator T() const {  // NOLINT(google-explicit-constructor)
      static_assert(std::is_pointer_v<T> || std::is_same_v<T, int64_t>);
      is_pointer.push_back(std::is_pointer_v<T>);
      return {};
    }
    std::vector<bool>& is_pointer;
  };

  template <typename Pointer>
  Pointer Keep(Block block) {
    return reinterpret_cast<Pointer>(&blocks_.emplace_back(std::move(block)));
  }

  std::deque<Block> blocks_;
};

}  // namespace kerf::codegen
