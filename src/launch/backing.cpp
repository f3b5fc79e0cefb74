#include "launch/backing.hpp"

#include "launch/syscall_filter.hpp"
#include "prealloc/error.hpp"
#include "prealloc/huge_file.hpp"
#include "prealloc/text.hpp"

#include <algorithm>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

namespace launch {
namespace {

using prealloc::Descriptor;

void open_named_file(const qemu::Backend& backend, Backing& backing) {
    constexpr unsigned qemus_mode = 0644;
    const std::string& path = backend.mem_path;
    if (::access(path.c_str(), F_OK) != 0) {
        // Unnamed until it is full, so that a launch that dies leaves no pages behind.
        backing.file = prealloc::create_unnamed_file(prealloc::parent_directory(path), backend.size,
                                                     qemus_mode);
        backing.awaits_name = true;
        return;
    }
    backing.file = Descriptor::open(path, O_RDWR);
    if (prealloc::file_size(backing.file.get()) == 0) {
        prealloc::resize_file(backing.file.get(), backend.size);
    }
}

/// A mount of its own leaves no gap after a discard. But it cannot be sealed, would keep an
/// unplugged DIMM's pages, and would dodge the limits of the mount that the line names.
Descriptor try_own_mount(const plan::BackendPlan& item) {
    if (!item.keeps_reservation || !item.reserves || !item.limited_mount.empty() ||
        item.backend.use != qemu::Backend::Use::boot_ram ||
        (item.backend.seal && item.backend.share) || has_syscall_filter()) {
        return {};
    }
    try {
        Descriptor file = prealloc::create_reserved_file(item.page_size, item.backend.size);
        prealloc::check_reopening(file.get(), O_RDWR);
        return file;
    } catch (const prealloc::Error&) { // as for any user but root
        return {};
    }
}

} // namespace

Backing open_backing(const plan::BackendPlan& item) {
    const qemu::Backend& backend = item.backend;
    Backing backing{&item};
    if (item.store == plan::Store::named_file) {
        open_named_file(backend, backing);
        return backing;
    }
    backing.file = try_own_mount(item);
    backing.has_own_mount = static_cast<bool>(backing.file);
    if (backing.has_own_mount) {
        return backing;
    }
    backing.file = item.store == plan::Store::memfd
                       ? prealloc::create_huge_memfd(item.page_size, backend.size)
                       : prealloc::create_unnamed_file(item.directory, backend.size);
    prealloc::check_reopening(backing.file.get(), O_RDWR);
    return backing;
}

prealloc::FillJob fill_job(const plan::BackendPlan& item, int fd) {
    return {fd, item.backend.size, item.page_size, item.extents, item.spill_nodes, item.reserves};
}

void fill_backings(std::vector<Backing>& backings, const prealloc::Crews& crews,
                   const prealloc::ProgressSink& progress) {
    std::vector<Backing*> empty;
    std::vector<prealloc::FillJob> jobs;
    for (Backing& backing : backings) {
        if (const plan::BackendPlan& item = *backing.item; !backing.is_full && item.in_background) {
            // The reservation belongs to the file, and outlives the mapping.
            const prealloc::Mapping reserving(backing.file.get(), item.backend.size, item.page_size,
                                              true);
        } else if (!backing.is_full) {
            empty.push_back(&backing);
            jobs.push_back(fill_job(*backing.item, backing.file.get()));
        }
    }
    if (jobs.empty()) {
        return;
    }
    prealloc::Fill fill(std::move(jobs), crews);
    do {
        progress(fill.progress());
    } while (!fill.wait_for(std::chrono::milliseconds(100)));
    const auto found = fill.finish();
    for (std::size_t index = 0; index < empty.size(); ++index) {
        empty[index]->found = found[index];
        empty[index]->is_full = true;
    }
}

service::Order order_for(const plan::Plan& plan, const qemu::Guest& guest,
                         const plan::Settings& settings) {
    service::Order order{
        guest.name,      {}, plan.left_to_qemu, {}, plan.pins.dedicated, settings.fill_cpus,
        settings.threads};
    order.in_background =
        plan.fills_in_background() && std::ranges::all_of(plan.backends, [](const auto& item) {
            return item.in_background || !item.supplied;
        });
    order.own_cpus = order.in_background ? prealloc::IdSet{} : order.own_cpus;
    for (const auto& item : plan.backends) {
        if (item.supplied) {
            order.files.push_back(fill_job(item, -1));
        } else {
            prealloc::add_pages(order.pages_to_free, item.page_size, item.shares);
        }
    }
    return order;
}

void complete_backing(const Backing& backing) {
    if (backing.awaits_name) {
        prealloc::name_file(backing.file.get(), backing.item->backend.mem_path);
    } else if (backing.item->backend.seal && !backing.has_own_mount) {
        prealloc::seal_size(backing.file.get()); // virtio-gpu's blobs need it
    }
}

std::optional<plan::Notice> misplacement(const plan::BackendPlan& item,
                                         const prealloc::PageCounts& found) {
    if (found.contains(prealloc::unknown_node)) {
        const bool could_be_wrong =
            item.spill_nodes.size() > 1 || item.binding.mode != prealloc::Policy::none;
        return could_be_wrong ? std::optional(plan::Notice{plan::Kind::placement_unverified,
                                                           {item.backend.id}})
                              : std::nullopt;
    }
    if (item.present_pages > 0 || found == item.shares) {
        return {};
    }
    std::vector<std::string> places;
    for (const auto& [node, pages] : found) {
        places.push_back(fmt::format("{} on node {}", pages, node));
    }
    return plan::Notice{plan::Kind::misplaced, {item.backend.id, prealloc::join(places, ", ")}};
}

Descriptor make_text_file(const std::string& text) {
    Descriptor file(::memfd_create("qemu-prealloc-config", MFD_CLOEXEC));
    if (!file) {
        prealloc::throw_errno("create a config file for QEMU");
    }
    prealloc::write_all(file.get(), "a config file for QEMU", text);
    prealloc::check_reopening(file.get(), O_RDONLY);
    return file;
}

} // namespace launch
