// libvirt's calls have no time limit, and a daemon that is stuck never answers. So each question
// is asked on a thread of its own, which can be left behind.

#include "libvirt/connection.hpp"

#include "libvirt/hypervisor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <future>
#include <set>
#include <thread>

namespace libvirt {
namespace {

std::string uri_or_default(std::string uri) {
    const char* variable = std::getenv("LIBVIRT_DEFAULT_URI");
    if (uri.empty() && variable != nullptr) {
        uri = variable;
    }
    return uri.empty() ? "qemu:///system" : uri;
}

/// Holds back the signals that end a process, in this thread and those that it starts meanwhile.
class Undisturbed {
public:
    Undisturbed() {
        sigset_t endings{};
        for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
            ::sigaddset(&endings, signal);
        }
        ::pthread_sigmask(SIG_BLOCK, &endings, &before_);
    }
    Undisturbed(const Undisturbed&) = delete;
    Undisturbed& operator=(const Undisturbed&) = delete;
    ~Undisturbed() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

} // namespace

template <typename Question>
auto Connection::ask(Question question) {
    const auto silence = [&] {
        return Unreachable(
            fmt::format("libvirt at {} gave no answer in {} s; see whether its "
                        "daemon is stuck, with 'systemctl status libvirtd virtqemud'",
                        uri_, patience_.count()));
    };
    if (!hypervisor_) {
        throw silence();
    }
    std::packaged_task<std::invoke_result_t<Question, Hypervisor&>()> asking(
        [hypervisor = hypervisor_, question = std::move(question)] {
            return question(*hypervisor);
        });
    auto answer = asking.get_future();
    try {
        const Undisturbed undisturbed;
        std::thread(std::move(asking)).detach();
    } catch (const std::system_error& error) {
        throw Unreachable("cannot start a thread to ask libvirt: " + error.code().message());
    }
    if (answer.wait_for(patience_) == std::future_status::timeout) {
        hypervisor_.reset();
        throw silence();
    }
    try {
        return answer.get();
    } catch (const prealloc::Error& error) {
        if (hypervisor_->is_lost()) {
            throw Unreachable(std::string(error.what()) + "; start libvirt, and run this again");
        }
        throw;
    }
}

Connection::Connection(std::string uri, Access access, std::chrono::seconds patience)
    : uri_(uri_or_default(std::move(uri))), patience_(patience),
      hypervisor_(std::make_shared<Hypervisor>()) {
    try {
        ask([name = uri_, access](Hypervisor& libvirt) {
            libvirt.open(name, access == Access::write);
        });
    } catch (const prealloc::Error& error) {
        throw Unreachable(error.what());
    }
}

Connection::~Connection() {
    try {
        ask([](Hypervisor& libvirt) { libvirt.close(); });
    } catch (const std::exception&) { // the answers that it gave still hold
    }
}

std::vector<DomainId> Connection::ids() {
    auto all = ask([](Hypervisor& libvirt) { return libvirt.list(); });
    std::ranges::sort(all, {}, &DomainId::name);
    return all;
}

std::optional<Domain> Connection::find(const std::string& name) {
    return ask([name](Hypervisor& libvirt) { return libvirt.describe_named(name); });
}

std::vector<Domain> Connection::domains() {
    std::vector<Domain> found;
    for (const DomainId& id : ids()) {
        // It may have gone since it was listed.
        if (auto domain = ask([id](Hypervisor& libvirt) { return libvirt.describe(id.uuid); })) {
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
        const auto domain =
            id != all.end()
                ? ask([uuid = id->uuid](Hypervisor& libvirt) { return libvirt.describe(uuid); })
                : std::nullopt;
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
    return ask([domain](Hypervisor& libvirt) { return libvirt.start_of(domain.uuid); });
}

Start Connection::start_of_xml(const std::string& xml) {
    return ask([xml](Hypervisor& libvirt) { return libvirt.start_of_xml(xml); });
}

std::map<std::string, std::string> Connection::snapshots(const Domain& domain) {
    return ask([domain](Hypervisor& libvirt) { return libvirt.snapshots(domain.uuid); });
}

void Connection::set_emulator(const Domain& domain, Copy copy, const std::string& from,
                              const std::string& to) {
    // An embedded driver rewrites a managed save in this very process.
    const Undisturbed undisturbed;
    ask([=](Hypervisor& libvirt) { libvirt.set_emulator(domain.uuid, copy, from, to); });
}

} // namespace libvirt
