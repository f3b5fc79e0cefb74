#include "service/systemd.hpp"

#include <systemd/sd-daemon.h>

#include <cstdlib>

namespace service::systemd {

bool is_listening() {
    return std::getenv("NOTIFY_SOCKET") != nullptr;
}

void notify(const std::string& state) {
    ::sd_notify(0, state.c_str());
}

void store(const std::string& name, const std::vector<int>& fds) {
    ::sd_pid_notify_with_fds(0, 0, ("FDSTORE=1\nFDNAME=" + name).c_str(), fds.data(), fds.size());
}

bool unstore(const std::string& name) {
    return ::sd_notify(0, ("FDSTOREREMOVE=1\nFDNAME=" + name).c_str()) >= 0;
}

Task<bool> barrier() {
    constexpr std::uint64_t microseconds = 3'000'000; // less than a launcher waits for us
    return on_worker([] { return ::sd_notify_barrier(0, microseconds) > 0; });
}

Stored take_stored() {
    Stored stored;
    char** names = nullptr;
    const int count = ::sd_listen_fds_with_names(1, &names);
    for (int at = 0; at < count; ++at) {
        stored.emplace(names[at], SD_LISTEN_FDS_START + at);
        std::free(names[at]);
    }
    std::free(names);
    // A file that could not be taken out of the store must never go to a guest.
    return is_listening() ? std::move(stored) : Stored{};
}

} // namespace service::systemd
