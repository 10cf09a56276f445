// The collective operations of a distributed run. Every rank must make the same ones, in one order.
#pragma once

#include <string>
#include <vector>

#include "kerf/base/array.h"

namespace kerf::tensor {

class Ranks {
 public:
  // Null unless Distribute has found other ranks.
  static Ranks* Current();
  static void SetCurrent(Ranks* ranks);

  virtual ~Ranks() = default;

  virtual int rank() const = 0;
  virtual int count() const = 0;

  // Rank 0's values replace the others'. The arrays have one size; the strings need not.
  virtual void Broadcast(Array& array) = 0;
  virtual void Broadcast(std::string& bytes) = 0;
  virtual int Max(int value) = 0;

  // Begins to replace a floating-point array by its sum over the ranks. With `in_background`, the
  // sum proceeds while the caller does other work.
  virtual void StartSum(Array& array, bool in_background) = 0;
  virtual void FinishSums() = 0;

  // For when this rank has failed, perhaps alone. Its exit then ends the job, where an orderly one
  // would wait for ranks that are waiting for it.
  virtual void Abandon() = 0;
};

// Whether this process prints and saves.
inline bool IsChief() { return Ranks::Current() == nullptr || Ranks::Current()->rank() == 0; }

}  // namespace kerf::tensor
