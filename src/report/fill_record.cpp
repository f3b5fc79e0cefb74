#include "report/fill_record.hpp"

#include "prealloc/system/byte_locks.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "warm/protocol.hpp"

#include <algorithm>
#include <filesystem>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sys/mman.h>
#include <unistd.h>

namespace report {
namespace {

using prealloc::Descriptor;

constexpr const char* record_name = "qemu-prealloc-fill";
constexpr prealloc::ByteRange sign_of_life{0, 1};

FillRecord read_record_at(const std::string& descriptors, const std::string& name) {
    const Descriptor memfd = prealloc::find_memfd(descriptors + name);
    const auto file =
        Descriptor::open(prealloc::descriptor_path(memfd.get()), O_RDONLY | O_NONBLOCK);
    const bool has_filler = !prealloc::bytes_locked_by_others(file.get(), sign_of_life).empty();
    // The companion adds a line, so that no reader sees a half-written one.
    std::string text = prealloc::read_all(file.get(), "a fill's record", 64 * prealloc::KiB);
    text.erase(std::min(text.rfind('\n'), text.size()));
    const auto json = nlohmann::json::parse(text.substr(text.rfind('\n') + 1));
    FillRecord record{json.at("state"),
                      json.at("note"),
                      json.at("addresses"),
                      json.at("ms"),
                      warm::pools_of(json.at("planned")),
                      warm::pools_of(json.at("found")),
                      json.at("total")};
    if (record.state == "filling" && !has_filler) {
        record.state = "stopped";
        record.note = "the companion has died";
    }
    return record;
}

} // namespace

prealloc::PoolCounts FillRecord::spilled() const {
    prealloc::PoolCounts pages;
    for (const auto& [pool, count] : found) {
        const auto excess =
            prealloc::left_after(count, planned.contains(pool) ? planned.at(pool) : 0);
        if (excess > 0 && pool.page_size > static_cast<std::uint64_t>(::getpagesize())) {
            pages[pool] = excess;
        }
    }
    return pages;
}

Descriptor create_fill_record() {
    Descriptor file(::memfd_create(record_name, MFD_CLOEXEC));
    if (!file) {
        prealloc::throw_errno("create the record of a background fill");
    }
    return file;
}

Descriptor open_as_filler(int record_fd) {
    auto file = Descriptor::open(prealloc::descriptor_path(record_fd), O_RDWR | O_APPEND);
    prealloc::lock_bytes(file.get(), sign_of_life);
    return file;
}

void write_fill_record(int fd, const FillRecord& record) {
    const nlohmann::json json{{"state", record.state},
                              {"note", record.note},
                              {"addresses", record.addresses},
                              {"total", record.total_bytes},
                              {"ms", record.milliseconds},
                              {"planned", warm::pools_json(record.planned)},
                              {"found", warm::pools_json(record.found)}};
    prealloc::write_all(fd, "the record of a background fill",
                        json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

std::optional<FillRecord> read_fill_record(const prealloc::Sysroot& root, int pid) {
    const std::string descriptors = fmt::format("/proc/{}/fd/", pid);
    try {
        for (const auto fd : root.numbered(descriptors, "")) {
            std::error_code closed;
            if (std::filesystem::read_symlink(root.path(descriptors + std::to_string(fd)),
                                              closed) ==
                fmt::format("/memfd:{} (deleted)", record_name)) {
                return read_record_at(root.path(descriptors), std::to_string(fd));
            }
        }
    } catch (const prealloc::Error&) {           // it has ended, or is another user's
    } catch (const nlohmann::json::exception&) { // the guest's process has written over it
    }
    return std::nullopt;
}

} // namespace report
