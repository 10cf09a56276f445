// A library's weights, as its code reads them. They are gathered in a file, since packing can make
// them several times as large. All here throws Error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "export/state.h"
#include "runtime/standalone/layout.h"

namespace kerf::aot {

class Weights {
 public:
  // Borrows an open, empty file. An Error says that `name` cannot be written.
  Weights(int file, std::string name);

  // The offset of the array that has this number in Origins, if it has been added.
  std::optional<int64_t> Find(int origin) const;
  // Each returns an offset.
  int64_t Add(int origin, const Array& array);
  int64_t AddState(const StateLayout& state);
  // With room for so many, since how many there are depends on the weights' values.
  int64_t AddAnswers(std::vector<standalone::Answer> answers, int64_t room);
  // Completes the headers of the weights and of the state.
  void Finish(int64_t architecture);

  int64_t size() const { return size_; }
  std::string Read() const { return ReadBlock(0, size_); }

 private:
  void AddToId(std::string_view bytes);
  void Write(int64_t offset, std::string_view bytes);
  std::string ReadBlock(int64_t offset, int64_t end) const;
  [[noreturn]] void Fail() const;

  int file_;
  std::string name_;
  std::unordered_map<int, int64_t> offsets_;  // By origin.
  int64_t state_ = 0, answer_count_ = 0;
  int64_t size_ = 0;
  uint64_t id_ = 0;
};

}  // namespace kerf::aot
