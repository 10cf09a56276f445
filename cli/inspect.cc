// The commands that show what the compiler did.
#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/open_model.h"
#include "cli/open_program.h"
#include "cli/outputs.h"
#include "cli/samples.h"
#include "formats/file.h"
#include "kerf/inspect/layers.h"
#include "kerf/inspect/profile.h"
#include "kerf/inspect/program.h"

namespace kerf::cli {

void PrintIr(const Flags& flags) {
  using Options = inspect::TextOptions;
  Options options = {.train = flags.train,
                     .pass = flags.after + flags.before + flags.diff,  // They exclude one another.
                     .before = !flags.before.empty(),
                     .only = flags.only,
                     .constants = flags.constants,
                     .free_sizes = flags.free_sizes};
  if (!flags.diff.empty()) options.form = Options::kDiff;
  if (!flags.emit.empty()) options.form = flags.emit == "asm" ? Options::kAssembly : Options::kLlvm;
  if (flags.remarks) options.form = Options::kRemarks;
  const Program program = OpenProgram(flags, {.needs_loss = flags.train});
  fmt::print("{}", inspect::ProgramText(program, OneBatch(flags, program), options));
}

void PrintPasses() {
  for (const auto& [name, is_required] : inspect::ListPasses())
    fmt::println("{}{}", name, is_required ? "" : " (optional)");
}

void Optimize(const Flags& flags) {
  fmt::print("{}", formats::ParseFile(flags.model, [&](const Array& bytes) {
               return inspect::RunPasses(std::string(formats::AsText(bytes)), flags.passes,
                                         flags.runtime);
             }));
}

void Plot(const Flags& flags) {
  CheckOutputs(flags);
  inspect::Plot(*OpenModel(flags, {}), flags.output, {flags.expand_nested});
}

void View(const Flags& flags) {
  CheckOutputs(flags);
  const Program program = OpenProgram(flags, {.needs_loss = flags.train});
  inspect::View(program, OneBatch(flags, program), flags.output, {flags.train, flags.seconds});
}

void PrintProfile(const Flags& flags) {
  CheckOutputs(flags);
  if (!flags.trace.empty()) formats::CheckReplaceable(flags.trace);
  const Program program = OpenProgram(flags, {.needs_loss = flags.train});
  const inspect::Profile profile =
      inspect::MeasureProfile(program, OneBatch(flags, program), {flags.train, flags.seconds});
  if (!flags.trace.empty()) formats::ReplaceFile(flags.trace, profile.ToTrace());
  fmt::print("{}", flags.json ? profile.ToJson() : profile.ToTable());
}

}  // namespace kerf::cli
