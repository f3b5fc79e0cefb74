#include "history/journalctl.hpp"

#include "launch/child.hpp"
#include "prealloc/error.hpp"
#include "prealloc/text.hpp"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

namespace history {
namespace {

/// A running journalctl, which ends with this object.
class Journalctl {
public:
    explicit Journalctl(const std::vector<std::string>& arguments)
        : complaints_(::memfd_create("stderr", MFD_CLOEXEC)) {
        std::vector<std::string> argv{"journalctl", "--no-pager", "--output=json"};
        argv.insert(argv.end(), arguments.begin(), arguments.end());
        launch::Pipe pipe = launch::make_pipe();
        posix_spawn_file_actions_t actions;
        ::posix_spawn_file_actions_init(&actions);
        ::posix_spawn_file_actions_adddup2(&actions, pipe.write_end.get(), STDOUT_FILENO);
        ::posix_spawn_file_actions_adddup2(&actions, complaints_.get(), STDERR_FILENO);
        std::array<char*, 1> environment{}; // SYSTEMD_COLORS and its kin would change the output
        const int code = ::posix_spawnp(&pid_, "journalctl", &actions, nullptr,
                                        launch::exec_array(argv).data(), environment.data());
        ::posix_spawn_file_actions_destroy(&actions);
        if (code != 0) {
            throw prealloc::Error("cannot run journalctl: " + prealloc::errno_text(code) +
                                      "; starts are recorded only on a host that runs systemd",
                                  code);
        }
        output_ = std::move(pipe.read_end);
    }
    Journalctl(const Journalctl&) = delete;
    Journalctl& operator=(const Journalctl&) = delete;
    ~Journalctl() {
        if (pid_ > 0) {
            ::kill(pid_, SIGKILL);
            ::waitpid(pid_, nullptr, 0);
        }
    }

    /// Nothing at the end of the output.
    std::optional<std::string> next_line() {
        while (pending_.find('\n') == std::string::npos) {
            if (!launch::wait_readable(output_.get(), std::chrono::seconds(30))) {
                throw prealloc::Error("journalctl printed nothing for 30 s; check the journal's "
                                      "files with 'journalctl --verify'");
            }
            std::array<char, 16384> block{};
            const auto got = ::read(output_.get(), block.data(), block.size());
            if (got <= 0) {
                return std::nullopt;
            }
            pending_.append(block.data(), got);
        }
        std::string line = pending_.substr(0, pending_.find('\n'));
        pending_.erase(0, line.size() + 1);
        return line;
    }

    /// Call at the end of the output.
    std::optional<std::string> complaint() {
        int status = 0;
        ::waitpid(std::exchange(pid_, 0), &status, 0);
        if (status == 0) {
            return std::nullopt;
        }
        ::lseek(complaints_.get(), 0, SEEK_SET);
        const std::string text = prealloc::read_all(complaints_.get(), "journalctl's errors", 4096);
        const auto lines = prealloc::split(text, "\n");
        return lines.empty() ? "it gave no reason" : std::string(lines.back());
    }

private:
    pid_t pid_ = 0;
    prealloc::Descriptor complaints_;
    prealloc::Descriptor output_;
    std::string pending_;
};

/// A value that is not printable UTF-8 comes as a list of bytes. One that is too long comes as
/// null, and a repeated field as a list of values; we write neither, and leave them out.
status::JournalFields fields_in(const std::string& line) {
    status::JournalFields fields;
    const auto entry = nlohmann::json::parse(line, nullptr, false);
    if (!entry.is_object()) {
        return fields;
    }
    for (const auto& [name, value] : entry.items()) {
        if (value.is_string()) {
            fields[name] = value.get<std::string>();
        } else if (value.is_array() &&
                   std::all_of(value.begin(), value.end(),
                               [](const auto& byte) { return byte.is_number_unsigned(); })) {
            std::string& text = fields[name];
            for (const auto& byte : value) {
                text += static_cast<char>(byte.get<unsigned>());
            }
        }
    }
    return fields;
}

} // namespace

std::optional<std::string>
read_journal(const std::vector<std::string>& arguments,
             const std::function<bool(const status::JournalFields&)>& take) {
    Journalctl journalctl(arguments);
    while (const auto line = journalctl.next_line()) {
        if (!take(fields_in(*line))) {
            return std::nullopt;
        }
    }
    return journalctl.complaint();
}

} // namespace history
