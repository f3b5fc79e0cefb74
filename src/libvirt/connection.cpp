#include "libvirt/connection.hpp"

#include "launch/child.hpp"
#include "launch/outcome.hpp"
#include "launch/program.hpp"
#include "libvirt/wire.hpp"
#include "prealloc/text.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

namespace libvirt {
namespace {

using namespace std::chrono_literals;

std::string uri_or_default(std::string uri) {
    const char* variable = std::getenv("LIBVIRT_DEFAULT_URI");
    if (uri.empty() && variable != nullptr) {
        uri = variable;
    }
    return uri.empty() ? "qemu:///system" : uri;
}

std::string last_line_of(int file) {
    std::string text(4096, '\0');
    const off_t start = std::max<off_t>(0, ::lseek(file, 0, SEEK_END) - off_t{4096});
    text.resize(std::max<ssize_t>(0, ::pread(file, text.data(), text.size(), start)));
    const auto lines = prealloc::split(text, "\n");
    return lines.empty() ? "it gave no reason" : std::string(lines.back());
}

[[noreturn]] void become_gateway(int socket, int output) {
    ::dup2(socket, STDIN_FILENO);
    ::dup2(output, STDOUT_FILENO);
    ::dup2(output, STDERR_FILENO);
    try {
        launch::become_own_program("qemu-prealloc-libvirt", {});
    } catch (const std::exception& error) {
        ::dprintf(STDERR_FILENO, "%s\n", error.what());
    }
    ::_exit(launch::status_cannot_run);
}

} // namespace

Connection::Connection(std::string uri, Access access, std::chrono::seconds patience)
    : uri_(uri_or_default(std::move(uri))), patience_(patience) {
    spawn(access);
    try {
        ask({{"do", "open"}, {"uri", uri_}, {"write", access != Access::read}});
    } catch (const prealloc::Error& error) {
        reap(2s);
        throw Unreachable(error.what());
    }
}

Connection::~Connection() {
    reap(5s);
}

void Connection::spawn(Access access) {
    auto [ours, theirs] = launch::make_socket_pair();
    // An embedded driver logs there, and the loader names a library that it cannot find.
    child_output_ = prealloc::Descriptor(::memfd_create("libvirt-output", MFD_CLOEXEC));
    if (!child_output_) {
        prealloc::throw_errno("make", "a memfd");
    }
    child_ = ::fork();
    if (child_ < 0) {
        prealloc::throw_errno("start", "qemu-prealloc-libvirt");
    }
    if (child_ == 0) {
        if (access != Access::write) { // a change is finished even if we are killed
            ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        }
        become_gateway(theirs.get(), child_output_.get());
    }
    socket_ = std::move(ours);
}

int Connection::reap(std::chrono::seconds grace) {
    int status = 0;
    if (child_ > 0) {
        ::shutdown(socket_.get(), SHUT_WR);
        if (!launch::wait_readable(socket_.get(), grace)) {
            ::kill(child_, SIGKILL);
        }
        while (::waitpid(child_, &status, 0) < 0 && errno == EINTR) {
        }
        child_ = -1;
    }
    return status;
}

Message Connection::ask(const Message& request) {
    if (send_message(socket_.get(), request) && !launch::wait_readable(socket_.get(), patience_)) {
        reap(0s);
        throw Unreachable(fmt::format("libvirt at {} gave no answer in {} s; see whether its "
                                      "daemon is stuck, with 'systemctl status libvirtd virtqemud'",
                                      uri_, patience_.count()));
    }
    auto reply = receive_message(socket_.get());
    if (!reply) {
        constexpr int loader_failed = 127;
        const int status = reap(2s);
        const std::string said = last_line_of(child_output_.get());
        if (WIFEXITED(status) && WEXITSTATUS(status) == loader_failed) {
            throw Unreachable("this needs libvirt's library, which cannot be loaded (" + said +
                              "); install it with 'apt-get install libvirt0' or "
                              "'dnf install libvirt-libs'");
        }
        if (WIFEXITED(status) && WEXITSTATUS(status) == launch::status_cannot_run) {
            throw Unreachable(said);
        }
        throw Unreachable("qemu-prealloc-libvirt ended early: " + said + "; run the command again");
    }
    if (reply->contains("error")) {
        const auto message = reply->at("error").get<std::string>();
        if (reply->value("is_lost", false)) {
            throw Unreachable(message);
        }
        throw prealloc::Error(message);
    }
    return std::move(reply->at("answer"));
}

std::vector<DomainId> Connection::ids() {
    auto all = ask({{"do", "list"}}).get<std::vector<DomainId>>();
    std::sort(all.begin(), all.end(),
              [](const DomainId& left, const DomainId& right) { return left.name < right.name; });
    return all;
}

std::optional<Domain> Connection::describe(const DomainId& id) {
    const Message answer = ask({{"do", "describe"}, {"uuid", id.uuid}});
    return answer.is_null() ? std::nullopt : std::optional(answer.get<Domain>());
}

std::optional<Domain> Connection::find(const std::string& name) {
    const Message answer = ask({{"do", "find"}, {"name", name}});
    return answer.is_null() ? std::nullopt : std::optional(answer.get<Domain>());
}

std::vector<Domain> Connection::domains() {
    std::vector<Domain> found;
    for (const DomainId& id : ids()) {
        if (auto domain = describe(id)) { // it may have gone since it was listed
            found.push_back(std::move(*domain));
        }
    }
    return found;
}

std::vector<Domain> Connection::domains(const std::vector<std::string>& names) {
    const auto all = ids();
    std::vector<Domain> found;
    std::set<std::string> seen;
    for (const std::string& name : names) {
        auto id = std::ranges::find(all, name, &DomainId::name);
        id = id != all.end() ? id : std::ranges::find(all, name, &DomainId::uuid);
        const auto domain = id != all.end() ? describe(*id) : std::nullopt;
        if (!domain) {
            throw prealloc::Error(fmt::format(
                "libvirt at {} has no domain '{}'; 'virsh list --all' shows their names", uri_,
                name));
        }
        if (seen.insert(domain->uuid).second) {
            found.push_back(*domain);
        }
    }
    return found;
}

Start Connection::start_of(const Domain& domain) {
    return ask({{"do", "start-of"}, {"uuid", domain.uuid}}).get<Start>();
}

Start Connection::start_of_xml(const std::string& xml) {
    return ask({{"do", "start-of-xml"}, {"xml", xml}}).get<Start>();
}

std::map<std::string, std::string> Connection::snapshots(const Domain& domain) {
    return ask({{"do", "snapshots"}, {"uuid", domain.uuid}})
        .get<std::map<std::string, std::string>>();
}

void Connection::set_emulator(const Domain& domain, Copy copy, const std::string& from,
                              const std::string& to) {
    ask({{"do", "set-emulator"},
         {"uuid", domain.uuid},
         {"copy", copy},
         {"from", from},
         {"to", to}});
}

std::vector<Domain> list_domains(const std::string& uri) {
    return Connection(uri, Connection::Access::read, 10s).domains();
}

} // namespace libvirt
