#include "kerf/graph/module.h"

#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <typeindex>
#include <unordered_map>
#include <unordered_set>

#include "graph/naming.h"
#include "tensor/tensor_impl.h"

namespace kerf {
namespace {

struct Names {
  std::mutex mutex;
  std::unordered_map<std::string, int> next_numbers;
  std::unordered_map<std::type_index, std::string> classes;
};

Names& ProcessNames() {
  static Names names;
  return names;
}

// The deleter of a pointer to a module that no Ref owns, which notes the module's end.
struct Borrowed {
  void operator()(Module* /*module*/) const {}
  std::string ended;
};

const void* Identity(const Member& member) {
  if (member.module) return member.module.get();
  return &tensor::StateOf(member.variable);
}

}  // namespace

namespace graph {

std::string Numbered(const std::string& name, int number) {
  return number == 0 ? name : fmt::format("{}_{}", name, number);
}

std::string QualifiedName(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  return name != nullptr ? name.get() : type.name();
}

void ReserveName(const std::string& name) {
  const size_t underscore = name.rfind('_');
  const char* end = name.data() + name.size();
  uint16_t number = 0;
  const bool numbered = underscore != std::string::npos &&
                        std::from_chars(&name[underscore + 1], end, number).ptr == end;
  const std::lock_guard lock(ProcessNames().mutex);
  int& next = ProcessNames().next_numbers[numbered ? name.substr(0, underscore) : name];
  next = std::max(next, numbered ? number + 1 : 1);
}

void SetClassName(const std::type_info& type, const std::string& name) {
  const std::lock_guard lock(ProcessNames().mutex);
  ProcessNames().classes[type] = name;
}

bool HasClassName(const std::type_info& type) {
  const std::lock_guard lock(ProcessNames().mutex);
  return ProcessNames().classes.contains(type);
}

}  // namespace graph

void Ownership::Adopt(const std::shared_ptr<Module>& module) { module->self_ = module; }

std::shared_ptr<Module> Ownership::Share(Module& module) {
  if (std::shared_ptr<Module> owner = module.self_.lock()) return owner;
  const std::lock_guard lock(ProcessNames().mutex);
  if (module.borrowed_ == nullptr) module.borrowed_.reset(&module, Borrowed());
  return module.borrowed_;
}

Module* Ownership::Check(const std::shared_ptr<Module>& module) {
  if (module == nullptr) throw Error("A Ref was used before it was given a layer or a module.");
  const auto* borrowed = std::get_deleter<Borrowed>(module);
  if (borrowed != nullptr && !borrowed->ended.empty()) {
    throw Error(fmt::format(
        "{} went out of scope, but another model still uses it. Create it with kerf::Make, which "
        "keeps it alive for as long as it is needed.",
        borrowed->ended));
  }
  return module.get();
}

void ResetDefaultNames() {
  const std::lock_guard lock(ProcessNames().mutex);
  ProcessNames().next_numbers.clear();
}

Module::Module(std::string name) : name_(std::move(name)), parent_scope_(NameScope::current()) {}

Module::~Module() {
  if (auto* borrowed = std::get_deleter<Borrowed>(borrowed_)) {
    borrowed->ended = name_.empty() ? "A module" : '"' + name_ + '"';
  }
}

const std::string& Module::name() const {
  if (name_.empty()) {
    const std::string stem = graph::SnakeCase(class_name());
    const std::lock_guard lock(ProcessNames().mutex);
    name_ = graph::Numbered(stem, ProcessNames().next_numbers[stem]++);
  }
  return name_;
}

void Module::set_name(std::string name) { name_ = std::move(name); }

std::string Module::class_name() const {
  if (graph::HasClassName(typeid(*this))) {
    const std::lock_guard lock(ProcessNames().mutex);
    return ProcessNames().classes[typeid(*this)];
  }
  std::string name = graph::QualifiedName(typeid(*this));
  if (name.ends_with('>')) name.resize(name.find('<'));
  return name.substr(name.rfind(':') + 1);
}

std::string Module::name_scope() const { return NameScope::Join(parent_scope_, name()); }

std::vector<Member> Module::Flatten(const FlattenOptions& options) const {
  std::vector<Member> found;
  // With paths, only the modules on the way here count as seen, which is enough to end a cycle.
  std::unordered_set<const void*> seen = {this};

  const auto visit = [&](const auto& self, const Module& module,
                         const std::vector<std::string>& path) -> void {
    std::vector<std::pair<std::string, size_t>> order;
    for (const auto& [name, collect] : module.members_) {
      order.emplace_back(options.key ? options.key(name) : name, order.size());
    }
    std::ranges::sort(order);
    std::vector<Member> own;
    for (const auto& [key, position] : order) {
      Member at = {path};
      at.path.push_back(module.members_[position].first);
      module.members_[position].second(std::move(at), own);
    }
    if (!options.with_path) {
      std::erase_if(own,
                    [&](const Member& member) { return !seen.insert(Identity(member)).second; });
    }
    for (const Member& member : own) {
      if (!options.predicate || options.predicate(member)) found.push_back(member);
    }
    for (const Member& member : own) {
      if (!options.recursive || !member.module) continue;
      if (options.with_path && !seen.insert(Identity(member)).second) continue;
      self(self, *member.module, member.path);
      if (options.with_path) seen.erase(Identity(member));
    }
  };
  visit(visit, *this, {});
  return found;
}

std::vector<Variable> Module::variables() const {
  std::vector<Variable> found;
  for (const Member& member : Flatten()) {
    if (member.variable) found.push_back(member.variable);
  }
  return found;
}

std::vector<Variable> Module::trainable_variables() const {
  std::vector<Variable> found = variables();
  std::erase_if(found, [](const Variable& variable) { return !variable.trainable(); });
  return found;
}

std::vector<Ref<Module>> Module::submodules() const {
  std::vector<Ref<Module>> found;
  for (const Member& member : Flatten()) {
    if (member.module) found.push_back(member.module);
  }
  return found;
}

void Module::AddMember(const std::string& name, Collector collect) {
  std::erase_if(members_, [&](const auto& member) { return member.first == name; });
  members_.emplace_back(name, std::move(collect));
}

void Module::Made() { name(); }

}  // namespace kerf
