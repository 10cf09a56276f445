#include "passes/fuse_loops.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <vector>

#include "ir/remarks.h"
#include "ir/rewriter.h"
#include "kerf/base/error.h"
#include "passes/kernels.h"

namespace kerf::passes {
namespace {

using ir::Instruction;
using ir::Op;
using ir::Value;
using Instructions = std::vector<const Instruction*>;

// Bounds the time that LLVM spends on one loop, and the depth of recursion over it.
constexpr size_t kLargestGroup = 128;
// How many of a value's latest readers are tried as siblings, which keeps the pass linear.
constexpr size_t kSiblingsTried = 8;

bool StandsAlone(Op op) { return Has(op, ir::kOwnsLoops); }
bool EndsLoop(Op op) { return IsReduction(op) || StandsAlone(op); }

bool RunsInLoop(const Instruction& instruction) {
  const Op op = instruction.op;
  if (op == Op::kConstant) return instruction.result().rank() == 0;
  return Has(op, ir::kRunsInLoop);
}

// Whether the user reads each element of `operand` at the very index that it is computed at.
bool ReadsAtSameIndex(const Instruction& user, Value operand) {
  return IsReduction(user.op) || (IsElementwise(user.op) && operand.rank() == user.result().rank());
}

// Whether the user may read an element many times, so that computing it there repeats work.
bool ReadsRepeatedly(const Instruction& user, Value operand) {
  if (user.op == Op::kGather) return operand == user.operands[0];
  return (user.op == Op::kBroadcast || operand.rank() == 0) &&
         operand.type().size() < user.result().type().size();
}

// In one kernel, the two would keep the update from being done in place.
bool ReadsWhatIsUpdated(const Instruction& reader, const Instruction& update) {
  return Has(update.op, ir::kUpdatesFirstOperand) &&
         std::ranges::count(reader.operands, update.operands[0]) > 0;
}

// Which instructions are copied into every loop that reads them, by position: indexing, and
// arithmetic that is cheaper to repeat than to store, because it reads a tensor or two that are in
// memory anyway.
std::vector<bool> FindInlined(const ir::Function& function, const ir::Uses& uses,
                              const ir::CostModel& costs) {
  struct Recipe {
    std::set<int> ops, tensors;  // By value id.
  };
  std::vector<Recipe> recipes(function.value_count());
  std::vector<size_t> depths(function.value_count());  // How many indexing ops lead up to each.
  std::vector<bool> inlined(function.instructions().size());
  const auto is_stored = [&](Value x) {
    return !x.producer() || !RunsInLoop(*x.producer()) || EndsLoop(x.producer()->op) ||
           uses.escapes(x) ||
           !std::ranges::all_of(uses.of(x), [](auto* user) { return RunsInLoop(*user); });
  };
  for (const Instruction& instruction : function.instructions()) {
    if (!RunsInLoop(instruction)) continue;
    const Op op = instruction.op;
    const Value result = instruction.result();
    if (op == Op::kConstant || op == Op::kSize || op == Op::kIota || op == Op::kBroadcast ||
        op == Op::kSlice) {
      const size_t depth =
          instruction.operands.empty() ? 0 : depths[instruction.operands[0].id()] + 1;
      if (depth == kLargestGroup) continue;
      depths[result.id()] = depth;
      inlined[instruction.position] = true;
      if (op == Op::kSlice) recipes[result.id()].tensors = {result.id()};
      continue;
    }
    const auto can_repeat = [&](auto* user) {
      return !RunsInLoop(*user) || ReadsAtSameIndex(*user, result);
    };
    if (!IsCheap(op) || uses.escapes(result) || !std::ranges::all_of(uses.of(result), can_repeat))
      continue;
    Recipe recipe = {.ops = {result.id()}};
    bool from_memory = true;
    for (const Value operand : instruction.operands) {
      if (operand.rank() < result.rank()) continue;
      if (operand.producer() && inlined[operand.producer()->position]) {
        const auto& [ops, tensors] = recipes[operand.id()];
        recipe.ops.insert(ops.begin(), ops.end());
        depths[result.id()] = std::max(depths[result.id()], depths[operand.id()]);
        recipe.tensors.insert(tensors.begin(), tensors.end());
      } else {
        from_memory &= is_stored(operand);
        recipe.tensors.insert(operand.id());
      }
    }
    // If another kernel has it stored anyway, recomputing it must not read more than that one
    // tensor.
    const size_t most_tensors = is_stored(result) || result.dtype() == DType::kBool ? 1 : 2;
    if (from_memory && std::ssize(recipe.ops) <= costs.most_recomputed_ops &&
        recipe.tensors.size() <= most_tensors &&
        std::ranges::any_of(uses.of(result), [](auto* user) { return RunsInLoop(*user); })) {
      inlined[instruction.position] = true;
      recipes[result.id()] = std::move(recipe);
    }
  }
  return inlined;
}

// One instruction of the fused function: a loop, or an instruction that stays as it is.
struct Group {
  const Instruction* root;
  int position;          // Where it will stand. Always after the groups that it reads.
  Instructions members;  // Empty once merged into another.
  bool is_loop;
  ir::Sizes domain;
  ir::Dims reduced;

  Instructions inlined;
  std::map<int, Value> inputs;  // By id.
  std::set<int> indirect;       // The inputs that are not read at the loop's own index.
};

class Fuser {
 public:
  Fuser(const ir::Function& source, const ir::CostModel& costs)
      : source_(source),
        uses_(source),
        inlined_(FindInlined(source, uses_, costs)),
        group_of_(source.instructions().size(), nullptr),
        readers_(source.value_count()) {
    for (const Instruction& op : source.instructions()) {
      if (op.op == Op::kRange) ranges_.insert(op.position);
    }
  }

  std::unique_ptr<ir::Function> Fuse(ir::Target& target, bool serial) && {
    GroupProducersWithConsumers();
    std::vector<Group*> order;
    for (Group& group : std::views::reverse(groups_)) {
      FindInputs(group);
      order.push_back(&group);
    }
    for (Group* group : order) MergeWithEarlier(*group);
    std::erase_if(order, [](const Group* group) { return group->members.empty(); });
    std::ranges::sort(order, {}, &Group::position);

    ir::Rewriter rewriter(source_);
    for (const Group* group : order) Emit(*group, target, serial, rewriter);
    return rewriter.Finish();
  }

 private:
  bool IsInlined(Value value) const {
    return value.producer() != nullptr && inlined_[value.producer()->position];
  }

  Group* Producer(Value value) const {
    return value.producer() != nullptr ? group_of_[value.producer()->position] : nullptr;
  }

  // An instruction joins its users if they are all in one loop and read it at one index, so that
  // each element is computed once. `frames` names that index: it is the position of the nearest
  // user that moves data, or of the root.
  void GroupProducersWithConsumers() {
    std::vector<int> frames(source_.instructions().size());
    for (const Instruction& instruction : std::views::reverse(source_.instructions())) {
      const Value result = instruction.result();
      const Instructions& users = uses_.of(result);
      const bool is_loop = RunsInLoop(instruction);
      const bool stored = !is_loop || uses_.escapes(result) ||
                          !std::ranges::all_of(users, [](auto* user) { return RunsInLoop(*user); });
      if (inlined_[instruction.position] && !stored) continue;

      const auto frame = [&](const Instruction* user) {
        return ReadsAtSameIndex(*user, result) ? frames[user->position] : -1 - user->position;
      };
      const auto can_join = [&](const Instruction* user) {
        const Group* group = group_of_[user->position];
        return !inlined_[user->position] && group == group_of_[users[0]->position] &&
               !ReadsWhatIsUpdated(instruction, *group->root) &&
               group->members.size() < kLargestGroup && frame(user) == frame(users[0]) &&
               !ReadsRepeatedly(*user, result);
      };
      Group*& group = group_of_[instruction.position];
      if (!stored && !users.empty() && !EndsLoop(instruction.op) &&
          std::ranges::all_of(users, can_join)) {
        group = group_of_[users[0]->position];
        frames[instruction.position] = frame(users[0]);
      } else {
        const bool reduces = IsReduction(instruction.op);
        group = &groups_.emplace_back(Group{
            .root = &instruction,
            .position = instruction.position,
            .is_loop = is_loop && instruction.op != Op::kConstant,
            .domain = reduces ? instruction.operands[0].sizes() : result.sizes(),
            .reduced = reduces ? instruction.axes() : ir::Dims(),
        });
        frames[instruction.position] = instruction.position;
      }
      group->members.push_back(&instruction);
    }
  }

  void FindInputs(Group& group) {
    std::set<std::pair<int, bool>> visited;
    const auto visit = [&](const auto& self, const Instruction& user, bool at_same_index) -> void {
      if (!visited.emplace(user.position, at_same_index).second) return;
      for (const Value operand : user.operands) {
        const bool direct = at_same_index && ReadsAtSameIndex(user, operand);
        if (group.is_loop && (IsInlined(operand) || Producer(operand) == &group)) {
          if (IsInlined(operand)) group.inlined.push_back(operand.producer());
          self(self, *operand.producer(), direct);
          continue;
        }
        if (group.inputs.emplace(operand.id(), operand).second) {
          readers_[operand.id()].push_back(&group);
        }
        if (!direct) group.indirect.insert(operand.id());
      }
    };
    visit(visit, *group.root, true);
  }

  bool CanShareLoop(const Group& earlier, const Group& later) const {
    const auto shares = [&](const Group& group) {
      return group.is_loop && !StandsAlone(group.root->op) && !inlined_[group.root->position];
    };
    if (&earlier == &later || !shares(earlier) || !shares(later) ||
        earlier.domain != later.domain || earlier.position > later.position ||
        earlier.members.size() + later.members.size() > kLargestGroup ||
        (!earlier.reduced.empty() && !later.reduced.empty() && earlier.reduced != later.reduced)) {
      return false;
    }
    return std::ranges::none_of(later.inputs, [&](const auto& input) {
      const auto& [id, value] = input;
      return Producer(value) == &earlier &&
             (later.indirect.contains(id) || IsReduction(value.producer()->op));
    });
  }

  // Where the merged loop could stand: in the later one's place if nothing between them reads the
  // earlier, or in the earlier's if nothing between them feeds the later. Otherwise -1.
  int MergedPosition(const Group& earlier, const Group& later) const {
    const bool can_rise = std::ranges::all_of(later.inputs, [&](const auto& input) {
      const Group* producer = Producer(input.second);
      return producer == nullptr || producer->position <= earlier.position;
    });
    // The later one may mention a size that is computed between them.
    if (can_rise && ranges_.lower_bound(earlier.position) == ranges_.lower_bound(later.position))
      return earlier.position;
    const bool can_sink = std::ranges::all_of(earlier.members, [&](const Instruction* member) {
      return std::ranges::all_of(readers_[member->result().id()], [&](const Group* reader) {
        return reader->position >= later.position;
      });
    });
    return can_sink ? later.position : -1;
  }

  void MergeWithEarlier(Group& group) {
    if (!group.is_loop) return;
    std::vector<Group*> candidates;
    for (const auto& [id, input] : group.inputs) {
      if (Group* producer = Producer(input)) candidates.push_back(producer);
      if (input.sizes() != group.domain) continue;
      const std::vector<Group*>& readers = readers_[id];
      const auto self = std::ranges::find(readers, &group);
      candidates.insert(candidates.end(),
                        self - std::min<int64_t>(self - readers.begin(), kSiblingsTried), self);
    }
    for (Group* earlier : candidates) {
      if (earlier->members.empty()) continue;
      Group* later = &group;
      if (earlier->position > later->position) std::swap(earlier, later);
      if (!CanShareLoop(*earlier, *later)) continue;
      if (const int position = MergedPosition(*earlier, *later); position >= 0) {
        Absorb(group, earlier == &group ? *later : *earlier);
        group.position = position;
      }
    }
  }

  void Absorb(Group& group, Group& other) {
    for (const Instruction* member : other.members) group_of_[member->position] = &group;
    group.members.insert(group.members.end(), other.members.begin(), other.members.end());
    group.inlined.insert(group.inlined.end(), other.inlined.begin(), other.inlined.end());
    other.members.clear();
    if (group.reduced.empty()) group.reduced = other.reduced;
    group.indirect.merge(other.indirect);
    for (const auto& [id, input] : other.inputs) {
      if (group.inputs.emplace(id, input).second) {
        std::ranges::replace(readers_[id], &other, &group);
      } else {
        std::erase(readers_[id], &other);
      }
    }
    std::erase_if(group.inputs, [&](const auto& input) {
      return Producer(input.second) == &group && std::erase(readers_[input.first], &group) > 0;
    });
  }

  void ExplainStore(const Instruction& op, const Group& group) const {
    const auto reader = std::ranges::find_if(
        uses_.of(op.result()), [&](auto* user) { return group_of_[user->position] != &group; });
    if (reader == uses_.of(op.result()).end()) return;
    const Instruction& user = **reader;
    // Nothing could be done about these, or they cost a call nothing.
    if (!RunsInLoop(user) && user.op != Op::kReshape) return;
    if (std::ranges::all_of(op.result().function().parameters(), &ir::Parameter::is_variable))
      return;
    std::string_view cause = "Several layers read it, and computing it for each would take longer.";
    if (EndsLoop(op.op)) {
      cause = "It needs all of its operand before any of its result is ready.";
    } else if (user.op == Op::kReshape) {
      cause = "Loops are not fused across a reshape. Reshape before or after both, if you can.";
    } else if (ReadsRepeatedly(user, op.result())) {
      cause = "That reads each element many times, and would compute it as often.";
    } else if (uses_.only(op.result())) {
      cause = "One loop for both would run out of registers.";
    }
    ir::Remarks::Add(op, "The {} is not fused with the {} of {:?}, and stores {}. {}", Name(op.op),
                     Name(user.op), user.scope, ir::Remarks::Size(op.result()), cause);
  }

  void Emit(const Group& group, ir::Target& target, bool serial, ir::Rewriter& rewriter) const {
    if (!group.is_loop && !Has(group.root->op, ir::kRoutine)) return rewriter.Keep(*group.root);
    Instructions all = group.members;
    all.insert(all.end(), group.inlined.begin(), group.inlined.end());
    std::ranges::sort(all, {}, &Instruction::position);
    all.erase(std::unique(all.begin(), all.end()), all.end());
    std::vector<Value> results;
    for (const Instruction* instruction : all) {
      const Value result = instruction->result();
      if (Producer(result) == &group && (uses_.escapes(result) || !readers_[result.id()].empty())) {
        results.push_back(result);
        if (ir::Remarks::AreWanted()) ExplainStore(*instruction, group);
      }
    }
    if (results.empty()) return;
    const auto [body, operands] = ir::Outline(all, results);
    const std::optional<ir::KernelOffer> offer =
        RequestKernel(target, {*body, std::vector<bool>(operands.size()), serial});
    if (!offer) throw Error("the target declined a loop in \"" + group.root->scope + '"');
    rewriter.function().set_scope(group.root->scope);
    rewriter.Replace(results, AppendKernel(rewriter.function(), *offer, rewriter[operands], body));
  }

  const ir::Function& source_;
  const ir::Uses uses_;
  const std::vector<bool> inlined_;
  std::deque<Group> groups_;                  // Last first.
  std::vector<Group*> group_of_;              // By position.
  std::vector<std::vector<Group*>> readers_;  // By value id: the other groups that read it.
  std::set<int> ranges_;                      // The positions of that op.
};

}  // namespace

std::unique_ptr<ir::Function> FuseLoops(const ir::Function& function, ir::Target& target,
                                        const ir::CostModel& costs, bool serial) {
  return Fuser(function, costs).Fuse(target, serial);
}

}  // namespace kerf::passes
