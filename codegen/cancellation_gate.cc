#include "codegen/cancellation_gate.h"

#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>

#include <exception>

#include "kerf/base/cancellation.h"

namespace kerf::codegen {
namespace {

// LLVM asks it before each optional pass over each function.
class Gate final : public llvm::OptPassGate {
 public:
  explicit Gate(llvm::Module& module)
      : module_(module), previous_(module.getContext().getOptPassGate()) {
    module.getContext().setOptPassGate(*this);
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() override { module_.getContext().setOptPassGate(previous_); }

  bool isEnabled() const override { return true; }

  bool shouldRunPass(llvm::StringRef /*pass*/, llvm::StringRef /*unit*/) const override {
    if (cancellation_) return false;
    try {
      CheckCancellation();
      return true;
    } catch (...) {
      cancellation_ = std::current_exception();
    }
    // Even the passes that are not optional skip a function that is defined elsewhere. But the
    // assembler would end the process over a private one that it never gets.
    for (llvm::Function& function : module_) {
      if (function.isDeclaration() || function.hasPrivateLinkage()) continue;
      function.setLinkage(llvm::GlobalValue::AvailableExternallyLinkage);
    }
    return false;
  }

  void ThrowIfCancelled() const {
    if (cancellation_) std::rethrow_exception(cancellation_);
  }

 private:
  llvm::Module& module_;
  llvm::OptPassGate& previous_;
  mutable std::exception_ptr cancellation_;
};

}  // namespace

void RunCancellably(LLVMOpaqueModule* module, const std::function<void()>& work) {
  const Gate gate(*llvm::unwrap(module));
  work();
  gate.ThrowIfCancelled();
}

}  // namespace kerf::codegen
