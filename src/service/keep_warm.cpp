#include "service/keep_warm.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/pipes.hpp"
#include "qemu/processes.hpp"
#include "service/domains.hpp"
#include "service/layouts_file.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include <fmt/core.h>
#include <fmt/format.h>

namespace service {
namespace {

/// A libvirt that hangs delays a guest whose layout is known by no more than this.
constexpr std::chrono::seconds time_for_libvirt{2};

using Processes = std::map<std::string, prealloc::Descriptor>;

/// A pidfd for each of `guests` that is running.
Task<Processes> find_processes(std::set<std::string> guests) {
    return on_worker([guests = std::move(guests)] {
        Processes found;
        for (const auto& process : qemu::find_processes({})) {
            if (guests.contains(process.name)) {
                found[process.name] = prealloc::watch_process(process.pid);
            }
        }
        return found;
    });
}

bool has_ended(const prealloc::Descriptor& watched) {
    return prealloc::wait_readable(watched.get(), {});
}

} // namespace

Task<> KeepWarm::review() {
    definitions_.watch_directory("/etc/libvirt/qemu"); // libvirt may have been installed since
    for (const auto& guest : stock_.index().guests()) {
        guest->is_kept = !guest->name.empty() && settings_.kept(guest->name);
    }
    if (!settings_.keeps_any) {
        co_return;
    }
    if (std::exchange(read_from_, settings_.state_directory) != settings_.state_directory) {
        version_ += layouts_.empty() ? 0 : 1;
        layouts_.merge(read_layouts(read_from_, log_));
        domains_.merge(read_domain_names(read_from_));
    }
    std::set<std::string> known;
    for (const auto& [guest, files] : layouts_) {
        known.insert(guest);
    }
    detach(watch_running_guests());
    drained_.clear();
    auto listing = domain_names();
    detach(keep_all_warm(known, Staging::unless_stocked));
    std::set<std::string> domains;
    try {
        domains = co_await listing;
    } catch (const prealloc::Error& error) {
        log_(std::string("no domain is kept warm before its next start: ") + error.what());
    }
    std::erase_if(domains, [&](const std::string& domain) {
        return layouts_.contains(domain) || drained_.contains(domain);
    });
    unplanned_.insert(domains.begin(), domains.end());
    co_await keep_all_warm(domains,
                           drained_.contains("") ? Staging::none : Staging::unless_stocked);
}

prealloc::Descriptor KeepWarm::guest_starts(const Order& order, const Peer& launcher) {
    if (!settings_.keeps_any) {
        return {};
    }
    const std::string& guest = order.guest;
    // A second start of a running guest is about to fail, so its layout is not remembered. Nor is
    // that of a start that orders no file, which may be a mistake.
    const bool is_running = std::ranges::any_of(watches_, [&](const Watch& each) {
        return each.guest == guest && !has_ended(each.lifeline ? each.lifeline : each.process);
    });
    const auto& files = order.layout.empty() ? order.files : order.layout;
    const bool is_kept = !guest.empty() && !is_running && settings_.kept(guest);
    if (is_kept && order.is_never_warm && launcher.is_trusted) {
        version_ += layouts_.erase(guest);
        unplanned_.erase(guest);
    } else if (is_kept && !files.empty()) {
        const auto known = layouts_.find(guest);
        const auto is_its_own = [&](const std::vector<prealloc::FillJob>& layout) {
            std::uint64_t bytes = 0;
            for (const auto& file : layout) {
                bytes += file.size;
            }
            return bytes <= launcher.guest_bytes(order.qemu_words);
        };
        if (launcher.is_trusted ||
            (known != layouts_.end()
                 ? known->second == files
                 : settings_.named_guests.contains(guest) && is_its_own(files))) {
            unplanned_.erase(guest);
            version_ += std::exchange(layouts_[guest], files) != files ? 1 : 0;
        } else { // a guest can claim any name, so libvirt is asked
            unplanned_.insert(guest);
        }
    }
    // Any guest's end may make room for stock that is waiting.
    prealloc::Pipe pipe = prealloc::make_pipe();
    // A process that orders again and again must not pile up watches that last as long as it does.
    const bool is_watched = std::ranges::count(watches_, launcher.pid, &Watch::launcher) > 0;
    detach(
        watch({guest, is_watched ? prealloc::Descriptor() : prealloc::watch_process(launcher.pid),
               std::move(pipe.read_end), launcher.pid}));
    return std::move(pipe.write_end);
}

void KeepWarm::forget(const std::string& guest) {
    version_ += layouts_.erase(guest) + domains_.erase(guest);
    unplanned_.erase(guest);
    drained_.insert(guest);
    const auto is_meant = [&](const std::string& each) { return guest.empty() || each == guest; };
    std::erase_if(to_stage_, [&](const auto& each) { return is_meant(each.first); });
    std::erase_if(postponed_, is_meant);
}

// NOLINTBEGIN(misc-no-recursion): each starts the other as a task of its own, and does not wait
Task<> KeepWarm::watch(Watch guest) {
    const auto entry = watches_.insert(watches_.end(), std::move(guest));
    std::set<std::string> due = {entry->guest};
    // The lifeline closes while the guest's pages are still coming free; the process ends after.
    co_await readable(entry->process.get());
    if (entry->process && entry->lifeline && !has_ended(entry->lifeline) && !entry->guest.empty() &&
        settings_.kept(entry->guest)) {
        Processes daemons = co_await find_processes(due);
        co_await readable(daemons[entry->guest].get());
    }
    co_await readable(entry->lifeline.get());

    watches_.erase(entry);
    stock_.index().retry_waiting();
    due.merge(std::exchange(postponed_, {}));
    detach(keep_all_warm(due, Staging::afresh));
}

Task<> KeepWarm::watch_running_guests() {
    const auto running = co_await on_worker([] { return qemu::find_processes({}); });
    for (const auto& process : running) {
        if (std::ranges::count(watches_, process.pid, &Watch::launcher) == 0) {
            detach(watch({"", prealloc::watch_process(process.pid), {}, process.pid}));
        }
    }
}

bool KeepWarm::is_due(const std::string& guest) const {
    return (layouts_.contains(guest) || unplanned_.contains(guest)) && settings_.kept(guest) &&
           std::ranges::count(watches_, guest, &Watch::guest) == 0;
}

Task<> KeepWarm::keep_all_warm(std::set<std::string> guests, Staging staging) {
    std::erase_if(guests, [&](const std::string& guest) { return !is_due(guest); });
    if (guests.empty()) {
        co_return;
    }
    for (const std::string& guest : guests) {
        to_stage_[guest] = std::max(to_stage_[guest], staging);
    }
    Processes running = co_await find_processes(guests);
    for (const std::string& guest : guests) {
        detach(running[guest] ? watch({guest, std::move(running[guest]), {}}) : keep_warm(guest));
    }
}

// NOLINTEND(misc-no-recursion)

Task<> KeepWarm::keep_warm(std::string guest) {
    Task<> asking = ask_libvirt(guest, false);
    co_await asking.ended(after(time_for_libvirt));
    if (!asking.is_done()) {
        co_await stage(guest);
    }
    co_await asking;
    co_await stage(guest);
}

Task<> KeepWarm::follow_definitions() {
    constexpr std::string_view suffix = ".xml";
    while (true) {
        co_await definitions_.next();
        for (const std::string& file : definitions_.take()) {
            if (!file.ends_with(suffix)) {
                continue;
            }
            const std::string domain = file.substr(0, file.size() - suffix.size());
            for (Question& question : questions_) {
                question.is_outdated = question.is_outdated || question.domain == domain;
            }
            // Also if it has stock, which may be on its way out.
            if (!layouts_.contains(domain) && settings_.keeps_any && settings_.kept(domain) &&
                !drained_.contains(domain)) {
                unplanned_.insert(domain);
                detach(keep_all_warm({domain}, Staging::unless_stocked));
            }
            const auto is_its = [&](const StagedGuest& each) { return each.is_for(domain); };
            if (layouts_.contains(domain) || stock_.index().has(is_its)) {
                co_await ask_libvirt(domain, true);
            }
        }
    }
}

Task<std::optional<libvirt::Start>> KeepWarm::current_start_of(std::string domain) {
    while (true) {
        const auto question = questions_.insert(questions_.end(), Question{domain});
        auto asking = start_of_domain(domain);
        co_await asking.ended();
        const bool is_outdated = question->is_outdated;
        questions_.erase(question);
        if (!is_outdated) {
            co_return asking.get();
        }
    }
}

Task<> KeepWarm::ask_libvirt(std::string guest, bool has_changed) {
    std::optional<libvirt::Start> start;
    try {
        auto asking = current_start_of(guest);
        start = co_await asking;
    } catch (const prealloc::Error& error) {
        if (has_changed || !layouts_.contains(guest)) {
            log_(fmt::format("cannot ask libvirt about '{}': {}", guest, error.what()));
        }
        if (!layouts_.contains(guest) && !domains_.contains(guest)) { // it may be made up
            unplanned_.erase(guest);
            to_stage_.erase(guest);
        }
        co_return;
    }
    const auto settings = settings_.kept(guest);
    const auto is_its = [&](const StagedGuest& each) {
        return (each.is_kept || has_changed) && each.is_for(guest);
    };
    // A guest that never was a domain stays warm, although libvirt does not know it.
    const bool is_own_guest = layouts_.contains(guest) && !domains_.contains(guest) && !has_changed;
    const std::string obstacle = start          ? why_never_warm(*start, layouts_.contains(guest))
                                 : is_own_guest ? ""
                                                : "libvirt has no such domain";
    version_ += start && obstacle.empty() && settings && domains_.insert(guest).second ? 1 : 0;
    if (!obstacle.empty()) {
        log_(fmt::format("'{}' is not kept warm: {}", guest, obstacle));
        forget(guest);
        drained_.erase(guest);
        co_await stock_.change([&](StockIndex& index) { index.remove(is_its, obstacle); });
    } else if (start && settings && is_due(guest) && unplanned_.contains(guest)) {
        const std::vector<StockEntry> stock = stock_.entries();
        try {
            const auto files =
                co_await on_worker([&] { return layout_of(*start, *settings, stock); });
            // Meanwhile a launch may have given the layout, or a drain forgotten the guest.
            if (is_due(guest) && unplanned_.erase(guest) > 0) {
                const auto before = std::exchange(layouts_[guest], files);
                if (!before.empty() && before != files && stock_.index().has(is_its)) {
                    to_stage_[guest] = Staging::afresh;
                }
                ++version_;
            }
        } catch (const std::exception& error) {
            log_(fmt::format("cannot keep '{}' warm before its next start: {}", guest,
                             error.what()));
        }
    }
}

Task<> KeepWarm::stage(std::string guest) {
    // A change would halt the staging that is under way.
    if (!to_stage_.contains(guest) || to_stage_[guest] == Staging::none) {
        co_return;
    }
    const auto is_its = [&](const StagedGuest& each) { return each.is_for(guest); };
    try {
        co_await stock_.change([&](StockIndex& index) {
            const auto settings = settings_.kept(guest);
            if (!settings || !is_due(guest) || !layouts_.contains(guest) ||
                to_stage_[guest] == Staging::none) {
                return;
            }
            if (to_stage_[guest] == Staging::afresh || !index.has(is_its)) {
                index.add({guest, true, settings->grow_pool}, layouts_[guest], settings_.max_stock);
            }
            to_stage_.erase(guest);
            index.retry_waiting();
        });
    } catch (const prealloc::Error& error) {
        postponed_.insert(guest);
        log_(fmt::format("cannot keep '{}' warm: {}", guest, error.what()));
    }
}

Task<> KeepWarm::save_layouts() {
    while (true) {
        co_await Until([&] { return !is_saved(); });
        const unsigned version = version_;
        const Layouts layouts = layouts_;
        const std::set<std::string> domains = domains_;
        const std::string directory = read_from_;
        try {
            co_await on_worker([&] { write_layouts(directory, layouts, domains); });
        } catch (const prealloc::Error& error) {
            log_(fmt::format("{}; guests will be warm only until the service restarts",
                             error.what()));
        }
        saved_version_ = version;
    }
}

} // namespace service
