// In systemd's store, a stock file and its note share the name "stock-ID", so that they come and
// go together. The note has three lines: the request that would stage the file, its listing, and
// the names of its lifelines. The first two are in the protocol's words, which upgrades keep.
#include "service/open_file.hpp"

#include "prealloc/huge_file.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

namespace service {
namespace {

using prealloc::Descriptor;

constexpr std::string_view stock_prefix = "stock-";
constexpr std::string_view lifeline_prefix = "lifeline-";

std::string stored_name(std::string_view prefix, std::uint64_t number) {
    return std::string(prefix) + std::to_string(number);
}

std::string lifeline_name(const Descriptor& pipe) {
    struct stat status {};
    ::fstat(pipe.get(), &status);
    return stored_name(lifeline_prefix, status.st_ino);
}

void punch(const Descriptor& file, std::uint64_t page_size, FileChange::Hole hole) {
    if (::fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                    static_cast<off_t>(hole.first * page_size),
                    static_cast<off_t>(hole.count * page_size)) != 0) {
        prealloc::throw_errno("free pages of", "a stock file");
    }
}

/// Throws unless the two are a stock file and a note that agrees with it.
OpenFile restore_file(FileId id, Descriptor file, Descriptor note,
                      const std::map<std::string, Lifeline>& lifelines, StockIndex& index) {
    if (struct statfs kind{}; ::fstatfs(note.get(), &kind) == 0 && kind.f_type == HUGETLBFS_MAGIC) {
        std::swap(file, note);
    }
    ::lseek(note.get(), 0, SEEK_SET);
    const std::string text = prealloc::read_all(note.get(), "a note", prealloc::MiB);
    const auto lines = prealloc::split(text, "\n");
    const Request request = decode_request(lines.at(0));
    const StockEntry entry = decode_reply(lines.at(1)).stock.at(0);
    StockFile listed{id, request.order.files.at(0), entry.pages};
    if (prealloc::file_size(file.get()) != listed.layout.size ||
        prealloc::page_size_of(file.get()) != listed.layout.page_size) {
        throw prealloc::Error("the file is not as its note says");
    }
    OpenFile open{std::move(file), {}, true};
    for (std::size_t at = 2; at < lines.size(); ++at) {
        if (const auto found = lifelines.find(std::string(lines[at])); found != lifelines.end()) {
            open.lifelines.insert(found->second);
        }
    }
    listed.record({}, open.present_pages());
    listed.is_ready = listed.present_bytes() == listed.layout.size;
    index.adopt({request.order.guest, entry.kept, request.may_grow}, std::move(listed));
    return open;
}

} // namespace

Lifeline stored_lifeline(Descriptor pipe) {
    const std::string name = lifeline_name(pipe);
    systemd::store(name, {pipe.get()}); // systemd ignores one that it has already
    return {new Descriptor(std::move(pipe)), [name](const Descriptor* last) {
                systemd::unstore(name);
                delete last;
            }};
}

std::uint64_t OpenFile::present_pages() const {
    const auto page_size = prealloc::page_size_of(file.get());
    return page_size == 0 ? 0 : prealloc::present_bytes(file.get()) / page_size;
}

void OpenFile::carry_out(const FileChange& change) const {
    const prealloc::FillJob& layout = change.layout;
    for (const auto hole : change.holes) {
        punch(file, layout.page_size, hole);
    }
    if (change.resizes) {
        prealloc::resize_file(file.get(), layout.size);
    }
    for (const auto& [node, pages] : change.pages_to_free) {
        const auto target = prealloc::left_after(present_pages(), pages);
        for (auto extent = layout.extents.rbegin(); extent != layout.extents.rend(); ++extent) {
            for (auto left = extent->node == node ? extent->count : 0;
                 left > 0 && present_pages() > target;) {
                const auto run = extent->stride == 1 ? std::min(left, present_pages() - target) : 1;
                left -= run;
                punch(file, layout.page_size, {extent->first + left * extent->stride, run});
            }
        }
    }
    if (change.closes) { // systemd may be slow to close its copy, and the pages are wanted now
        [[maybe_unused]] const int emptied = ::ftruncate(file.get(), 0);
    }
}

void OpenFile::store(const StagedGuest& guest, const StockFile& listed) {
    if (!systemd::is_listening()) {
        return;
    }
    const Request request{Request::Kind::stage, {guest.name, {listed.layout}}, guest.may_grow};
    Reply listing;
    listing.stock = {{"", 0, 0, listed.found, "", guest.is_kept}};
    std::string text = encode(request) + "\n" + encode(listing);
    for (const Lifeline& lifeline : lifelines) {
        text += "\n" + lifeline_name(*lifeline);
    }
    unstore(listed.id);
    const Descriptor note(::memfd_create("note", MFD_CLOEXEC));
    if (::write(note.get(), text.data(), text.size()) != std::ssize(text)) {
        return; // it is stock all the same, until the service ends
    }
    systemd::store(stored_name(stock_prefix, listed.id), {file.get(), note.get()});
    is_stored = true;
}

bool OpenFile::unstore(FileId id) {
    is_stored = is_stored && !systemd::unstore(stored_name(stock_prefix, id));
    return !is_stored;
}

std::map<FileId, OpenFile> restore_stock(systemd::Stored&& stored, StockIndex& index) {
    std::map<std::string, Lifeline> lifelines;
    std::map<std::string, std::vector<Descriptor>> others;
    for (auto& [name, fd] : stored) {
        if (name.starts_with(lifeline_prefix)) {
            lifelines[name] = stored_lifeline(std::move(fd));
        } else {
            others[name].push_back(std::move(fd));
        }
    }
    std::map<FileId, OpenFile> files;
    for (auto& [name, fds] : others) {
        try {
            const FileId id = prealloc::parse_number(name.substr(stock_prefix.size())).value();
            files[id] =
                restore_file(id, std::move(fds.at(0)), std::move(fds.at(1)), lifelines, index);
        } catch (const std::exception&) { // the store was full, or another version filled it
            systemd::unstore(name);
        }
    }
    return files;
}

} // namespace service
