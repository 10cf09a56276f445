// How fast this machine can compute and move memory, measured now.
#pragma once

#include <cstdint>
#include <map>

namespace kerf::inspect {

class Limits {
 public:
  Limits(int threads, int vector_bytes);

  // Of float32 multiply-adds, counted as two.
  double flops_per_millisecond() const { return flops_; }
  // For data of about this size in all, from whichever cache holds that.
  double BytesPerMillisecond(int64_t working_set);

 private:
  int threads_, vector_bytes_;
  double flops_;
  std::map<int64_t, double> bandwidths_;  // By size.
};

}  // namespace kerf::inspect
