// The workers run at the guest's own priority. One of lower priority is preempted inside one of
// the kernel's few hugetlb fault mutexes, and a vCPU that faults then waits for it.
//
// A file that the guest has discarded pages from is filled no further, or they would come back.

#include "launch/fill_behind.hpp"

#include "launch/child.hpp"
#include "plan/spread.hpp"
#include "prealloc/huge_file.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace launch {

FillBehind::FillBehind(std::vector<File> files, const prealloc::Crews& crews,
                       service::PendingFill* service, int lifeline)
    : files_(std::move(files)), crews_(crews), service_(service), lifeline_(lifeline) {
    for (const File& file : files_) {
        events_.watch(file.fd);
    }
    publish_owed({});
}

std::vector<int> FillBehind::descriptors() const {
    std::vector<int> fds{lifeline_, events_.descriptor(), owed_.descriptor(),
                         service_ != nullptr ? service_->descriptor() : -1};
    for (const File& file : files_) {
        fds.push_back(file.fd);
    }
    return fds;
}

bool FillBehind::guest_has_ended() const {
    return wait_readable(lifeline_, {});
}

void FillBehind::publish_owed(const prealloc::FillProgress& progress) {
    prealloc::PoolCounts pages;
    for (File& file : files_) {
        // Only the file knows what the guest has touched, and only the progress knows the nodes.
        const auto page_size = file.item->page_size;
        const auto holes =
            prealloc::left_after(file.item->pages(), prealloc::bytes_held(file.fd) / page_size);
        for (auto& [node, count] : file.owed) {
            if (const auto state = progress.find(node); state != progress.end()) {
                count = std::min(count, prealloc::left_after(state->second.total_bytes,
                                                             state->second.done_bytes) /
                                            page_size);
            }
        }
        prealloc::add_pages(pages, page_size,
                            plan::spread(file.is_discarded ? 0 : holes, file.owed));
    }
    owed_.publish(pages);
}

bool FillBehind::carry_on(const prealloc::FillProgress& progress, int news) {
    constexpr int milliseconds = 5;
    publish_owed(progress);
    std::array<pollfd, 3> watched{
        {{lifeline_, POLLIN, 0}, {events_.descriptor(), POLLIN, 0}, {news, POLLIN, 0}}};
    ::poll(watched.data(), watched.size(), milliseconds);
    return !note_discards() && watched[0].revents == 0;
}

bool FillBehind::note_discards() {
    bool has_news = false;
    for (const auto& event : events_.take()) {
        for (File& file : files_) {
            if (event.is_discard && event.fd == file.fd && !file.is_discarded) {
                file.is_discarded = has_news = true;
            }
        }
    }
    return has_news;
}

void FillBehind::fill_once() {
    std::vector<File*> unfilled;
    std::vector<prealloc::FillJob> jobs;
    for (File& file : files_) {
        if (!file.is_discarded) {
            unfilled.push_back(&file);
            jobs.push_back(fill_job(*file.item, file.fd));
        }
    }
    prealloc::Fill fill(std::move(jobs), crews_);
    while (!fill.wait_for({})) {
        if (!carry_on(fill.progress(), -1)) {
            return;
        }
    }
    const auto found = fill.finish();
    for (std::size_t index = 0; index < unfilled.size(); ++index) {
        unfilled[index]->found = found[index];
    }
}

void FillBehind::run() {
    if (service_ != nullptr && !note_discards() && !guest_has_ended()) {
        prealloc::FillProgress progress;
        while (service_->follow(progress) && carry_on(progress, service_->descriptor())) {
        }
    }
    if (service_ != nullptr) {
        service_->stop();
    }
    // After the service, this walks over pages that are there, and so verifies them.
    note_discards();
    while (!guest_has_ended() && std::any_of(files_.begin(), files_.end(), [](const File& file) {
        return !file.found && !file.is_discarded;
    })) {
        fill_once();
    }
    owed_.publish({});
}

void FillBehind::let_go() {
    for (const File& file : files_) {
        ::close(file.fd);
    }
}

} // namespace launch
