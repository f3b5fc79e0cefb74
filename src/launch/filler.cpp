#include "launch/filler.hpp"

#include "launch/child.hpp"
#include "launch/fill_behind.hpp"
#include "launch/page_holders.hpp"
#include "launch/unplugged.hpp"
#include "plan/spread.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace launch {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Workers would take the CPUs that QEMU starts on. It is up once its main thread stays asleep.
void wait_until_up(const std::string& process, int lifeline) {
    const auto deadline = Clock::now() + 250ms;
    for (int naps = 0; naps < 2 && Clock::now() < deadline && !wait_readable(lifeline, 2ms);) {
        const std::string stat = prealloc::Sysroot().text_or_empty(process + "/stat");
        const auto state = stat.substr(std::min(stat.rfind(')'), stat.size()), 3);
        naps = state == ") R" || state == ") D" ? 0 : naps + 1;
    }
}

void release_unplugged(const FillBehind& fill, int lifeline) {
    const auto deadline = Clock::now() + 1s; // QEMU unmaps it a moment after the discard
    for (const FillBehind::File& file : fill.files()) {
        while (file.is_discarded && file.item->backend.use == qemu::Backend::Use::dimm &&
               !release_if_unplugged(file.fd, *file.item) && Clock::now() < deadline &&
               !wait_readable(lifeline, 20ms)) {
        }
    }
}

void note_end(const FillBehind& fill, Outcome& outcome) {
    status::FillRecord& record = *outcome.background;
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
        for (const auto& [node, pages] : *file.found) {
            record.found[{item.page_size, node}] += pages;
        }
        if (auto warning = misplacement(item, *file.found)) {
            outcome.plan.warnings.push_back(std::move(*warning));
        }
    }
    record.state = record.note.empty() ? "full" : "stopped";
}

} // namespace

StartedFiller start_filler(const std::vector<Backing>& backings, const qemu::Guest& guest,
                           ServiceClient* service, Observer& observer, Outcome& outcome) {
    status::FillRecord record;
    std::vector<FillBehind::File> files;
    for (const Backing& backing : backings) {
        if (const plan::BackendPlan& item = *backing.item; !backing.is_full) {
            files.push_back({backing.file.get(), &item, item.shares});
            plan::take_from(files.back().owed, backing.found);
            record.files.push_back(item.fd);
            record.total_bytes += item.backend.size;
            for (const auto& [node, pages] : item.shares) {
                record.planned[{item.page_size, node}] += pages;
            }
        }
    }
    if (files.empty()) {
        return {};
    }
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
    const std::string qemu = own_proc_directory();
    std::vector<int> kept = fill.descriptors();
    kept.insert(kept.end(),
                {exec.read_end.get(), entry.for_helper.get(), own_record.get(), log.get()});

    run_detached("prealloc-filler", kept, [&] {
        ::dup2(log.get(), STDERR_FILENO);
        ::close(log.get());
        outcome.background = record;
        wait_readable(exec.read_end.get(), -1ms);
        const auto start = Clock::now();
        wait_until_up(qemu, lifeline.read_end.get());
        try {
            fill.run();
        } catch (const prealloc::Error& error) {
            outcome.background->note = error.what();
        }
        outcome.background->milliseconds =
            std::chrono::duration<double, std::milli>(Clock::now() - start).count();
        note_end(fill, outcome);
        const bool has_ended = fill.guest_has_ended();
        release_unplugged(fill, lifeline.read_end.get());
        fill.let_go();
        entry.for_helper.reset();
        if (!has_ended) { // else its report may be its successor's by now
            observer.filled_behind(outcome);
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
