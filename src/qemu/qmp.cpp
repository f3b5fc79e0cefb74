#include "qemu/qmp.hpp"

#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <array>
#include <cerrno>
#include <cstring>

#include <fmt/core.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <poll.h>
#include <sys/socket.h>

namespace qemu {

struct Monitor::Message {
    nlohmann::json body;

    static Message command(const char* name) { return {{{"execute", name}}}; }
};

Monitor::Monitor(prealloc::Descriptor socket) : socket_(std::move(socket)) {
    send(Message::command("qmp_capabilities"));
}

bool Monitor::has_answered() {
    try {
        listen({});
    } catch (const prealloc::Error&) { // the next call says so
    }
    return has_answered_;
}

bool Monitor::is_running() {
    return execute(Message::command("query-status")).body.value("running", false);
}

std::vector<VcpuThread> Monitor::vcpu_threads() {
    std::vector<VcpuThread> threads;
    for (const auto& cpu : execute(Message::command("query-cpus-fast")).body) {
        threads.push_back({cpu.at("cpu-index").get<int>(), cpu.at("thread-id").get<pid_t>(),
                           cpu.contains("props") ? cpu["props"].value("node-id", 0) : 0});
    }
    return threads;
}

std::set<std::string> Monitor::plugged_backends() {
    std::set<std::string> ids;
    for (const auto& device : execute(Message::command("query-memory-devices")).body) {
        ids.emplace(prealloc::base_name(device.at("data").value("memdev", "")));
    }
    return ids;
}

void Monitor::queue_preallocation(const std::string& backend) {
    Message request = Message::command("qom-set");
    request.body["arguments"] = {
        {"path", "/objects/" + backend}, {"property", "prealloc"}, {"value", true}};
    send(request);
}

std::string Monitor::await_queued() {
    while (unanswered_ > 0) {
        receive();
    }
    return std::exchange(first_refusal_, {});
}

void Monitor::leave() {
    // QEMU drops its queue when the other end closes. So it is sent that end, which it keeps until
    // it has read all there is.
    const int own_end = socket_.get();
    char blank = ' ';
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(own_end))> control{};
    iovec data{&blank, 1};
    msghdr message{nullptr, 0, &data, 1, control.data(), control.size(), 0};
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(sizeof(own_end)), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &own_end, sizeof(own_end));
    ::sendmsg(own_end, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    ::shutdown(own_end, SHUT_WR);
}

void Monitor::listen(std::chrono::milliseconds time) {
    pollfd readable{socket_.get(), POLLIN, 0};
    if (!prealloc::contains(unread_, "\n") &&
        ::poll(&readable, 1, static_cast<int>(time.count())) > 0) {
        read_more();
    }
    while (prealloc::contains(unread_, "\n")) {
        receive();
    }
}

void Monitor::send(const Message& request) {
    const std::string line = request.body.dump() + "\n";
    if (::send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
        prealloc::throw_errno("write to", "QEMU's monitor");
    }
    ++unanswered_;
}

Monitor::Message Monitor::execute(const Message& request) {
    await_queued();
    send(request);
    while (true) {
        const auto reply = receive().body;
        if (reply.contains("return")) {
            return {reply["return"]};
        }
        if (reply.contains("error")) {
            throw prealloc::Error(
                fmt::format("QEMU refused {}: {}", request.body.dump(), reply["error"].dump()));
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
    has_answered_ = has_answered_ || message.body.contains("return");
    const bool is_refusal = message.body.contains("error");
    unanswered_ -= unanswered_ > 0 && (is_refusal || message.body.contains("return")) ? 1 : 0;
    if (is_refusal && first_refusal_.empty()) {
        first_refusal_ = message.body["error"].value("desc", "it gave no reason");
    }
    constexpr std::size_t most_kinds = 1024; // QEMU has under a hundred
    if (events_.size() < most_kinds) {
        events_.insert(message.body.value("event", ""));
    }
    return message;
}

void Monitor::read_more() {
    std::array<char, 16384> block{};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
    iovec data{block.data(), block.size()};
    msghdr message{nullptr, 0, &data, 1, control.data(), control.size(), 0};
    const ssize_t got = ::recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
    if (got < 0 && errno == EINTR) {
        return;
    }
    if (got <= 0 || unread_.size() > 16 * prealloc::MiB) {
        throw prealloc::Error("QEMU closed its monitor", ECONNRESET);
    }
    if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
        !peer_ && header != nullptr && header->cmsg_type == SCM_CREDENTIALS) {
        ucred sender{};
        std::memcpy(&sender, CMSG_DATA(header), sizeof(sender));
        peer_ = sender.pid;
    }
    unread_.append(block.data(), static_cast<std::size_t>(got));
}

void ask_for_senders(int socket) {
    const int yes = 1;
    if (::setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &yes, sizeof(yes)) != 0) {
        prealloc::throw_errno("ask who is behind", "QEMU's monitor");
    }
}

bool is_end_of_guest(const prealloc::Error& error) {
    return error.code() == ECONNRESET || error.code() == EPIPE || error.code() == ESRCH;
}

std::string monitor_config(int fd, bool as_object) {
    return fmt::format("[chardev \"qemu-prealloc\"]\nbackend = \"socket\"\nfd = \"{}\"\n\n"
                       "[{} \"qemu-prealloc\"]\nchardev = \"qemu-prealloc\"\n{}\n",
                       fd, as_object ? "object" : "mon",
                       as_object ? "qom-type = \"monitor-qmp\"" : "mode = \"control\"");
}

} // namespace qemu
