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
#include <latch>
#include <set>
#include <thread>
#include <utility>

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

TEST(Cores, AreSharedByThreadsThatAreSiblings) {
  cpu_set_t mask;
  ASSERT_EQ(sched_getaffinity(0, sizeof mask, &mask), 0);
  const fs::path folder = NewFolder();
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    const std::string file = "cpu" + std::to_string(cpu) + "/topology/thread_siblings_list";
    Write(folder / "apart" / file, std::to_string(cpu));
    Write(folder / "together" / file, "0-1023");
  }
  const int all = CPU_COUNT(&mask);
  EXPECT_EQ(ThreadsPerCore(all, folder / "together"), all);
  EXPECT_EQ(ThreadsPerCore(2 * all, folder / "apart"), 1);
  EXPECT_EQ(ThreadsPerCore(all, folder / "absent"), 1);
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

// Each task waits until so many run at once, and then says on which thread.
std::set<std::thread::id> ThreadsOf(int tasks, int together) {
  struct Meeting {
    std::latch all;
    std::vector<std::thread::id> threads;
  } meeting = {std::latch(together), std::vector<std::thread::id>(tasks)};
  void* const argument = &meeting;
  const auto meet = [](void* const* arguments, int64_t index) {
    auto& [all, threads] = *static_cast<Meeting*>(arguments[0]);
    if (!all.try_wait()) all.arrive_and_wait();
    threads[index] = std::this_thread::get_id();
  };
  PoolParallel(nullptr, meet, &argument, tasks);
  return {meeting.threads.begin(), meeting.threads.end()};
}

// In a child, since the pool keeps the size that it has grown to.
TEST(ThreadPool, ReachesManyWorkersAndSharesThemEqually) {
  const auto check = [] {
    const int cores = 2 * std::max(35, AvailableCores());
    bool holds = std::cmp_equal(ThreadsOf(cores, cores).size(), cores);
    std::set<std::thread::id> first, second;
    std::latch listed(2), done(2);
    const auto call = [&](std::set<std::thread::id>& threads) {
      const PoolCall whole;
      ThreadsOf(1, 1);
      listed.arrive_and_wait();
      threads = ThreadsOf(cores, cores / 2);
      done.arrive_and_wait();
    };
    std::thread other(call, std::ref(second));
    call(first);
    other.join();
    holds &= std::cmp_equal(first.size(), cores / 2) && first.size() == second.size();
    first.merge(second);
    _exit(holds && second.empty() ? 0 : 1);
  };
  EXPECT_EXIT(check(), testing::ExitedWithCode(0), "");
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
