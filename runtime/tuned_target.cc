#include "runtime/tuned_target.h"

#include <algorithm>
#include <chrono>

#include "ir/rewriter.h"
#include "ir/text.h"
#include "kerf/base/error.h"

namespace kerf::runtime {
namespace {

using Clock = std::chrono::steady_clock;

// Kernels take turns, so that a busy moment does not decide.
constexpr int kTurns = 3;
constexpr std::chrono::milliseconds kTurnTime(2);

// The kernel by itself. What is known ahead of a call is a variable, and so is packed just once.
std::unique_ptr<ir::Function> AsProgram(const ir::KernelRequest& request) {
  auto program = std::make_unique<ir::Function>();
  std::vector<ir::Value> operands;
  for (const ir::Parameter& parameter : request.body.parameters()) {
    const ir::Type& type = parameter.value.type();
    operands.push_back(request.prepared[operands.size()] ? program->AddVariable(type)
                                                         : program->AddInput(type));
  }
  for (const ir::Value result : ir::Inline(request.body, *program, operands)) {
    program->AddResult(result);
  }
  return program;
}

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

std::optional<ir::KernelOffer> TunedTarget::Offer(const ir::KernelRequest& request) {
  std::vector<Target*> able;
  std::vector<ir::KernelOffer> offers;
  for (Target* candidate : candidates_) {
    if (std::optional<ir::KernelOffer> offer = candidate->Offer(request)) {
      able.push_back(candidate);
      offers.push_back(*std::move(offer));
    }
  }
  if (offers.size() < 2) return offers.empty() ? std::nullopt : std::optional(offers[0]);

  const std::unique_ptr<ir::Function> program = AsProgram(request);
  const auto [choice, is_new] = choices_.try_emplace((request.serial ? "serial " : "") +
                                                     ir::Print(*program, {.names = false}));
  if (is_new) {
    const auto measure = [&] { return std::to_string(Fastest(*program, able, request.serial)); };
    choice->second = std::stoul(cache_.Get("choice " + machine_ + choice->first, measure));
  }
  return offers.at(choice->second);
}

size_t TunedTarget::Fastest(const ir::Function& program, const std::vector<Target*>& able,
                            bool serial) const {
  std::vector<Trial> trials;
  for (Target* target : able) trials.emplace_back(*compile_(program, *target, serial));
  for (int turn = 0; turn < kTurns; ++turn) std::ranges::for_each(trials, &Trial::TakeTurn);
  return std::ranges::min_element(trials, {}, &Trial::best) - trials.begin();
}

}  // namespace kerf::runtime
