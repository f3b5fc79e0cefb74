#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace prealloc {

struct SpawnOptions {
    std::map<int, int> descriptors; ///< ours, by the number that the program gets each under
    std::function<void()> before_exec = [] {};
    const char* file = nullptr; ///< to execute in the place of `argv[0]`
};

/// Starts a program, with /dev/null for the streams that it is not given. Negative on failure.
[[nodiscard]] pid_t spawn(const std::vector<std::string>& argv, const SpawnOptions& options);

/// What a program prints on its standard output; nothing if it fails or takes longer than `limit`.
/// It inherits `passed`, and is killed with its children if the calling thread ends. It is `file`,
/// or else `argv[0]`.
[[nodiscard]] std::optional<std::string> output_of(const std::vector<std::string>& argv,
                                                   std::chrono::milliseconds limit,
                                                   const std::vector<int>& passed = {},
                                                   const char* file = nullptr);

/// Runs what could kill or change this process in a child. Returns its result or the text of its
/// exception, or nothing if it was killed. Throws if there can be no child.
std::optional<std::string> try_in_child(const std::function<std::string()>& attempt);

/// Its status, as `waitpid` gives it.
int wait_for_child(pid_t child);

/// Points the three at /dev/null.
void silence_standard_streams();

/// Spares the standard streams too.
void close_all_but(const std::set<int>& kept);

/// The null-terminated array that `exec` takes. It points into `argv`.
[[nodiscard]] std::vector<char*> exec_array(const std::vector<std::string>& argv);

} // namespace prealloc
