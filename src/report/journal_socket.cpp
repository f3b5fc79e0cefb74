#include "report/journal_socket.hpp"

#include "prealloc/system/descriptor.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>

namespace report {

bool is_journal_turned_off() {
    return std::getenv(no_journal_variable) != nullptr;
}

bool has_journal_socket() {
    return ::access(journal_socket, F_OK) == 0;
}

std::string journal_datagram(const JournalFields& fields) {
    // Every value is sent behind its length, so that no newline in it can begin another field.
    std::string datagram;
    for (const auto& [name, whole] : fields) {
        const auto value = std::string_view(whole).substr(0, longest_field);
        datagram += name + "\n";
        for (unsigned shift = 0; shift < 64; shift += 8) {
            datagram += static_cast<char>(std::uint64_t{value.size()} >> shift);
        }
        datagram.append(value).append("\n");
    }
    return datagram;
}

void send_to_journal(std::string_view datagram) noexcept {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    std::string_view(journal_socket).copy(address.sun_path, sizeof(address.sun_path) - 1);
    const prealloc::Descriptor socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (socket) {
        ::sendto(socket.get(), datagram.data(), datagram.size(), MSG_DONTWAIT | MSG_NOSIGNAL,
                 reinterpret_cast<const sockaddr*>(&address), sizeof(address));
    }
}

} // namespace report
