#include "runtime/disk_cache.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <tuple>
#include <utility>
#include <vector>

namespace kerf::runtime {
namespace {

namespace fs = std::filesystem;

// Each store lists the folder, which takes about a microsecond a file.
constexpr size_t kMostEntries = 1024;
constexpr size_t kDigestLength = 16;
constexpr std::string_view kEnding = ".kerf-code";

std::string Digest(std::string_view text) {
  return fmt::format("{:0{}x}", XXH3_64bits(text.data(), text.size()), kDigestLength);
}

// A version number would not tell two builds apart, so this describes the file that Kerf is in.
std::string DescribeBuild() {
  Dl_info symbol;
  link_map* library = nullptr;
  dladdr1(reinterpret_cast<void*>(&DescribeBuild), &symbol, reinterpret_cast<void**>(&library),
          RTLD_DL_LINKMAP);
  struct stat file;
  if (stat(library && *library->l_name ? library->l_name : "/proc/self/exe", &file) != 0) return "";
  return fmt::format("{} {} {}.{}\n", file.st_ino, file.st_size, file.st_mtim.tv_sec,
                     file.st_mtim.tv_nsec);
}

const std::string& Build() {
  static const std::string build = DescribeBuild();
  return build;
}

// The folder may be one that holds the user's own files.
bool IsEntry(const fs::path& path) {
  return path.extension() == kEnding && path.stem().native().size() == kDigestLength;
}

bool MakePrivateFolder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status;
  return stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

DiskCache::DiskCache(fs::path folder, uintmax_t most_bytes) : most_bytes_(most_bytes) {
  if (!Build().empty() && MakePrivateFolder(folder)) folder_ = std::move(folder);
}

DiskCache DiskCache::OfUser() {
  for (const auto& [variable, within] :
       {std::pair("KERF_CACHE", "code"), std::pair("XDG_CACHE_HOME", "kerf/code"),
        std::pair("HOME", ".cache/kerf/code")}) {
    const char* const root = secure_getenv(variable);
    if (root != nullptr && *root != '\0') return DiskCache(fs::path(root) / within);
  }
  return {};
}

// An entry is a digest of the rest, the whole key, and the value.
std::string DiskCache::Get(std::string_view key, const std::function<std::string()>& make) const {
  if (folder_.empty()) return make();
  const std::string header = fmt::format("{}{}\n{}", Build(), key.size(), key);
  const fs::path path = folder_ / Digest(header).append(kEnding);
  std::ostringstream stored;
  stored << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view entry = stored.view();
  const std::string_view body = entry.substr(std::min(kDigestLength, entry.size()));
  if (body.starts_with(header) && entry.starts_with(Digest(body))) {
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return std::string(body.substr(header.size()));
  }
  std::string value = make();
  Store(path, Digest(header + value) + header + value);
  return value;
}

// It needs no temporary file, since the digest shows whether an entry is whole.
void DiskCache::Store(const fs::path& path, std::string_view entry) const {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (file < 0) return;
  const bool whole = write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) != 0 || !whole) unlink(path.c_str());
  Prune();
}

void DiskCache::Prune() const {
  std::error_code error;
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  for (fs::directory_iterator file(folder_, error); file != end(file); file.increment(error)) {
    if (!IsEntry(file->path())) continue;
    const fs::file_time_type used = file->last_write_time(error);
    const uintmax_t size = file->file_size(error);
    if (!error) entries.emplace_back(used, size, file->path());
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t bytes = 0;
  for (size_t kept = 0; const auto& [used, size, path] : entries) {
    if ((bytes += size) > most_bytes_ || ++kept > kMostEntries) fs::remove(path, error);
  }
}

}  // namespace kerf::runtime
