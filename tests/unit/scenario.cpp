#include "scenario.hpp"

#include "plan/make_plan.hpp"
#include "prealloc/system/text.hpp"

#include <filesystem>
#include <fstream>
#include <numeric>
#include <stdexcept>

#include <fmt/core.h>
#include <fmt/format.h>

Scenario::Scenario() {
    facts.host.default_page_size = small_page;
    facts.free_descriptors.resize(100);
    std::iota(facts.free_descriptors.begin(), facts.free_descriptors.end(), 3);
    prealloc::PathFacts& huge = facts.paths["/huge"];
    huge.kind = prealloc::PathFacts::Kind::directory;
    huge.page_size = small_page;
    huge.mount_point = "/huge";
}

Scenario& Scenario::node(int id, int cores, std::uint64_t free_pages, int threads, int caches) {
    prealloc::Host& host = facts.host;
    prealloc::Node& added = host.nodes[id];
    const auto first = static_cast<int>(host.online_cpus.size());
    for (int core = 0; core < cores; ++core) {
        IdSet cpus;
        for (int thread = 0; thread < threads; ++thread) {
            cpus.insert(first + core * threads + thread);
        }
        host.cores.push_back({cpus, first + core * caches / cores, false});
        added.cpus |= cpus;
    }
    host.online_cpus |= added.cpus;
    host.self.cpu_mask = host.self.allowed_cpus = host.online_cpus;
    host.self.allowed_nodes.insert(id);
    pool().nodes[id] = {free_pages, free_pages, 0};
    return *this;
}

Scenario& Scenario::distance(int from, int to, int value) {
    facts.host.nodes.at(from).distances[to] = facts.host.nodes.at(to).distances[from] = value;
    return *this;
}

plan::Plan Scenario::plan(const std::string& line) const {
    plan::Facts now = facts;
    now.count_memory(stock);
    return plan::make_plan({qemu::read_guest(argv_of(line)), now, settings});
}

qemu::Argv argv_of(const std::string& line) {
    qemu::Argv argv{"qemu-system-x86_64"};
    for (const auto word : prealloc::split(line, " ")) {
        argv.emplace_back(word);
    }
    return argv;
}

std::string cell(const std::string& id, std::uint64_t pages, const std::string& more) {
    return fmt::format(" -object memory-backend-memfd,id={0},hugetlb=on,prealloc=on,size={1}{2}{3}"
                       " -numa node,memdev={0}",
                       id, pages * small_page, more.empty() ? "" : ",", more);
}

std::string shared_cell(const std::string& id, std::uint64_t pages, const std::string& more) {
    return fmt::format(" -object memory-backend-file,id={0},mem-path=/huge,share=on,prealloc=on,"
                       "size={1}{2}{3} -numa node,memdev={0}",
                       id, pages * small_page, more.empty() ? "" : ",", more);
}

std::vector<int> dedicated_cpus(const plan::Plan& plan) {
    std::vector<int> cpus;
    for (const auto& [index, mask] : plan.pins.vcpus) {
        cpus.push_back(mask.size() == 1 ? mask.front() : -1);
    }
    return cpus;
}

TestTree::TestTree() : directory_(std::filesystem::temp_directory_path() / "prealloc-XXXXXX") {
    if (::mkdtemp(directory_.data()) == nullptr) {
        throw std::runtime_error("cannot make " + directory_);
    }
}

TestTree::~TestTree() {
    std::error_code ignored;
    std::filesystem::remove_all(directory_, ignored);
}

void TestTree::file(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(prealloc::parent_directory(directory_ + path));
    std::ofstream(directory_ + path) << text;
}
