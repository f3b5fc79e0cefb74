#include "service/listener.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"
#include "service/words.hpp"

#include <chrono>
#include <cstdlib>

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

namespace service {
namespace {

void remove_if_dead(const std::string& path) {
    struct stat status {};
    if (::lstat(path.c_str(), &status) != 0) {
        return;
    }
    if (!S_ISSOCK(status.st_mode)) {
        throw prealloc::Error("cannot listen on " + path +
                              ": it is not a socket; choose another --socket");
    }
    try {
        static_cast<void>(Channel::connect(path, std::chrono::milliseconds(100)));
    } catch (const prealloc::Error& error) {
        if (error.code() == ECONNREFUSED) {
            ::unlink(path.c_str());
            return;
        }
    }
    throw prealloc::Error("cannot listen on " + path +
                          ": another service does; stop it, or choose another --socket");
}

constexpr const char* listener_name = "listener";

bool listens_at(const prealloc::Descriptor& socket, const std::string& path) {
    sockaddr_un address{};
    socklen_t length = sizeof(address) - 1;
    return ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length) == 0 &&
           path == address.sun_path && ::access(path.c_str(), F_OK) == 0;
}

prealloc::Descriptor bind_privately(const std::string& path) {
    const sockaddr_un address = socket_address(path);
    prealloc::Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    remove_if_dead(path);
    const mode_t old_mask = ::umask(0);
    ::mkdir(prealloc::parent_directory(path).c_str(), 0755);
    ::umask(0177);
    const int bound =
        ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address));
    ::umask(old_mask);
    if (bound != 0) {
        prealloc::throw_errno("listen on", path);
    }
    return socket;
}

} // namespace

Listener::Listener(std::string path, systemd::Stored& stored) : path_(std::move(path)) {
    if (auto earlier = stored.extract(listener_name);
        earlier && listens_at(earlier.mapped(), path_)) {
        socket_ = std::move(earlier.mapped());
    } else {
        if (earlier) {
            systemd::unstore(listener_name);
        }
        socket_ = bind_privately(path_);
    }
    if (::listen(socket_.get(), SOMAXCONN) != 0) {
        prealloc::throw_errno("listen on", path_);
    }
    const char* directory = std::getenv("RUNTIME_DIRECTORY");
    is_systemds_ = directory != nullptr && prealloc::parent_directory(path_) == directory;
    if (is_systemds_) {
        systemd::store(listener_name, {socket_.get()});
    }
}

Listener::~Listener() {
    remove();
}

void Listener::remove() const {
    if (!is_systemds_) {
        ::unlink(path_.c_str());
    }
}

void Listener::open_to(const Groups& groups) const {
    // A file has only one group. With two, the check of the peer's credentials stands alone.
    const auto group = groups.trusted ? groups.trusted : groups.guests;
    const mode_t for_group = groups.guests && groups.guests != group ? 0666 : 0660;
    if (::chown(path_.c_str(), ::geteuid(), group.value_or(::getegid())) != 0 ||
        ::chmod(path_.c_str(), group ? for_group : 0600) != 0) {
        prealloc::throw_errno("give the group", path_);
    }
}

} // namespace service
