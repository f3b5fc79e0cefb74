// A program as one could have been written for the release: it calls every function of every
// installed header, and initialises structs by position. It prints what should not change.
#include <prealloc/affinity.hpp>
#include <prealloc/cgroup.hpp>
#include <prealloc/cores.hpp>
#include <prealloc/cpu_claims.hpp>
#include <prealloc/descriptor.hpp>
#include <prealloc/error.hpp>
#include <prealloc/fill.hpp>
#include <prealloc/host.hpp>
#include <prealloc/huge_file.hpp>
#include <prealloc/id_set.hpp>
#include <prealloc/mapping.hpp>
#include <prealloc/memory_policy.hpp>
#include <prealloc/mounts.hpp>
#include <prealloc/path_facts.hpp>
#include <prealloc/pool_loan.hpp>
#include <prealloc/pool_lock.hpp>
#include <prealloc/pools.hpp>
#include <prealloc/sizes.hpp>
#include <prealloc/sysroot.hpp>
#include <prealloc/text.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <iostream>

using namespace prealloc;

namespace {

constexpr std::uint64_t page = 2 * MiB;

template <typename... Values>
void show(const char* label, const Values&... values) {
    std::cout << label;
    ((std::cout << ' ' << values), ...) << '\n';
}

void use_text() {
    show("text", trim(" a "), split("a,b", ",").size(), join({"a", "b"}, "+"), contains("ab", "b"),
         *parse_number("ff", 16), labelled_value("A: b", "A:"), labelled_number("A: 7", "A:"),
         base_name("/a/b"), parent_directory("/a/b"));
    show("sizes", format_size(GiB + KiB), *parse_size("2M"), pages_for(3, 2), left_after(1, 2));
    IdSet ids = *IdSet::parse("0-2,8");
    ids.insert(largest_id);
    ids |= IdSet{4};
    show("ids", ids.to_string(), IdSet::from_mask(ids.to_mask()) == ids, ids.ids().size(),
         ids.empty(), ids.front(), *ids.begin(), ids.end() - ids.begin(), ids.contains(3),
         ids.includes({1}), ids.avoiding({0}).size(), ((ids & IdSet{1, 2}) - IdSet{1}).front(),
         ids < (ids | ids), parse_id_list("3,1")->front(), name_ids("node", {0, 1}));
    try {
        errno = ENOENT;
        throw_errno("open", "it");
    } catch (const Error& error) {
        show("error", error.what(), error.code(), errno_text(EBUSY), OutOfPages("none", 1).code());
    }
}

void use_host(const Sysroot& root) {
    const Host host = read_host(root);
    const Node& node = host.nodes.at(1);
    show("host", host.node_ids().size(), host.memory_nodes().size(), host.cpus_of({1}).to_string(),
         host.nodes_with({0}).front(), host.page_sizes().front(), host.distance(0, 1),
         host.by_distance({1}, {0, 1}).front(), host.default_page_size, host.isolated_cpus.size(),
         host.cores.size(), node.cpus.size(), node.has_memory, node.total_bytes.value_or(0),
         node.spare_bytes.value_or(0), node.distances.size());
    const Confinement self{
        {0}, {0, 1}, {1}, {Policy::interleave, {1}}, {{"f", page, GiB, page, true}}};
    show("confinement", self.cpu_mask.size(), self.allowed_cpus.size(), self.allowed_nodes.front(),
         policy_name(self.policy.mode), self.limits[0].free_pages(), self.limits[0].on_reservations,
         host.self.allowed_cpus.size(),
         read_hugetlb_limits(root, host.mounts, {page}, "self", "/machine").size());
    const Core core = read_cores(root, host.online_cpus).back();
    show("core", core.cpus.to_string(), core.cache, core.slow);
    const Pool pool = read_pool(root, page);
    show("pools", pool.on(1).persistent(), pool.free(), pool.unreserved(), pool.overcommit_room(),
         pool.reserved, read_pools(root).at(page) == pool, read_node_ids(root).size(),
         pool_directory({page, 1}), pool_directory(root, {page, 1}),
         NodePool{5, 4, 1}.persistent());
    root.write("/note", "7");
    show("sysroot", root.is_live(), root.path("/a"), *root.text("/note"), root.text_or_empty("/no"),
         *root.number("/note"), root.ids("/note")->front(),
         root.numbered("/sys/devices/system/node", "node").size());
}

void use_this_process() {
    const IdSet mask = get_affinity();
    show("affinity", set_affinity(0, mask).to_string(), reachable_cpus(mask).to_string(),
         policy_name(inherited_policy({0}).mode), bind_thread_memory({0}));
    CpuClaims claims;
    const CpuClaims copy(Descriptor::open(descriptor_path(claims.descriptor()), O_RDONLY));
    show("claims", claims.try_hold({mask.front()}));
    show("claimed", claims.held().size(), copy.held_by_others().size(), claimed_cpus().size());
    std::array<int, 2> ends{};
    show("pipe", ::pipe(ends.data()));
    Descriptor writer(ends[1]);
    write_all(writer.get(), "pipe", "words");
    writer.reset();
    show("descriptor", read_all(ends[0], "pipe", KiB), static_cast<bool>(writer), writer.release());
}

void use_pages(const std::string& hugetlbfs) {
    const PoolLock lock({{page, 0}});
    PoolWatch watch;
    show("lock", lock.covers({{page, 0}}), lock.warning(), PoolLock::patience.count(),
         PoolLock().descriptors().size(), watch.stalled(std::chrono::seconds(9)));
    PoolLoan loan;
    loan.grow({{{page, 0}, 1}});
    [[maybe_unused]] const auto not_overloaded = &PoolLoan::grow;
    show("loan", loan.owed().at({page, 0}), watch.pools().contains(page));
    loan.repay();

    const Descriptor memfd = create_huge_memfd(page, page);
    resize_file(memfd.get(), 4 * page);
    seal_size(memfd.get());
    Fill fill({{memfd.get(), 4 * page, page, {{0, 0, 4, 1}}, {0}, true}},
              {{0, {get_affinity(), 1}}}, Priority::normal);
    while (!fill.wait_for(std::chrono::milliseconds(10))) {
    }
    const NodeProgress progress = fill.progress().at(0);
    fill.stop();
    const PageCounts found = fill.finish().at(0);
    show("filled", total_pages(found), nodes_of(found).front(), progress.done_bytes,
         progress.total_bytes, unknown_node);

    const Descriptor file = create_unnamed_file(hugetlbfs, 2 * page, 0600);
    const Mapping mapping(file.get(), 2 * page, page, true);
    show("populated", mapping.populate({0, 1, 1, 1}));
    show("mapping", mapping.locate({0, 1, 1, 1}).at(0), mapping.page(1) - mapping.page(0));
    name_file(file.get(), hugetlbfs + "/named");
    const PathFacts facts = examine_path({}, read_host(), hugetlbfs + "/named");
    ::unlink((hugetlbfs + "/named").c_str());
    show("path", facts.kind == PathFacts::Kind::file, facts.why_unusable, facts.page_size,
         facts.file_size, facts.present_pages, facts.mount_point, facts.quota_pages.has_value(),
         facts.quota_free_pages, facts.set_aside_pages);
    const std::vector<Mount> mounts = read_mounts({});
    const Mount& mount = *mount_holding(mounts, hugetlbfs);
    show("mount", mount.type, mount.root, *mount.option("pagesize"),
         is_within(hugetlbfs, mount.point));
}

} // namespace

int main(int /*argc*/, char** argv) {
    use_text();
    use_host(Sysroot(argv[1]));
    use_this_process();
    use_pages(argv[2]);
}
