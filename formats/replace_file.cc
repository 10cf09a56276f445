// Writing files, so that whatever stops the process leaves the old file or the new one.
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstdio>
#include <deque>
#include <filesystem>
#include <optional>
#include <random>
#include <ranges>

#include "base/held_signals.h"
#include "formats/descriptor.h"
#include "formats/file.h"

namespace kerf::formats {
namespace {

namespace fs = std::filesystem;

// The file is replaced and the link kept, even a link to a file that is yet to be made.
fs::path FollowLinks(const std::string& path) {
  constexpr int kMostLinks = 40;  // As in Linux.
  fs::path target = path;
  std::error_code failure;
  for (int count = 0; fs::is_symlink(target, failure); ++count) {
    if (count == kMostLinks) ThrowErrno("write", path, ELOOP);
    target = target.parent_path() / fs::read_symlink(target, failure);
  }
  return target;
}

// The name is random, since each start of a container has the same process ids.
std::string TemporaryBeside(const fs::path& path) {
  std::random_device random;
  return path.parent_path() / fmt::format(".kerf-{:08x}{:08x}.tmp", random(), random());
}

// Returns whether `file` now gives access to just those whom the file at `path` does.
bool CopyPermissions(const fs::path& path, const struct stat& status, const Descriptor& file) {
  constexpr char kAcl[] = "system.posix_acl_access";
  constexpr size_t kLongestAttribute = 64 << 10;
  struct stat own{};
  fstat(file.get(), &own);
  bool is_alike = (own.st_uid == status.st_uid && own.st_gid == status.st_gid) ||
                  fchown(file.get(), status.st_uid, status.st_gid) == 0;
  fremovexattr(file.get(), kAcl);  // It may have inherited its folder's.
  std::string names(kLongestAttribute, '\0'), value(kLongestAttribute, '\0');
  names.resize(std::max<ssize_t>(listxattr(path.c_str(), names.data(), names.size()), 0));
  for (const auto piece : names | std::views::split('\0')) {
    const std::string name(piece.begin(), piece.end());
    const ssize_t size = getxattr(path.c_str(), name.c_str(), value.data(), value.size());
    const bool is_copied =
        size >= 0 && fsetxattr(file.get(), name.c_str(), value.data(), size, 0) == 0;
    is_alike &= is_copied || !name.starts_with("system.");  // Those are the ACLs.
  }
  if (is_alike) fchmod(file.get(), status.st_mode & ACCESSPERMS);
  return is_alike;
}

// A file's successor, which leaves no trace unless it is finished.
class Replacement {
 public:
  Replacement(std::string path, FileContent content)
      : path_(std::move(path)), content_(std::move(content)) {
    if (path_.empty() || path_.find('\0') != std::string::npos) ThrowErrno("write", path_, ENOENT);
    exists_ = stat(path_.c_str(), &old_) == 0;
    if (exists_ && S_ISDIR(old_.st_mode)) ThrowErrno("write", path_, EISDIR);
    if (exists_ && access(path_.c_str(), W_OK) != 0) ThrowErrno("write", path_);
    target_ = FollowLinks(path_);
  }
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  // A pipe or a device is written to, never replaced.
  bool is_stream() const { return exists_ && !S_ISREG(old_.st_mode); }

  void Write() {
    if (is_stream()) {
      const Descriptor stream(path_, O_WRONLY);
      if (!stream.is_open()) ThrowErrno("write", path_);
      return content_(SinkInto(stream));
    }
    OpenTemporary();
    if (!file_.is_open()) {
      if (!exists_ || !IsForbidden(errno)) ThrowErrno("write", path_);
      // The content may yet fail, or be read from the very file that it is to be written over.
      size_t size = 0;
      content_([&](std::string_view piece) { size += piece.size(); });
      in_memory_.reserve(size);
      return content_([&](std::string_view piece) { in_memory_ += piece; });
    }
    may_rename_ = !exists_ || CopyPermissions(target_, old_, file_);
    content_(SinkInto(file_));
    if (fsync(file_.get()) != 0) ThrowErrno("write", path_);
  }

  void Finish() {
    if (is_stream()) return;
    if (may_rename_ && Rename()) return;
    if (may_rename_ && !(exists_ && IsForbidden(errno))) ThrowErrno("write", path_);
    Overwrite();
  }

 private:
  // A file that can be written may yet be a mount point, or lie in a folder that cannot be changed.
  static bool IsForbidden(int code) {
    return code == EBUSY || code == EACCES || code == EPERM || code == EROFS || code == EXDEV;
  }

  Sink SinkInto(const Descriptor& file) const {
    return [&](std::string_view piece) {
      if (!file.WriteAll(piece)) ThrowErrno("write", path_);
    };
  }

  // Where the file system allows, it has no name until it is whole, so not even SIGKILL leaves it.
  void OpenTemporary() {
    const mode_t mode = exists_ ? 0600 : 0666;
    file_ = Descriptor(target_.parent_path() / ".", O_RDWR | O_TMPFILE, mode);
    if (file_.is_open() && Exists(LinkToTemporary())) return;
    const std::string name = TemporaryBeside(target_);
    file_ = Descriptor(name, O_RDWR | O_CREAT | O_EXCL, mode);
    if (file_.is_open()) temporary_ = name;
  }

  std::string LinkToTemporary() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

  bool Rename() {
    if (temporary_.empty()) {
      const std::string name = TemporaryBeside(target_);
      const std::string link = LinkToTemporary();
      if (linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0)
        return false;
      temporary_ = name;
    }
    if (rename(temporary_.c_str(), target_.c_str()) != 0) return false;
    temporary_.clear();
    return true;
  }

  // The room is reserved first, so that a full disk still leaves the old content.
  void Overwrite() const {
    const Descriptor file(target_, O_WRONLY);
    if (!file.is_open()) ThrowErrno("write", path_);
    const off_t size = file_.is_open() ? lseek(file_.get(), 0, SEEK_END) : std::ssize(in_memory_);
    if (size < 0) ThrowErrno("write", path_);
    if (size > old_.st_size) {
      if (const int code = posix_fallocate(file.get(), old_.st_size, size - old_.st_size)) {
        ThrowErrno("write", path_, ftruncate(file.get(), old_.st_size) == 0 ? code : errno);
      }
    }
    const Sink sink = SinkInto(file);
    file_.is_open() ? SendFile(file_, path_, sink) : sink(in_memory_);
    if (ftruncate(file.get(), size) != 0 || fsync(file.get()) != 0) ThrowErrno("write", path_);
  }

  std::string path_;
  FileContent content_;
  fs::path target_;
  bool exists_ = false;
  struct stat old_{};
  Descriptor file_;
  std::string temporary_;  // Its name, while it has one.
  std::string in_memory_;  // The content, where there can be no such file.
  bool may_rename_ = false;
};

}  // namespace

void ReplaceFile(const std::string& path, std::string_view content) {
  ReplaceFile(path, ContentOf(content));
}

void ReplaceFile(const std::string& path, const FileContent& content) {
  ReplaceFiles({{path, content}});
}

void ReplaceFiles(const std::vector<NewFile>& files) {
  std::optional<HeldSignals> held;  // It outlives the temporary files.
  std::deque<Replacement> replacements;
  for (const auto& [path, content] : files) replacements.emplace_back(path, content);
  // A pipe may never be read, and then Ctrl-C must work.
  if (std::ranges::none_of(replacements, &Replacement::is_stream)) held.emplace();
  for (Replacement& replacement : replacements) replacement.Write();
  for (Replacement& replacement : replacements) replacement.Finish();
}

Descriptor OpenScratchFile(const std::string& path) {
  const HeldSignals held;
  std::error_code unusable;
  int cause = 0;
  for (const fs::path& beside : {FollowLinks(path), fs::temp_directory_path(unusable) / "kerf"}) {
    const std::string name = TemporaryBeside(beside);
    Descriptor file(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (file.is_open()) {
      unlink(name.c_str());
      return file;
    }
    if (cause == 0) cause = errno;
  }
  ThrowErrno("write", path, cause);
}

void SendFile(const Descriptor& file, const std::string& path, const Sink& sink) {
  std::string block(1 << 20, '\0');
  for (off_t offset = 0;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(file.get(), block.data(), block.size(), offset));
    if (count < 0) ThrowErrno("write", path);
    if (count == 0) return;
    sink({block.data(), static_cast<size_t>(count)});
    offset += count;
  }
}

void CheckReplaceable(const std::string& path) {
  const HeldSignals held;
  Replacement trial(path, ContentOf(""));
  if (!trial.is_stream()) trial.Write();
}

void CreateFolderOf(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  std::error_code failure;
  if (!folder.empty()) fs::create_directories(folder, failure);
  if (failure) ThrowErrno("write", path, failure.value());
}

void RemoveUnfinishedFiles(const std::string& folder) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(".kerf-") && name.ends_with(".tmp")) unlink(entry.path().c_str());
  }
}

}  // namespace kerf::formats
