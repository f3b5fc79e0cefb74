#include "launch/backing.hpp"

#include "plan/warmth.hpp"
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

} // namespace

Backing open_backing(const plan::BackendPlan& item) {
    const qemu::Backend& backend = item.backend;
    Backing backing{&item};
    if (item.store == plan::Store::named_file) {
        open_named_file(backend, backing);
        return backing;
    }
    backing.file = prealloc::create_unnamed_file(item.directory, backend.size);
    prealloc::check_reopening(backing.file.get(), O_RDWR);
    return backing;
}

void fill_backings(std::vector<Backing>& backings, const prealloc::Crews& crews,
                   const prealloc::ProgressSink& progress) {
    std::vector<Backing*> empty;
    std::vector<prealloc::FillJob> jobs;
    for (Backing& backing : backings) {
        if (!backing.is_full) {
            empty.push_back(&backing);
            jobs.push_back(backing.item->fill_job(backing.file.get()));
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

warm::Order order_for(const plan::Plan& plan, const qemu::Guest& guest,
                      const plan::Settings& settings) {
    warm::Order order{
        guest.name,      {}, plan.left_to_qemu, {}, plan.pins.dedicated, settings.fill_cpus,
        settings.threads};
    order.qemu_words = guest.line.argv.size();
    order.layout = plan.warm_layout;
    order.is_never_warm = !plan::may_start_warm(guest);
    for (const auto& item : plan.backends) {
        if (item.supplied) {
            order.files.push_back(item.fill_job());
        } else {
            prealloc::add_pages(order.pages_to_free, item.page_size, item.shares);
        }
    }
    return order;
}

void complete_backing(const Backing& backing) {
    if (backing.awaits_name) {
        prealloc::name_file(backing.file.get(), backing.item->backend.mem_path);
    }
}

void note_misplacement(const plan::BackendPlan& item, const prealloc::PageCounts& found,
                       plan::Plan& plan) {
    if (found.contains(prealloc::unknown_node)) {
        if (item.spill_nodes.size() > 1 || item.binding.mode != prealloc::Policy::none) {
            plan.warnings.push_back({plan::Kind::placement_unverified, {item.backend.id}});
        }
    } else if (item.present_pages == 0 && found != item.shares) {
        std::vector<std::string> places;
        for (const auto& [node, pages] : found) {
            places.push_back(fmt::format("{} on node {}", pages, node));
        }
        plan.warnings.push_back(
            {plan::Kind::misplaced, {item.backend.id, prealloc::join(places, ", ")}});
    }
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
