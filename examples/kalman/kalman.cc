// Writes libkalman.so and kalman.h: one step of a Kalman filter that follows a point in the plane.
// The state is its position and its velocity. track.c calls it.
#include "kerf/kerf.h"

using kerf::Eye;
using kerf::Tensor;

constexpr double kMotionVariance = 0.01;  // For each second.
constexpr double kSensorVariance = 0.25;

std::pair<Tensor, Tensor> Step(Tensor state, Tensor covariance, const Tensor& seen,
                               const Tensor& seconds) {
  const Tensor motion = Eye(4) + seconds * Pad(Eye(2), {{0, 2}, {2, 0}});
  state = Matmul(motion, state);
  covariance =
      Matmul(Matmul(motion, covariance), Transpose(motion)) + seconds * kMotionVariance * Eye(4);

  const Tensor sensor = Pad(Eye(2), {{0, 0}, {0, 2}});
  const Tensor cross = Matmul(sensor, covariance);
  const Tensor gain =
      Transpose(Solve(Matmul(cross, Transpose(sensor)) + kSensorVariance * Eye(2), cross));
  return {state + Matmul(gain, seen - Matmul(sensor, state)), covariance - Matmul(gain, cross)};
}

int main() {
  const kerf::Program filter = kerf::Jit(Step).ToProgram(
      {{"state", {4}}, {"covariance", {4, 4}}, {"seen", {2}}, {"seconds", {}}},
      {"state", "covariance"});
  kerf::Export(filter, "libkalman.so");
}
