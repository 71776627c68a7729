#include "launch/spawn.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "core/error.h"

namespace farsync {
namespace {

Environment environment_of(const Command& command) {
  Environment environment = command.settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != text.npos) environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  environment.insert(command.defaults.begin(), command.defaults.end());
  return environment;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

struct Pipe {
  Descriptor reader, writer;

  Pipe() {
    int ends[2];
    if (::pipe2(ends, O_CLOEXEC) != 0) fail("cannot make a pipe: {}", errno_text());
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
  }
};

Descriptor file_holding(std::string_view text) {
  Descriptor file(::memfd_create("input", MFD_CLOEXEC));
  if (!file || ::pwrite(file.get(), text.data(), text.size(), 0) != std::ssize(text)) {
    fail("cannot prepare a process's input: {}", errno_text());
  }
  return file;
}

}  // namespace

std::string find_program(const Command& command) {
  const std::string& name = command.arguments.front();
  const auto runnable = [](const std::filesystem::path& path) {
    std::error_code ignored;
    return is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) {
    if (runnable(name)) return name;
    refuse("cannot run {:?}: it is missing or not executable", name);
  }
  std::istringstream directories(environment_of(command)["PATH"]);
  for (std::string directory; std::getline(directories, directory, ':');) {
    const std::filesystem::path path = std::filesystem::path(directory) / name;
    if (runnable(path)) return path;
  }
  refuse("cannot run {:?}: there is no such program in PATH", name);
}

Spawned spawn(const Command& command) {
  const std::string program = find_program(command);
  std::vector<std::string> arguments = command.arguments, variables;
  for (const auto& [name, value] : environment_of(command)) {
    variables.push_back(fmt::format("{}={}", name, value));
  }
  const std::vector<char*> argv = pointers_to(arguments), envp = pointers_to(variables);
  const Descriptor input = file_holding(command.input);
  Pipe out, err, failure;

  // Until it has shed this process's handlers, the child must not run one.
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const pid_t parent = ::getpid(), pid = ::fork();
  if (pid == 0) {  // Other threads may have held locks: nothing but system calls from here.
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, command.orphan_signal);
    if (::getppid() != parent) ::_exit(1);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGCHLD, SIGXFSZ})
      std::signal(signal, SIG_DFL);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    ::dup2(input.get(), STDIN_FILENO);
    ::dup2(out.writer.get(), STDOUT_FILENO);
    ::dup2(err.writer.get(), STDERR_FILENO);
    ::execvpe(program.c_str(), argv.data(), envp.data());
    ::_exit(::write(failure.writer.get(), &errno, sizeof errno) > 0 ? 1 : 127);
  }
  int cause = pid < 0 ? errno : 0;
  failure.writer = {};
  if (pid > 0 && ::read(failure.reader.get(), &cause, sizeof cause) > 0) ::waitpid(pid, nullptr, 0);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (cause != 0) fail("cannot run {:?}: {}", program, std::generic_category().message(cause));
  return {pid, std::move(out.reader), std::move(err.reader)};
}

}  // namespace farsync
