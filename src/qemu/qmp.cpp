#include "qemu/qmp.hpp"

#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <poll.h>
#include <sys/socket.h>

#include <array>

namespace qemu {

struct Monitor::Message {
    nlohmann::json body;
};

Monitor::Monitor(prealloc::Descriptor socket) : socket_(std::move(socket)) {
    receive();
    execute("qmp_capabilities");
}

bool Monitor::is_running() {
    return execute("query-status").body.value("running", false);
}

void Monitor::wait_until_resumed() {
    if (!is_running()) {
        while (!resumed_) {
            receive();
        }
    }
}

std::vector<VcpuThread> Monitor::vcpu_threads() {
    std::vector<VcpuThread> threads;
    for (const auto& cpu : execute("query-cpus-fast").body) {
        threads.push_back({cpu.at("cpu-index").get<int>(), cpu.at("thread-id").get<pid_t>(),
                           cpu.contains("props") ? cpu["props"].value("node-id", 0) : 0});
    }
    return threads;
}

void Monitor::idle(std::chrono::milliseconds time) {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + time;
    for (auto left = time; left.count() > 0;
         left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now())) {
        pollfd readable{socket_.get(), POLLIN, 0};
        if (::poll(&readable, 1, static_cast<int>(left.count())) > 0) {
            read_more();
            unread_.erase(0, unread_.rfind('\n') + 1);
        }
    }
}

Monitor::Message Monitor::execute(std::string_view command) {
    const std::string request = fmt::format("{{\"execute\":\"{}\"}}\n", command);
    if (::send(socket_.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) {
        prealloc::throw_errno("write to", "QEMU's monitor");
    }
    while (true) {
        const auto reply = receive().body;
        if (reply.contains("return")) {
            return {reply["return"]};
        }
        if (reply.contains("error")) {
            throw prealloc::Error(
                fmt::format("QEMU refused {}: {}", command, reply["error"].dump()));
        }
    }
}

Monitor::Message Monitor::receive() {
    while (unread_.find('\n') == std::string::npos) {
        read_more();
    }
    const auto length = unread_.find('\n') + 1;
    Message message{nlohmann::json::parse(unread_.substr(0, length), nullptr, false)};
    unread_.erase(0, length);
    if (!message.body.is_object()) {
        throw prealloc::Error("cannot read QEMU's monitor: a message is not a JSON object");
    }
    resumed_ = resumed_ || message.body.value("event", "") == "RESUME";
    return message;
}

void Monitor::read_more() {
    std::array<char, 4096> block{};
    const ssize_t got = ::recv(socket_.get(), block.data(), block.size(), 0);
    if (got < 0 && errno == EINTR) {
        return;
    }
    if (got <= 0 || unread_.size() > 16 * prealloc::MiB) {
        throw prealloc::Error("QEMU closed its monitor", ECONNRESET);
    }
    unread_.append(block.data(), static_cast<std::size_t>(got));
}

std::string monitor_config(int fd, bool as_object) {
    return fmt::format("[chardev \"qemu-prealloc\"]\nbackend = \"socket\"\nfd = \"{}\"\n\n"
                       "[{} \"qemu-prealloc\"]\nchardev = \"qemu-prealloc\"\n{}\n",
                       fd, as_object ? "object" : "mon",
                       as_object ? "qom-type = \"monitor-qmp\"" : "mode = \"control\"");
}

} // namespace qemu
