#pragma once

#include "launch/backing.hpp"
#include "launch/file_events.hpp"
#include "launch/owed_pages.hpp"
#include "service/pending_fill.hpp"

namespace launch {

/// Fills a running guest's files. The service does the work if it has offered to.
class FillBehind {
public:
    struct File {
        int fd = -1;
        const plan::BackendPlan* item = nullptr;
        prealloc::PageCounts owed;
        std::optional<prealloc::PageCounts> found = {}; ///< once it is full
        bool is_discarded = false;
    };

    /// Publishes what is owed. `lifeline` is hung up when the guest has ended.
    FillBehind(std::vector<File> files, const prealloc::Crews& crews, service::PendingFill* service,
               int lifeline);

    /// Returns when each file is full or discarded from, or the guest has ended.
    void run();
    void drop_files(const std::function<bool(const File&)>& is_gone) {
        std::erase_if(files_, is_gone);
    }
    /// Closes the guest's files. If it has ended, that frees its pages.
    void let_go();

    [[nodiscard]] const std::vector<File>& files() const { return files_; }
    [[nodiscard]] bool guest_has_ended() const;
    [[nodiscard]] std::vector<int> descriptors() const;

private:
    /// Waits a moment. False if the fill must stop, as the guest has ended or has discarded pages.
    bool carry_on(const prealloc::FillProgress& progress, int news);
    bool note_discards();
    void publish_owed(const prealloc::FillProgress& progress);
    void fill_once();

    std::vector<File> files_;
    const prealloc::Crews& crews_;
    service::PendingFill* service_;
    int lifeline_;
    FileEvents events_;
    OwedPages owed_;
};

} // namespace launch
