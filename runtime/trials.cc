#include "runtime/trials.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "kerf/base/error.h"

namespace kerf::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// Rivals take turns, so that a busy moment does not decide.
constexpr int kTurns = 3;
constexpr std::chrono::milliseconds kTurnTime(2);

constexpr double kClearGain = 0.98;

// An executable on arrays of ones.
class Trial {
 public:
  explicit Trial(const Executable& executable) {
    const auto ones = [&](const ir::Type& type) -> Array& {
      return arrays_.emplace_back(Array::Full(type.shape, 1, type.dtype));
    };
    const Signature& signature = executable.signature();
    std::vector<std::shared_ptr<Storage>> variables;
    for (const ir::Type& type : signature.variables) {
      variables.push_back(std::make_shared<Storage>(ones(type)));
    }
    for (const ir::Type& type : signature.inputs) inputs_.push_back(ones(type).bytes());
    for (const ir::Type& type : signature.outputs) outputs_.push_back(ones(type).bytes());
    runner_ = Checked(executable.Bind(std::move(variables)));
  }

  void TakeTurn() {
    for (Clock::time_point now = Clock::now(), end = now + kTurnTime; now < end;) {
      Check(runner_->Run(inputs_, outputs_));
      const Clock::time_point start = std::exchange(now, Clock::now());
      best_ = std::min(best_, now - start);
    }
  }

  Clock::duration best() const { return best_; }

 private:
  std::vector<Array> arrays_;
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  std::unique_ptr<Runner> runner_;
  Clock::duration best_ = Clock::duration::max();
};

}  // namespace

size_t Fastest(const std::vector<std::shared_ptr<const Executable>>& rivals) try {
  std::vector<Trial> trials;
  for (const auto& rival : rivals) trials.emplace_back(*rival);
  for (int turn = 0; turn < kTurns; ++turn) std::ranges::for_each(trials, &Trial::TakeTurn);
  const auto fastest = std::ranges::min_element(trials, {}, &Trial::best);
  return fastest->best() < kClearGain * trials[0].best() ? fastest - trials.begin() : 0;
} catch (const Error&) {
  return 0;
}

}  // namespace kerf::runtime
