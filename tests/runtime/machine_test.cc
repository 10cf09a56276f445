// How the runtime treats the machine that it shares: its cores and its disk.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "runtime/cores.h"
#include "runtime/disk_cache.h"
#include "runtime/thread_pool.h"

namespace kerf::runtime {
namespace {

namespace fs = std::filesystem;

fs::path NewFolder() {
  fs::path folder =
      testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name();
  fs::create_directory(folder);
  return folder;
}

void Write(const fs::path& path, const std::string& text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << text;
}

TEST(Cores, AreThoseOfTheTightestQuota) {
  const fs::path mount = NewFolder();
  Write(mount / "pod/cpu.max", "250000 100000\n");
  Write(mount / "pod/app/cpu.max", "max 100000\n");
  Write(mount / "cpu,cpuacct/old/cpu.cfs_quota_us", "50000\n");
  Write(mount / "cpu,cpuacct/old/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(CoresInQuota("0::/pod/app\n", mount), 3);
  EXPECT_EQ(CoresInQuota("5:memory:/x\n3:cpu,cpuacct:/old\n", mount), 1);
  EXPECT_EQ(CoresInQuota("0::/free\n", mount), 0);
}

TEST(Cores, AreThoseOfTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(AvailableCores(), 1);
  });
}

bool RunsEachTaskOnce() {
  std::array<int, 4> counts = {};
  void* const arguments[] = {counts.data()};
  const auto count = [](void* const* all, int64_t index) { ++static_cast<int*>(all[0])[index]; };
  for (int round = 0; round < 1000; ++round) PoolParallel(nullptr, count, arguments, counts.size());
  return counts == std::array{1000, 1000, 1000, 1000};
}

TEST(ThreadPool, ServesConcurrentCallersAndAForkedChild) {
  {
    const std::jthread other([] { EXPECT_TRUE(RunsEachTaskOnce()); });
    EXPECT_TRUE(RunsEachTaskOnce());
  }
  const pid_t child = fork();
  if (child == 0) _exit(RunsEachTaskOnce() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

int RunningThreads() {
  int running = 0;
  for (const auto& task : fs::directory_iterator("/proc/self/task")) {
    std::string status;
    std::getline(std::ifstream(task.path() / "stat"), status);
    running += status.find(") R") != std::string::npos;
  }
  return running;
}

TEST(ThreadPool, FallsAsleepWhenIdle) {
  ASSERT_TRUE(RunsEachTaskOnce());
  for (int look = 0; look < 1000 && RunningThreads() > 1; ++look) usleep(10'000);
  EXPECT_EQ(RunningThreads(), 1);
  EXPECT_TRUE(RunsEachTaskOnce());
}

std::string Get(const DiskCache& cache, const std::string& key, const std::string& otherwise) {
  return cache.Get(key, [&] { return otherwise; });
}

TEST(DiskCache, MakesAgainWhatIsDamaged) {
  const fs::path folder = NewFolder() / "code";
  EXPECT_EQ(Get(DiskCache(folder), "key", "first"), "first");
  EXPECT_EQ(Get(DiskCache(folder), "key", "second"), "first");
  const fs::path entry = fs::directory_iterator(folder)->path();
  EXPECT_EQ(Get(DiskCache(folder), "other key", "other"), "other");

  std::fstream(entry, std::ios::in | std::ios::out).seekp(-1, std::ios::end) << 'X';
  EXPECT_EQ(Get(DiskCache(folder), "key", "third"), "third");
  for (const uintmax_t size : {fs::file_size(entry) - 1, uintmax_t{3}, uintmax_t{0}}) {
    fs::resize_file(entry, size);
    EXPECT_EQ(Get(DiskCache(folder), "key", std::to_string(size)), std::to_string(size));
  }
}

TEST(DiskCache, StaysWithinItsSize) {
  const fs::path folder = NewFolder() / "code";
  const DiskCache cache(folder, 2500);
  for (const char* key : {"a", "b", "c", "d"}) Get(cache, key, std::string(1000, 'x'));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
}

TEST(DiskCache, KeepsNothingWhereItCannotOrOthersCan) {
  const fs::path open = NewFolder();
  fs::permissions(open, fs::perms::all);
  Write(open / "file", "");
  for (const fs::path& folder : {open, open / "file/code"}) {
    EXPECT_EQ(Get(DiskCache(folder), "key", "first"), "first");
    EXPECT_EQ(Get(DiskCache(folder), "key", "second"), "second");
  }
}

}  // namespace
}  // namespace kerf::runtime
