#include "service/server/server.hpp"

#include "service/server/children.hpp"
#include "service/server/listener.hpp"
#include "service/server/session.hpp"

#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>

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

    sigset_t signals;
    ::sigemptyset(&signals);
    for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGPIPE}) {
        ::sigaddset(&signals, signal);
    }
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Groups groups_of(const Settings& settings) {
    return {group_named(settings.group), group_named(settings.guest_group)};
}

class Server {
public:
    Server(const std::function<Settings()>& read_settings, const Log& log, systemd::Stored stored)
        : read_settings_(read_settings), log_(log), settings_(read_settings()),
          groups_(groups_of(settings_)), listener_(settings_.socket, stored),
          stock_(std::move(stored)), stager_(settings_, stock_, log),
          keep_warm_(settings_, stock_, log) {
        listener_.open_to(groups_);
    }

    Task<> run() {
        const Trigger terminated = Trigger::signal(SIGTERM);
        const Trigger interrupted = Trigger::signal(SIGINT);
        log_("listening on " + settings_.socket);
        detach(keep_warm_.review());
        detach(keep_warm_.save_layouts());
        detach(stager_.run());
        detach(reload_on_hangup());
        detach(accept_clients());
        systemd::notify("READY=1");
        co_await Until([&] { return terminated.has_fired() || interrupted.has_fired(); });
        co_await Until([&] { return keep_warm_.is_saved(); });
    }

    /// Waits for no worker and no child. The kernel frees the stock, unless systemd holds it.
    [[noreturn]] void end_process(int status) {
        listener_.remove();
        kill_children();
        std::_Exit(status);
    }

private:
    Task<> reload_on_hangup() {
        while (true) {
            const Trigger hangup = Trigger::signal(SIGHUP);
            co_await hangup;
            try {
                co_await reload();
                systemd::notify("STATUS=");
            } catch (const std::exception& error) {
                const std::string said =
                    std::string(error.what()) + "; the old settings stay in force";
                log_(said);
                systemd::notify("STATUS=The last reload failed; the old settings stay in force");
            }
        }
    }

    Task<> reload() {
        Settings settings;
        Groups groups;
        co_await on_worker([&] {
            settings = read_settings_();
            groups = groups_of(settings);
        });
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
        while (true) {
            const Trigger called = Trigger::readable(listener_.descriptor());
            co_await called;
            if (!accept_some()) { // out of descriptors: do not spin
                const Trigger rested = Trigger::after(std::chrono::milliseconds(1));
                co_await rested;
            }
        }
    }

    bool accept_some() {
        for (int count = 0; count < most_asking; ++count) {
            prealloc::Descriptor socket(
                ::accept4(listener_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
            if (!socket) {
                return errno == EAGAIN;
            }
            // A flood fills the queue with clients that have gone, and others wait behind them.
            if (pollfd hung_up{socket.get(), 0, 0}; ::poll(&hung_up, 1, 0) == 0) {
                detach(attend(std::move(socket)));
            }
        }
        return true;
    }

    Task<> attend(prealloc::Descriptor socket) {
        const Peer peer = Peer::of(socket.get());
        const bool is_trusted = peer.is_trusted(groups_);
        Session session(std::move(socket), peer, is_trusted,
                        {settings_, stock_, stager_, keep_warm_});
        if (!is_trusted && !peer.is_in(groups_.guests)) {
            co_await session.refuse(
                "this user may not use it; set its guest-group in the configuration");
        } else if (sessions_.size() >= most_sessions) {
            co_await session.refuse("it refuses the request: it is busy");
        } else {
            make_room_for(peer);
            const auto entry = sessions_.insert(sessions_.end(), &session);
            co_await session.run();
            sessions_.erase(entry);
        }
    }

    /// A process that keeps connecting loses its own oldest connection, and not another's.
    void make_room_for(const Peer& peer) {
        const auto dismiss_oldest = [&](const auto& matches, int most) {
            const bool is_full = std::count_if(sessions_.begin(), sessions_.end(), matches) >= most;
            if (is_full) {
                (*std::find_if(sessions_.begin(), sessions_.end(), matches))->dismiss();
            }
        };
        dismiss_oldest([&](Session* each) { return each->is_asking() && each->pid() == peer.pid; },
                       most_asking_each);
        dismiss_oldest([](Session* each) { return each->is_asking(); }, most_asking);
    }

    const std::function<Settings()>& read_settings_;
    const Log& log_;
    Settings settings_;
    Groups groups_;
    Listener listener_;
    Stock stock_;
    Stager stager_;
    KeepWarm keep_warm_;
    std::list<Session*> sessions_;
};

} // namespace

void serve(const std::function<Settings()>& read_settings, const Log& log) {
    prepare_process();
    Server server(read_settings, log, systemd::take_stored());
    const Task<> running = server.run();
    try {
        run_loop(running, log);
    } catch (const std::exception& error) {
        log(error.what());
        server.end_process(EXIT_FAILURE);
    }
    server.end_process(EXIT_SUCCESS);
}

} // namespace service
