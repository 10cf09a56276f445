// Machine code and tuning results, kept on disk for later processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace kerf::runtime {

// It never fails: what is missing, damaged, or cannot be written is made anew. Processes may share
// it, since only a whole entry is used.
class DiskCache {
 public:
  // One that keeps nothing.
  DiskCache() = default;
  // Entries are run as code, so a folder that another user can write to is not used. Those that
  // were used longest ago go when the rest take `most_bytes`.
  explicit DiskCache(std::filesystem::path folder, uintmax_t most_bytes = uintmax_t{256} << 20);
  // "code" in $KERF_CACHE, or else in $XDG_CACHE_HOME/kerf, or else in ~/.cache/kerf.
  static DiskCache OfUser();

  // What this very build of Kerf has stored under `key`, or else make(), which is then stored.
  std::string Get(std::string_view key, const std::function<std::string()>& make) const;

 private:
  void Store(const std::filesystem::path& path, std::string_view entry) const;
  void Prune() const;

  std::filesystem::path folder_;
  uintmax_t most_bytes_ = 0;
};

}  // namespace kerf::runtime
