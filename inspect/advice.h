// What a profile suggests trying.
#pragma once

#include <string>
#include <vector>

#include "ir/function.h"
#include "ir/machine.h"
#include "kerf/inspect/profile.h"

namespace kerf::inspect {

// The profile's kernels are the launches of `planned`.
std::vector<std::string> Advise(const Profile& profile, const ir::Function& planned,
                                const ir::Machine& machine, bool trains);

// The dot or the convolution that a kernel is built round, or null.
const ir::Instruction* ProductIn(const ir::Instruction& launch);

// Of those that are weights, packed or not.
int64_t WeightBytes(const std::vector<ir::Value>& values);

}  // namespace kerf::inspect
