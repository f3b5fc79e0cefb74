#include "service/server/children.hpp"

#include "launch/child.hpp"
#include "launch/pool_keeper.hpp"
#include "prealloc/sizes.hpp"
#include "service/protocol.hpp"
#include "service/server/loop.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

namespace service {
namespace {

using prealloc::Descriptor;
using Words = std::vector<std::string>;

std::set<pid_t> children;

/// 0 if it cannot be started.
pid_t spawn(const char* program, const Words& argv, int input, int output,
            const std::vector<int>& passed) {
    posix_spawn_file_actions_t streams;
    ::posix_spawn_file_actions_init(&streams);
    ::posix_spawn_file_actions_adddup2(&streams, input, STDIN_FILENO);
    ::posix_spawn_file_actions_adddup2(&streams, output, STDOUT_FILENO);
    ::posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    for (const int fd : passed) { // this clears close-on-exec
        ::posix_spawn_file_actions_adddup2(&streams, fd, fd);
    }
    posix_spawnattr_t attributes; // with an empty signal mask, and a process group of its own
    ::posix_spawnattr_init(&attributes);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    pid_t child = 0;
    const int failure = ::posix_spawnp(&child, program, &streams, &attributes,
                                       launch::exec_array(argv).data(), environ);
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&streams);
    return failure == 0 ? child : 0;
}

/// What a program prints; empty if it fails, or is killed because it `is_late`.
Task<std::string> output_of(const char* program, Words argv, Descriptor input,
                            std::vector<int> passed, std::function<bool()> is_late) {
    launch::Pipe pipe = launch::make_pipe();
    std::string output;
    const pid_t child = spawn(program, argv, input.get(), pipe.write_end.get(), passed);
    if (child == 0) {
        co_return output;
    }
    children.insert(child);
    input.reset();
    pipe.write_end.reset();
    for (ssize_t got = 1; got > 0 && output.size() < prealloc::MiB;) {
        const Trigger spoke = Trigger::readable(pipe.read_end.get());
        co_await Until([&] { return spoke.has_fired() || is_late(); });
        std::array<char, 4096> block{};
        got = spoke.has_fired() ? ::read(pipe.read_end.get(), block.data(), block.size()) : 0;
        output.append(block.data(), std::max<ssize_t>(got, 0));
    }
    const Descriptor process = launch::watch_process(child);
    const Trigger ended = Trigger::readable(process.get());
    co_await Until([&] { return ended.has_fired() || is_late(); });
    if (!ended.has_fired()) {
        ::kill(-child, SIGKILL);
    }
    co_await ended;
    int status = 0;
    ::waitpid(child, &status, 0);
    children.erase(child);
    if (status != 0) {
        output.clear();
    }
    co_return output;
}

} // namespace

Task<std::string> ask_virsh(Words words) {
    static std::weak_ptr<const Trigger> running;
    co_await Until([] { return running.expired(); });
    const auto late = std::make_shared<const Trigger>(Trigger::after(std::chrono::seconds(60)));
    running = late;
    Words argv = {"virsh", "--quiet", "--connect", "qemu:///system"};
    argv.insert(argv.end(), words.begin(), words.end());
    const auto asking = output_of("virsh", argv, Descriptor::open("/dev/null", O_RDONLY), {},
                                  [&] { return late->has_fired(); });
    co_return co_await asking;
}

Task<Descriptor> start_keeper(prealloc::PoolCounts growth, std::vector<int> locks) {
    Request request;
    request.order.growth = std::move(growth);
    launch::Pipe lifeline = launch::make_pipe();
    Words argv = {keeper_name, encode(request)};
    for (const int lock : locks) {
        argv.push_back(std::to_string(lock));
    }
    const auto growing = output_of("/proc/self/exe", argv, std::move(lifeline.read_end), locks,
                                   [] { return false; });
    const std::string answer = co_await growing;
    if (answer != "grown") {
        throw launch::CannotGrow(answer.empty() ? "the process that grows it did not answer"
                                                : answer);
    }
    co_return std::move(lifeline.write_end);
}

void become_keeper(const Words& words) {
    const prealloc::PoolCounts growth = decode_request(words.at(0)).order.growth;
    const int lifeline = ::dup(STDIN_FILENO);
    const int answer = ::dup(STDOUT_FILENO);
    std::vector<int> locks;
    std::transform(words.begin() + 1, words.end(), std::back_inserter(locks),
                   [](const std::string& number) { return std::stoi(number); });
    std::vector<int> kept = locks;
    kept.insert(kept.end(), {lifeline, answer});
    launch::run_detached(keeper_name, kept,
                         [&] { launch::keep_grown_pages(growth, answer, lifeline, locks); });
}

void kill_children() {
    for (const pid_t child : children) {
        ::kill(-child, SIGKILL);
    }
}

} // namespace service
