// A library's constant data. It is gathered in a file, since each CPU adds its own packed copy of
// the model's weights. All here throws Error.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "export/state.h"

namespace kerf::aot {

class Weights {
 public:
  // Borrows an open, empty file. An Error says that `name` cannot be written.
  Weights(int file, std::string name);

  // Returns their offset. What several programs read in the same form is stored once.
  int64_t Add(const Array& array);
  // Adds the state, stamps the library's id on it and on the header, and returns the state's
  // offset.
  int64_t Finish(const StateLayout& state);

  int64_t id() const { return static_cast<int64_t>(id_); }
  int64_t size() const { return size_; }
  int64_t Checksum() const;

 private:
  size_t AddToId(std::string_view bytes);
  bool Holds(int64_t offset, std::string_view bytes) const;
  void Write(int64_t offset, std::string_view bytes);
  std::string ReadBlock(int64_t offset, int64_t end) const;
  [[noreturn]] void Fail() const;

  int file_;
  std::string name_;
  std::unordered_multimap<size_t, int64_t> offsets_;  // By a hash of the bytes.
  int64_t size_ = 0;
  uint64_t id_ = 0;
};

}  // namespace kerf::aot
