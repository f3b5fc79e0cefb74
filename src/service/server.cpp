#include "service/server.hpp"

#include "service/listener.hpp"
#include "service/session.hpp"
#include "service/surplus.hpp"

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

namespace service {
namespace {

constexpr int most_asking = 64;
constexpr int most_asking_each = 8;
constexpr std::size_t most_sessions = 256 + most_asking;

void prepare_process() {
    ::prctl(PR_SET_DUMPABLE, 0); // or a client of the same user could open the stock through /proc
    // Blocks of this size and more go back to the kernel when freed, so a flood leaves no trace.
    ::mallopt(M_MMAP_THRESHOLD, 64 << 10);
    rlimit files{};
    ::getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
}

Groups groups_of(const config::ServiceSettings& settings) {
    return {group_named(settings.group), group_named(settings.guest_group)};
}

class Server {
public:
    Server(const std::function<config::ServiceSettings()>& read_settings, const Log& log,
           systemd::Stored stored)
        : read_settings_(read_settings), log_(log), settings_(read_settings()),
          groups_(groups_of(settings_)), listener_(settings_.socket, stored),
          stock_(std::move(stored)), stager_(settings_, stock_, log),
          keep_warm_(settings_, stock_, log) {
        listener_.open_to(groups_);
    }

    Task<> run() {
        log_("listening on " + settings_.socket);
        detach(keep_warm_.review());
        detach(keep_warm_.save_layouts());
        detach(keep_warm_.follow_definitions());
        detach(stager_.run());
        detach(give_up_surplus(stock_, log_));
        detach(reload_on_hangup());
        detach(accept_clients());
        systemd::notify("READY=1");
        co_await endings_.next();
        co_await Until([&] { return keep_warm_.is_saved(); });
    }

    /// Exits without waiting for workers. The kernel frees the stock, unless it is in systemd's
    /// store.
    [[noreturn]] void end_process(int status) {
        listener_.remove();
        std::_Exit(status);
    }

private:
    Task<> reload_on_hangup() {
        while (true) {
            co_await hangups_.next();
            hangups_.take();
            try {
                co_await reload();
                systemd::notify("STATUS=");
            } catch (const std::exception& error) {
                log_(std::string(error.what()) + "; the old settings stay in force");
                systemd::notify("STATUS=The last reload failed; the old settings stay in force");
            }
        }
    }

    Task<> reload() {
        config::ServiceSettings settings = co_await on_worker(std::cref(read_settings_));
        const Groups groups = co_await on_worker([&] { return groups_of(settings); });
        listener_.open_to(groups);
        if (std::exchange(settings.socket, settings_.socket) != settings_.socket) {
            log_("the socket stays at " + settings_.socket + " until the service is restarted");
        }
        settings_ = std::move(settings);
        groups_ = groups;
        log_("reloaded the configuration");
        detach(keep_warm_.review());
    }

    Task<> accept_clients() {
        for (unsigned count = 1;; ++count) {
            const int socket =
                ::accept4(listener_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
            if (socket >= 0) {
                detach(attend(Channel(prealloc::Descriptor(socket), false)));
            } else if (errno != EAGAIN) { // out of descriptors: do not spin
                co_await Until([] { return false; }, after(std::chrono::milliseconds(1)));
            }
            if (socket < 0 || count % most_asking == 0) {
                // So that a flood of connections delays no session.
                co_await readable(listener_.descriptor());
            }
        }
    }

    Task<> attend(Channel channel) {
        if (channel.is_hung_up()) { // a flood fills the queue with these, and others wait behind
            co_return;
        }
        const Peer peer = Peer::of(channel.descriptor(), groups_);
        Connection client{std::move(channel), peer};
        const bool is_admitted = peer.is_trusted || peer.is_guest;
        if (!is_admitted || clients_.size() >= most_sessions) {
            const Reply refusal{
                Reply::Kind::error,
                is_admitted ? "it refuses the request: it is busy"
                            : "this user may not use it; set its guest-group in the configuration"};
            co_return co_await client.send(refusal);
        }
        // A process that keeps connecting loses its own oldest connection, and not another's.
        limit_asking(most_asking_each, peer.pid);
        limit_asking(most_asking, std::nullopt);
        const auto entry = clients_.insert(clients_.end(), std::move(client));
        const Parts parts{settings_, stock_, stager_, keep_warm_};
        co_await run_session(*entry, parts);
        clients_.erase(entry);
    }

    /// Makes room among the clients, of one process or of all, whose request has not arrived.
    void limit_asking(int most, std::optional<pid_t> process) {
        const auto is_asking = [&](const Connection& each) {
            return !each.has_asked && !each.is_dismissed && (!process || each.peer.pid == process);
        };
        if (std::ranges::count_if(clients_, is_asking) >= most) {
            std::ranges::find_if(clients_, is_asking)->is_dismissed = true;
        }
    }

    Events endings_{SIGTERM, SIGINT};
    Events hangups_{SIGHUP};
    const std::function<config::ServiceSettings()>& read_settings_;
    const Log& log_;
    config::ServiceSettings settings_;
    Groups groups_;
    Listener listener_;
    Stock stock_;
    Stager stager_;
    KeepWarm keep_warm_;
    std::list<Connection> clients_;
};

} // namespace

void serve(const std::function<config::ServiceSettings()>& read_settings, const Log& log) {
    prepare_process();
    Server server(read_settings, log, systemd::take_stored());
    Task<> running = server.run();
    try {
        run_loop(running, log);
    } catch (const std::exception& error) {
        log(error.what());
        server.end_process(EXIT_FAILURE);
    }
    server.end_process(EXIT_SUCCESS);
}

} // namespace service
