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

}  // namespace kerf::runtime
