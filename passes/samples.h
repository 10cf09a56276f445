// Proves that a program treats each sample of its batch by itself.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/function.h"

namespace kerf::passes {

// The function has been differentiated, and axis 0 of its inputs and results counts `batch`
// samples, which is a prime. Returns an instruction in which a sample may meet another, or learn
// its place in the batch. Null proves that there is none, nor any update that depends on a sample.
//
// What is the same for all samples may still depend on how many they are. So `shared` gets the
// instructions whose results every sample needs whole, to compare with those of another batch size.
const ir::Instruction* FindWhereSamplesMeet(const ir::Function& function, int64_t batch,
                                            std::vector<const ir::Instruction*>& shared);

}  // namespace kerf::passes
