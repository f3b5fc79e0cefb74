#include "service/server/domains.hpp"

#include "launch/files_to_stage.hpp"
#include "launch/program.hpp"
#include "libvirt/connection.hpp"
#include "libvirt/limits.hpp"
#include "plan/warmth.hpp"
#include "qemu/unreadable.hpp"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <cstring>

namespace service {
namespace {

std::weak_ptr<const void>& open_question() {
    static std::weak_ptr<const void> running;
    return running;
}

/// One question is put at a time.
template <typename Question>
Task<std::invoke_result_t<Question, libvirt::Connection&>> ask(Question question) {
    std::weak_ptr<const void>& running = open_question();
    co_await Until([&] { return running.expired(); });
    const auto turn = std::make_shared<char>();
    running = turn;
    co_return co_await on_worker([&] {
        libvirt::Connection connection("qemu:///system", libvirt::Connection::Access::convert,
                                       std::chrono::seconds(60));
        return question(connection);
    });
}

} // namespace

Task<std::set<std::string>> domain_names() {
    return ask([](libvirt::Connection& connection) {
        std::set<std::string> names;
        for (const libvirt::DomainId& id : connection.ids()) {
            names.insert(id.name);
        }
        return names;
    });
}

Task<std::optional<libvirt::Start>> start_of_domain(std::string name) {
    return ask([name = std::move(name)](libvirt::Connection& connection) {
        const auto domain = connection.find(name);
        return domain && domain->is_persistent() ? std::optional(connection.start_of(*domain))
                                                 : std::nullopt;
    });
}

DefinitionWatch::DefinitionWatch() : events_(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {
    if (::inotify_add_watch(events_.get(), "/etc/libvirt/qemu", IN_MOVED_TO | IN_DELETE) < 0) {
        events_.reset();
    }
}

std::set<std::string> DefinitionWatch::take_changed() const {
    std::array<char, 16384> buffer{};
    const ssize_t size = ::read(events_.get(), buffer.data(), buffer.size());
    std::set<std::string> names;
    inotify_event event{};
    for (std::size_t at = 0; static_cast<ssize_t>(at) < size; at += sizeof(event) + event.len) {
        std::memcpy(&event, &buffer.at(at), sizeof(event));
        const std::string file = event.len > 0 ? &buffer.at(at + sizeof(event)) : "";
        if (const std::string_view suffix = ".xml"; file.ends_with(suffix)) {
            names.insert(file.substr(0, file.size() - suffix.size()));
        }
    }
    return names;
}

std::string why_never_warm(const libvirt::Start& start, bool has_launched) {
    // Plain QEMU cannot take stock, and would find its pages gone.
    const std::string& emulator = start.argv.front();
    const bool may_run_it = launch::is_script(emulator) || ::access(emulator.c_str(), R_OK) != 0;
    if (!launch::is_launcher(emulator) && !(may_run_it && has_launched)) {
        return "its <emulator> is " + emulator + ", not the launcher";
    }
    try {
        const qemu::Guest guest = qemu::read_guest(start.argv);
        const auto advice = plan::advice_for_warmth(guest);
        return advice.empty() || plan::may_start_warm(guest) ? "" : advice.front().line();
    } catch (const qemu::Unreadable&) { // its launch will tell
        return {};
    }
}

std::vector<prealloc::FillJob> layout_of(const libvirt::Start& start, plan::Settings settings,
                                         std::vector<StockEntry> stock) {
    settings.is_forecast = true;
    settings.domain = libvirt::limits_of(start);
    try {
        return launch::files_to_stage(start.argv, settings, stock);
    } catch (const prealloc::Error&) { // if it only does not fit, count every page as its own
        stock.clear();
    }
    for (const auto& [page_size, pool] : prealloc::read_pools({})) {
        for (const auto& [node, pages] : pool.nodes) {
            stock.push_back(
                {start.name, 0, page_size, {{node, pages.total - pages.free}}, "", false});
        }
    }
    return launch::files_to_stage(start.argv, settings, stock);
}

} // namespace service
