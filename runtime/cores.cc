#include "runtime/cores.h"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <set>
#include <sstream>
#include <thread>

namespace kerf::runtime {
namespace {

std::string Contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// Version 2 has both numbers in one file, and version 1 each in its own. "max" and -1 mean no
// limit.
int QuotaOf(const std::string& group) {
  std::istringstream text(Contents(group + "/cpu.max") + Contents(group + "/cpu.cfs_quota_us") +
                          ' ' + Contents(group + "/cpu.cfs_period_us"));
  int64_t quota = 0, period = 0;
  text >> quota >> period;
  return quota > 0 && period > 0 ? static_cast<int>((quota + period - 1) / period) : 0;
}

}  // namespace

int CoresInQuota(const std::string& membership, const std::string& mount) {
  int least = 0;
  std::istringstream lines(membership);
  for (std::string number, controllers, path;
       getline(lines, number, ':') && getline(lines, controllers, ':') && getline(lines, path);) {
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos)
      continue;
    // A container sees its own group at the top, whatever the path says.
    for (path += '/'; path.starts_with('/');) {
      path.resize(path.rfind('/'));
      const int quota = QuotaOf(mount + '/' + controllers + path);
      if (quota > 0 && (least == 0 || quota < least)) least = quota;
    }
  }
  return least;
}

int AvailableCores() {
  static const int quota = CoresInQuota(Contents("/proc/self/cgroup"), "/sys/fs/cgroup");
  cpu_set_t mask;
  const int cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                        ? CPU_COUNT(&mask)
                        : static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  return quota > 0 ? std::min(cores, quota) : cores;
}

int ThreadsPerCore(int threads, const std::string& folder) {
  cpu_set_t mask;
  if (threads == 1 || sched_getaffinity(0, sizeof mask, &mask) != 0) return 1;
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE && std::ssize(cores) < threads; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    const std::string siblings =
        Contents(folder + "/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list");
    if (siblings.empty()) return 1;
    cores.insert(siblings);
  }
  return (std::min(threads, CPU_COUNT(&mask)) - 1) / static_cast<int>(cores.size()) + 1;
}

}  // namespace kerf::runtime
