#include "launch/filler.hpp"

#include "launch/child.hpp"
#include "launch/fill_behind.hpp"
#include "launch/page_holders.hpp"
#include "launch/unplugged.hpp"
#include "plan/spread.hpp"
#include "prealloc/affinity.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <future>
#include <thread>

namespace launch {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto longest_start = 250ms;

/// Workers would take the CPUs that QEMU starts on. It is up once its main thread stays asleep.
void wait_until_up(const std::string& process, int lifeline) {
    const auto deadline = Clock::now() + longest_start;
    for (int naps = 0; naps < 2 && Clock::now() < deadline && !wait_readable(lifeline, 2ms);) {
        const std::string stat = prealloc::Sysroot().text_or_empty(process + "/stat");
        const auto state = stat.substr(std::min(stat.rfind(')'), stat.size()), 3);
        naps = state == ") R" || state == ") D" ? 0 : naps + 1;
    }
}

/// The thread that watches the workers wakes often, so it too keeps off dedicated CPUs.
void stay_with(const prealloc::Crews& crews) {
    prealloc::IdSet cpus;
    for (const auto& [node, crew] : crews) {
        cpus |= crew.cpus;
    }
    try {
        prealloc::set_affinity(0, cpus);
    } catch (const prealloc::Error&) { // the plan has warned of that
    }
}

/// An unplugged DIMM is no longer the guest's, so the fill is complete without it.
void drop_unplugged(FillBehind& fill, const std::string& process, int lifeline) {
    const auto deadline = Clock::now() + 1s; // QEMU unmaps it a moment after the discard
    fill.drop_files([&](const FillBehind::File& file) {
        if (!file.is_discarded || file.item->backend.use != qemu::Backend::Use::dimm) {
            return false;
        }
        while (!release_if_unplugged(file.fd, *file.item, process)) {
            if (Clock::now() > deadline || wait_readable(lifeline, 20ms)) {
                return false;
            }
        }
        return true;
    });
}

void note_files(const std::vector<FillBehind::File>& files, status::FillRecord& record) {
    record.files.clear();
    record.planned.clear();
    record.total_bytes = 0;
    for (const FillBehind::File& file : files) {
        record.files.push_back(file.item->fd);
        record.total_bytes += file.item->backend.size;
        prealloc::add_pages(record.planned, file.item->page_size, file.item->shares);
    }
}

/// The report and the log may be pipes that nobody reads any more.
void tell_end(Observer& observer, const Outcome& outcome) {
    std::packaged_task<void()> telling([&] { observer.filled_behind(outcome); });
    const auto told = telling.get_future();
    std::thread(std::move(telling)).detach();
    told.wait_for(2s);
}

void note_end(const FillBehind& fill, Outcome& outcome) {
    status::FillRecord& record = *outcome.background;
    note_files(fill.files(), record);
    for (const FillBehind::File& file : fill.files()) {
        const plan::BackendPlan& item = *file.item;
        if (!file.found) {
            const std::string why = file.is_discarded
                                        ? "the guest discarded pages of backend " + item.backend.id
                                        : "the guest has ended";
            record.note = record.note.empty() ? why : record.note;
            continue;
        }
        outcome.placement[item.backend.id] = *file.found;
        prealloc::add_pages(record.found, item.page_size, *file.found);
        if (auto warning = misplacement(item, *file.found)) {
            outcome.plan.warnings.push_back(std::move(*warning));
        }
    }
    record.state = record.note.empty() ? "full" : "stopped";
}

} // namespace

StartedFiller start_filler(const std::vector<Backing>& backings, const qemu::Guest& guest,
                           service::PendingFill* service, Observer& observer, Outcome& outcome) {
    std::vector<FillBehind::File> files;
    for (const Backing& backing : backings) {
        if (const plan::BackendPlan& item = *backing.item; !backing.is_full) {
            files.push_back({backing.file.get(), &item, item.shares});
            plan::take_from(files.back().owed, backing.found);
        }
    }
    if (files.empty()) {
        return {};
    }
    status::FillRecord record;
    note_files(files, record);
    Pipe lifeline = make_pipe();
    Pipe exec = make_pipe();
    HolderEntry entry = register_page_holder();
    FillBehind fill(std::move(files), outcome.plan.crews, service, lifeline.read_end.get());
    prealloc::Descriptor record_file = status::create_fill_record();
    const prealloc::Descriptor own_record = status::open_as_filler(record_file.get());
    status::write_fill_record(own_record.get(), record);
    // Whoever waits for a daemonizing QEMU to close its stderr must not wait for us.
    const prealloc::Descriptor log(guest.daemonizes ? -1
                                                    : ::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
    const std::string qemu = qemus_proc_directory(guest);
    // Under -daemonize this process sleeps from the first, and ends when the real one is up.
    const auto parent = guest.daemonizes ? watch_process(::getpid()) : prealloc::Descriptor();
    std::vector<int> kept = fill.descriptors();
    kept.insert(kept.end(), {exec.read_end.get(), entry.for_helper.get(), own_record.get(),
                             log.get(), parent.get()});

    run_detached("prealloc-filler", kept, [&] {
        ::dup2(log.get(), STDERR_FILENO);
        ::close(log.get());
        stay_with(outcome.plan.crews);
        outcome.background = record;
        wait_readable(exec.read_end.get(), -1ms);
        const auto start = Clock::now();
        if (parent) {
            wait_readable(parent.get(), longest_start);
        } else {
            wait_until_up(qemu, lifeline.read_end.get());
        }
        try {
            fill.run();
        } catch (const prealloc::Error& error) {
            outcome.background->note = error.what();
        }
        outcome.background->milliseconds =
            std::chrono::duration<double, std::milli>(Clock::now() - start).count();
        drop_unplugged(fill, qemu, lifeline.read_end.get());
        note_end(fill, outcome);
        const bool has_ended = fill.guest_has_ended();
        fill.let_go();
        entry.for_helper.reset();
        if (!has_ended) { // else its report may be its successor's by now
            tell_end(observer, outcome);
        }
        status::write_fill_record(own_record.get(), *outcome.background);
    });
    outcome.background = record;
    StartedFiller started{{}, std::move(exec.write_end)};
    started.for_qemu.push_back(std::move(lifeline.write_end));
    started.for_qemu.push_back(std::move(entry.for_guest));
    started.for_qemu.push_back(std::move(record_file));
    return started;
}

} // namespace launch
