// qemu-prealloc-libvirt answers a `libvirt::Connection` on its standard input, until that hangs up.

#include "libvirt/gateway/hypervisor.hpp"
#include "libvirt/wire.hpp"

#include <libvirt/virterror.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <thread>

namespace libvirt {
namespace {

/// An embedded driver needs an event loop.
void start_library() {
    virInitialize();
    virSetErrorFunc(nullptr, [](void*, virError*) {}); // they are reported in the answers
    virEventRegisterDefaultImpl();
    std::thread([] {
        while (virEventRunDefaultImpl() == 0) {
        }
    }).detach();
}

Message answer(std::optional<Hypervisor>& hypervisor, const Message& request) {
    const auto text = [&](const char* key) { return request.at(key).get<std::string>(); };
    const std::string verb = text("do");
    if (verb == "open") {
        hypervisor.emplace(text("uri"), request.at("write").get<bool>());
        return {};
    }
    if (!hypervisor) {
        throw std::logic_error("no connection is open");
    }
    if (verb == "list") {
        return hypervisor->list();
    }
    if (verb == "describe" || verb == "find") {
        const auto domain = verb == "find" ? hypervisor->describe_named(text("name"))
                                           : hypervisor->describe(text("uuid"));
        return domain ? Message(*domain) : Message();
    }
    if (verb == "start-of") {
        return hypervisor->start_of(text("uuid"));
    }
    if (verb == "start-of-xml") {
        return hypervisor->start_of_xml(text("xml"));
    }
    if (verb == "snapshots") {
        return hypervisor->snapshots(text("uuid"));
    }
    if (verb == "set-emulator") {
        hypervisor->set_emulator(text("uuid"), request.at("copy").get<Copy>(), text("from"),
                                 text("to"));
        return {};
    }
    throw std::logic_error("there is no request '" + verb + "'");
}

void serve() {
    constexpr unsigned most_seconds = 180; // for a request whose asker has gone
    std::optional<Hypervisor> hypervisor;
    while (const auto request = receive_message(STDIN_FILENO)) {
        ::alarm(most_seconds);
        Message reply;
        try {
            reply["answer"] = answer(hypervisor, *request);
        } catch (const std::exception& error) {
            std::string line = error.what();
            std::replace(line.begin(), line.end(), '\n', ' ');
            const bool is_lost = hypervisor && !hypervisor->is_alive();
            reply = {{"error", is_lost ? line + "; start libvirt, and run this again" : line},
                     {"is_lost", is_lost}};
        }
        ::alarm(0);
        send_message(STDIN_FILENO, reply);
    }
}

} // namespace
} // namespace libvirt

int main() {
    struct stat input {};
    if (::fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode)) {
        std::cerr << "qemu-prealloc runs this program itself; see 'qemu-prealloc --help'\n";
        return 2;
    }
    // Ctrl-C ends the asker, and so us, but not in the middle of a change: an embedded driver
    // rewrites a managed save in this very process.
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
        std::signal(signal, [](int) {});
    }
    try {
        libvirt::start_library();
        libvirt::serve();
    } catch (const std::exception& error) {
        std::cerr << error.what() << "\n";
        ::_exit(1);
    }
    ::_exit(0); // libvirt's threads are still running
}
