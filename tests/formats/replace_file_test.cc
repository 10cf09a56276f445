// What is left of a file, and beside it, when it is written anew.
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "formats/file.h"
#include "kerf/formats/array_file.h"
#include "tests/formats/matchers.h"

namespace kerf::formats {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string Content(const std::string& path) { return std::string(AsText(ReadFile(path))); }

std::string Scratch(const std::string& name, std::string_view content = "") {
  const std::string path = testing::TempDir() + name;
  CreateFolderOf(path);
  ReplaceFile(path, content);
  return path;
}

int64_t CountBeside(const fs::path& path) {
  return std::distance(fs::directory_iterator(path.parent_path()), {});
}

// Returns the status that waitpid gives.
int InChild(const std::function<int()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      _exit(work());
    } catch (const Error&) {
      _exit(1);
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST(ReplaceFile, LeavesOnlyTheOldFileWhenAWriteFails) {
  const std::string folder = testing::TempDir() + "full";
  const std::string path = Scratch("full/precious", "old");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight = {.rlim_cur = 10, .rlim_max = usual.rlim_max};
  const auto write = [&] {
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &tight);
    ReplaceFile(path, std::string(100, 'x'));
  };
  const bool refused = testing::Value(write, Refuses(path, "too large"));
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(refused);
  EXPECT_EQ(Content(path), "old");
  unlink(path.c_str());
  EXPECT_EQ(rmdir(folder.c_str()), 0) << "A temporary file is left.";
}

void FailHalfway(const Sink& sink) {
  sink("half");
  throw Error("There is no more.");
}

TEST(ReplaceFile, LeavesOnlyTheOldFileWhenItsContentFails) {
  const std::string path = Scratch("halfway/precious", "old");
  EXPECT_THAT([&] { ReplaceFile(path, FailHalfway); }, Refuses("no more"));
  EXPECT_EQ(Content(path), "old");
  EXPECT_EQ(CountBeside(path), 1);
}

TEST(ReplaceFile, WritesThroughALinkAndKeepsTheMode) {
  const std::string target = Scratch("target");
  const std::string link = testing::TempDir() + "link";
  ASSERT_EQ(chmod(target.c_str(), 0640), 0);
  ASSERT_EQ(symlink(target.c_str(), link.c_str()), 0);
  ReplaceFile(link, "new");
  EXPECT_EQ(Content(target), "new");
  struct stat status{};
  stat(target.c_str(), &status);
  EXPECT_EQ(status.st_mode & ACCESSPERMS, 0640);
}

TEST(CheckReplaceable, RefusesAheadOfTime) {
  EXPECT_THAT([] { CheckReplaceable("no/such/file"); }, Refuses("no/such/file", "No such"));
  EXPECT_THAT([] { CheckReplaceable(testing::TempDir()); }, Refuses("Is a directory"));
}

TEST(ReplaceFile, WritesThroughALinkToAFileThatIsNotThereYet) {
  const std::string link = testing::TempDir() + "latest";
  fs::create_symlink("first", link);
  ReplaceFile(link, "new");
  EXPECT_EQ(Content(testing::TempDir() + "first"), "new");
}

TEST(ReplaceFile, KeepsTheOwnerAndTheGroupWhoeverWrites) {
  const std::string path = Scratch("shared/model", "old");
  if (chown(path.c_str(), 12345, 54321) != 0)
    GTEST_SKIP() << "This process cannot give a file away.";
  const auto expect_kept = [&](const std::string& content) {
    struct stat status{};
    stat(path.c_str(), &status);
    EXPECT_EQ(std::tuple(status.st_uid, status.st_gid, status.st_mode & ACCESSPERMS, Content(path)),
              std::tuple(12345U, 54321U, 0660U, content));
    EXPECT_EQ(CountBeside(path), 1);
  };
  ASSERT_EQ(chmod(path.c_str(), 0660), 0);
  ReplaceFile(path, "root's");
  expect_kept("root's");

  // A colleague in the group, with and without the right to change the folder.
  for (const auto& [mode, content] : {std::pair(0777, "a longer one"), {0755, "short"}}) {
    const fs::path folder = fs::path(path).parent_path();
    chmod(folder.c_str(), mode);
    const auto write = [&] {
      if (chdir(folder.c_str()) != 0 || setgid(54321) != 0 || setuid(23456) != 0) return 2;
      CheckReplaceable("model");
      // The file is written over, but not while the content may yet read it or fail.
      const std::string old = Content("model");
      bool was_intact = true;
      ReplaceFile("model", [&](const Sink& sink) {
        sink(content);
        was_intact &= Content("model") == old;
      });
      const bool refused =
          testing::Value([] { ReplaceFile("model", FailHalfway); }, Refuses("no more"));
      return was_intact && refused ? 0 : 3;
    };
    EXPECT_EQ(InChild(write), 0);
    expect_kept(content);
  }
}

TEST(ReplaceFile, KeepsTheAclAndTakesNoneFromTheFolder) {
  // The owner and user 12345 may read and write, and the group may do nothing.
  const std::string acl =
      "\2\0\0\0\1\0\6\0\xff\xff\xff\xff\2\0\6\0\x39\x30\0\0\4\0\0\0\xff\xff\xff\xff"
      "\x10\0\6\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff"s;
  constexpr char kName[] = "system.posix_acl_access";
  const std::string with = Scratch("acl/with"), without = Scratch("acl/without");
  if (setxattr(with.c_str(), kName, acl.data(), acl.size(), 0) != 0) GTEST_SKIP() << "No ACLs.";
  setxattr((testing::TempDir() + "acl").c_str(), "system.posix_acl_default", acl.data(), acl.size(),
           0);
  ReplaceFiles({{with, ContentOf("new")}, {without, ContentOf("new")}});
  std::string kept(acl.size(), ' ');
  getxattr(with.c_str(), kName, kept.data(), kept.size());
  EXPECT_EQ(kept, acl);
  EXPECT_LT(getxattr(without.c_str(), kName, nullptr, 0), 0);
}

TEST(ReplaceFile, WritesAFileThatIsAMountPoint) {
  constexpr int kCannotMount = 77;
  const std::string outside = Scratch("host/model", "old"), inside = Scratch("container/model");
  const int status = InChild([&] {
    if (unshare(CLONE_NEWNS) != 0 || mount("", "/", "", MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount(outside.c_str(), inside.c_str(), "", MS_BIND, nullptr) != 0) {
      return kCannotMount;
    }
    ReplaceFile(inside, "trained");
    return 0;
  });
  if (WEXITSTATUS(status) == kCannotMount) GTEST_SKIP() << "This process may not mount.";
  EXPECT_EQ(Content(outside), "trained");
  EXPECT_EQ(CountBeside(inside), 1);
}

TEST(ReplaceFile, IsNotStoppedByWhatAnEarlierProcessOfTheSameIdLeft) {
  const std::string path = Scratch("restarted/model");
  for (int count = 0; count < 999; ++count) {
    const std::string name = ".kerf-" + std::to_string(getpid()) + '-' + std::to_string(count);
    fs::create_hard_link(path, fs::path(path).replace_filename(name + ".tmp"));
  }
  ReplaceFile(path, "new");
  EXPECT_EQ(Content(path), "new");
}

TEST(ReplaceFile, LeavesNoTemporaryFileAfterCtrlC) {
  const std::string path = Scratch("interrupted/model", "old");
  const int status = InChild([&] {
    // The limit on a file's size brings a signal in the middle of the write.
    const rlimit tight = {10, 10};
    std::signal(SIGINT, SIG_DFL);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGINT); });
    setrlimit(RLIMIT_FSIZE, &tight);
    ReplaceFile(path, std::string(100, 'x'));
    return 0;
  });
  EXPECT_EQ(WTERMSIG(status), SIGINT);
  EXPECT_EQ(Content(path), "old");
  EXPECT_EQ(CountBeside(path), 1);
}

TEST(LoadedArrays, OutlastTheRewritingOfTheirFiles) {
  const Array ones = Array::Full({1 << 17}, 1, DType::kUInt8);
  const std::string npy = Scratch("ones.npy"), npz = Scratch("ones.npz");
  const std::string idx = Scratch("ones.idx", "\0\0\x08\1\0\2\0\0"s + std::string(AsText(ones)));
  SaveNpy(npy, ones);
  SaveNpz(npz, {{"x", ones}});
  const Array loaded[] = {LoadNpy(npy), LoadNpz(npz).at("x"), LoadIdx(idx)};
  for (const std::string& path : {npy, npz, idx}) fs::resize_file(path, 0);
  for (const Array& array : loaded) EXPECT_TRUE(AsText(array) == AsText(ones));
}

}  // namespace
}  // namespace kerf::formats
