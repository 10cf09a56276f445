// Why passes decided as they did, for whoever is listening on this thread.
#pragma once

#include <fmt/format.h>

#include <string>
#include <utility>
#include <vector>

#include "ir/function.h"

namespace kerf::ir {

// Listens for as long as it lives.
class Remarks {
 public:
  struct Entry {
    std::string scope, text;
  };

  Remarks() : previous_(std::exchange(current_, this)) {}
  Remarks(const Remarks&) = delete;
  Remarks& operator=(const Remarks&) = delete;
  ~Remarks() { current_ = previous_; }

  static bool AreWanted() { return current_ != nullptr; }

  template <typename... Arguments>
  static void Add(const Instruction& about, fmt::format_string<Arguments...> format,
                  Arguments&&... arguments) {
    if (!AreWanted()) return;
    current_->entries_.push_back(
        {about.scope, fmt::format(format, std::forward<Arguments>(arguments)...)});
  }

  // Of a value, as in "3.2 MB".
  static std::string Size(Value x) {
    const auto kilobytes = static_cast<double>(x.type().bytes()) / 1e3;
    return kilobytes < 999 ? fmt::format("{:.3g} KB", kilobytes)
                           : fmt::format("{:.1f} MB", kilobytes / 1e3);
  }

  // Those since it was last asked.
  std::vector<Entry> Take() { return std::exchange(entries_, {}); }

 private:
  static inline thread_local Remarks* current_ = nullptr;

  Remarks* previous_;
  std::vector<Entry> entries_;
};

}  // namespace kerf::ir
