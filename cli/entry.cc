// Runs a command line and reports on it. The exit status is 1 for bad input and 2 for bad usage.
#include "cli/entry.h"

#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "base/wording.h"
#include "cli/flags.h"
#include "kerf/inspect/version.h"

namespace kerf::cli {
namespace {

constexpr int kBadInput = 1;
constexpr int kBadUsage = 2;

bool WantsColour() {
  const auto variable = [](const char* name) {
    const char* const value = secure_getenv(name);
    return std::string(value != nullptr ? value : "");
  };
  return isatty(STDERR_FILENO) != 0 && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
}

int Fail(int status, const std::string& message) {
  std::fprintf(stderr, "%s %s\n",
               WantsColour() ? "\033[1;31mkerf:\033[0m" : "kerf:", message.c_str());
  return status;
}

// How many letters must be added, dropped or changed.
size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t changed = std::exchange(diagonal, row[i]) + (letter == to[i - 1] ? 0 : 1);
      row[i] = std::min({changed, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

// A sentence on the first flag or subcommand that `command` does not have, if there is one.
// Leaves out the checks that CLI11 puts after a type, such as "INT:INT in [1 - 1024]". Each flag's
// own sentence has its choices.
struct HelpFormatter : CLI::Formatter {
  std::string make_option_opts(const CLI::Option* option) const override {
    const std::string type = option->get_type_name();
    return absl::StrReplaceAll(Formatter::make_option_opts(option),
                               {{type, type.substr(0, type.find(':'))}});
  }
};

std::string DescribeUnknown(CLI::App& command) {
  for (const std::string& given : command.remaining()) {
    const std::string word = given.substr(0, given.find('='));
    const bool is_flag = word.starts_with('-');
    std::vector<std::string> known;
    if (is_flag) {
      for (const CLI::Option* flag : command.get_options()) known.push_back(flag->get_name());
    } else {
      for (const CLI::App* sub : command.get_subcommands({})) known.push_back(sub->get_name());
    }
    if (known.empty()) continue;
    const auto distance = [&](const std::string& name) {
      return word.size() > 4 && name.starts_with(word) ? 1 : EditDistance(word, name);
    };
    const std::string nearest = std::ranges::min(known, {}, distance);
    const bool is_near = distance(nearest) <= std::max<size_t>(2, word.size() / 4);
    return "There is no " + std::string(is_flag ? "flag " : "command ") + word + "." +
           (is_near ? " Did you mean " + nearest + "?" : "");
  }
  return "";
}

// A mistyped flag comes first, since it may be the very one that is missed.
int RefuseUsage(CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> given = app.get_subcommands();
  std::string cause = DescribeUnknown(app);
  if (cause.empty() && !given.empty()) cause = DescribeUnknown(*given[0]);
  if (cause.empty()) cause = error.what() + std::string(".");
  return Fail(kBadUsage,
              cause + " See kerf " + (given.empty() ? "" : given[0]->get_name() + " ") + "--help.");
}

// Were it closed, the next file to be opened would take its number, and get the progress lines.
void OpenStandardError() {
  if (fcntl(STDERR_FILENO, F_GETFD) >= 0) return;
  const int sink = open("/dev/null", O_WRONLY);
  if (sink == STDERR_FILENO) return;
  dup2(sink, STDERR_FILENO);
  close(sink);
}

int Main(int argc, char** argv) {
  OpenStandardError();
  CLI::App app("Runs, trains, compiles and inspects Keras and ONNX models.", "kerf");
  app.formatter(std::make_shared<HelpFormatter>());
  app.get_formatter()->enable_default_flag_values(false);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer("kerf COMMAND --help lists a command's flags, and gives an example.");
  const auto print_version = [] {
    std::fputs(DescribeSystem().c_str(), stdout);
    throw CLI::Success();
  };
  app.add_flag_callback("--version", print_version,
                        "Print the version, the processor and the libraries");
  Flags flags;
  Declare(app, flags);
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
    if (app.get_subcommands().empty()) return Fail(kBadUsage, "Name a command. See kerf --help.");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return RefuseUsage(app, error);
  } catch (const Stopped& stop) {
    return *stop.what() == '\0' ? stop.status : Fail(stop.status, stop.what());
  } catch (const std::bad_alloc&) {
    return Fail(kBadInput, "Out of memory. Try a smaller batch.");
  } catch (const std::exception& error) {
    return Fail(kBadInput, error.what());
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    return Fail(kBadInput, "Cannot write to the standard output.");
  }
  return 0;
}

}  // namespace
}  // namespace kerf::cli

int kerf_command_line(int argc, char** argv) {
  kerf::SetInterface(kerf::Interface::kCommandLine);
  return kerf::cli::Main(argc, argv);
}
