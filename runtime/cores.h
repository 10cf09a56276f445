// How many threads a program takes when it is not told.
#pragma once

#include <string>

namespace kerf::runtime {

// The cores in this process's affinity mask, or fewer if a control group allows it less time: more
// threads than that would all be stopped for the rest of each period.
int AvailableCores();

// The tightest quota, in cores rounded up, of the control groups that `membership` (the text of
// /proc/self/cgroup) puts a process in, and of their parents. Zero if there is none.
int CoresInQuota(const std::string& membership, const std::string& mount);

// How many of so many threads must share a core, and so its caches, among the processors of the
// affinity mask. The folder describes each of those.
int ThreadsPerCore(int threads, const std::string& folder = "/sys/devices/system/cpu");

}  // namespace kerf::runtime
