#include "runtime/tuned_target.h"

#include <algorithm>

#include "ir/rewriter.h"
#include "ir/text.h"
#include "runtime/trials.h"

namespace kerf::runtime {
namespace {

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

}  // namespace

std::optional<ir::KernelOffer> TunedTarget::Offer(const ir::KernelRequest& request) {
  std::vector<size_t> able;
  std::vector<ir::KernelOffer> offers;
  for (size_t i = 0; i < candidates_.size(); ++i) {
    std::optional<ir::KernelOffer> offer = candidates_[i]->Offer(request);
    const auto is_same = [&](const ir::KernelOffer& other) {
      return ir::Print(other.plan) == ir::Print(offer->plan);
    };
    if (!offer || std::ranges::any_of(offers, is_same)) continue;
    able.push_back(i);
    offers.push_back(*std::move(offer));
  }
  if (offers.size() < 2) return offers.empty() ? std::nullopt : std::optional(offers[0]);

  const std::unique_ptr<ir::Function> program = AsProgram(request);
  const auto [choice, is_new] = choices_.try_emplace((request.serial ? "serial " : "") +
                                                     ir::Print(*program, {.names = false}));
  if (is_new) {
    const auto measure = [&] {
      std::vector<std::shared_ptr<const Executable>> rivals;
      for (const size_t candidate : able)
        rivals.push_back(compile_(*program, candidate, request.serial));
      return std::to_string(Fastest(rivals));
    };
    choice->second = std::stoul(cache_.Get("choice " + machine_ + choice->first, measure));
  }
  return offers.at(choice->second);
}

}  // namespace kerf::runtime
