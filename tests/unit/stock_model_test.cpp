// Drives the stock index through random staging, orders, drains, hang-ups and shortages, against
// a model of the kernel that knows every page.
#include "catch.hpp"
#include "scenario.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "service/stock_index.hpp"

#include <algorithm>
#include <array>
#include <random>
#include <set>

#include <rapidcheck.h>

namespace {

class StockModel {
public:
    explicit StockModel(unsigned seed) : random_(seed) {}

    void step() {
        static constexpr std::array steps{
            &StockModel::queue, &StockModel::stage, &StockModel::stage,    &StockModel::order,
            &StockModel::drain, &StockModel::order, &StockModel::end_guest};
        (this->*steps.at(below(steps.size())))();
        check();
    }

    /// With all stock drained and all guests ended, every page is back in its pool.
    void wind_up() {
        index_.remove(any, "");
        apply();
        while (!running_.empty()) {
            end_guest();
        }
        RC_ASSERT(files_.empty());
        RC_ASSERT(free_ == pool_sizes());
    }

private:
    using Pages = std::map<std::uint64_t, int>; ///< the node of each page that a file has

    static PageCounts pool_sizes() { return {{0, 24}, {1, 24}}; }
    static bool any(const service::StagedGuest& /*guest*/) { return true; }

    static Pages pages_wanted(const prealloc::FillJob& job) {
        Pages pages;
        for (const auto& extent : job.extents) {
            for (std::uint64_t at = 0; at < extent.count; ++at) {
                pages[extent.first + at * extent.stride] = extent.node;
            }
        }
        return pages;
    }

    static PageCounts by_node(const Pages& pages) {
        PageCounts counts;
        for (const auto& [page, node] : pages) {
            ++counts[node];
        }
        return counts;
    }

    std::uint64_t below(std::uint64_t limit) { return random_() % limit; }
    std::string some_name() { return std::array{"", "a", "b", "c"}.at(below(4)); }

    std::vector<prealloc::FillJob> some_jobs() {
        std::vector<prealloc::FillJob> jobs(1 + below(2));
        for (auto& job : jobs) {
            const auto half = 1 + below(6);
            const std::array<std::vector<prealloc::Extent>, 4> layouts{
                {{{0, 0, 2 * half}},
                 {{1, 0, 2 * half}},
                 {{0, 0, half}, {1, half, half}},
                 {{0, 0, half, 2}, {1, 1, half, 2}}}};
            job = {-1, 2 * half * small_page, small_page, layouts.at(below(4)), {}};
        }
        return jobs;
    }

    template <typename Matches>
    void free_pages(Pages& pages, const Matches& matches) {
        std::erase_if(pages, [&](const auto& page) {
            return matches(page.first, page.second) && ++free_[page.second] > 0;
        });
    }

    void apply(const service::FileChange& change) {
        RC_ASSERT(!given_.contains(change.file));
        Pages& pages = files_[change.file];
        for (const auto hole : change.holes) {
            free_pages(pages, [&](auto page, int) { return page - hole.first < hole.count; });
        }
        free_pages(pages, [&](auto page, int) {
            return change.closes || (change.resizes && page * small_page >= change.layout.size);
        });
        PageCounts left = change.pages_to_free;
        free_pages(pages, [&](auto, int node) { return left[node] > 0 && left[node]-- > 0; });
        if (change.closes) {
            files_.erase(change.file);
        }
    }

    void apply() {
        for (const auto& change : index_.take_changes()) {
            apply(change);
        }
        for (const auto& guest : index_.guests()) {
            for (auto& file : guest->files) {
                fill(file, 0);
            }
        }
    }

    /// Visits `most` of the file's pages in any order, and stops where a node is dry.
    void fill(service::StockFile& file, std::uint64_t most) {
        const Pages wanted = pages_wanted(file.layout);
        std::vector<std::pair<std::uint64_t, int>> order(wanted.begin(), wanted.end());
        std::shuffle(order.begin(), order.end(), random_);
        order.resize(std::min<std::size_t>(order.size(), most));
        Pages& pages = files_[file.id];
        PageCounts seen;
        for (const auto& [page, node] : order) {
            if (!pages.contains(page) && free_[node] == 0) {
                break;
            }
            free_[node] -= pages.emplace(page, node).second ? 1 : 0;
            ++seen[node];
        }
        if (!file.is_ready) {
            file.record(seen, pages.size());
        }
    }

    void queue() {
        const std::string name = some_name();
        try {
            index_.add({name, !name.empty() && below(2) == 0}, some_jobs(), 60 * small_page);
        } catch (const prealloc::OutOfPages&) { // over the cap
        }
        apply();
    }

    void stage() {
        if (const auto guest = index_.next_to_stage()) {
            const bool is_halted = below(3) == 0;
            for (auto& file : guest->files) {
                fill(file, is_halted ? below(8) : UINT64_MAX);
            }
            if (std::all_of(guest->files.begin(), guest->files.end(),
                            [](const auto& file) { return file.is_ready; })) {
                guest->state = service::StagedGuest::State::ready;
            } else if (!is_halted) {
                guest->fall_short("");
            }
            apply();
        }
    }

    void order() {
        const auto jobs = some_jobs();
        auto files = index_.take(some_name(), jobs);
        apply();
        for (auto& file : files) {
            fill(file, 0);
        }
        for (const auto& [pool, pages] : service::missing_pages(files)) {
            index_.give_up(pool, prealloc::left_after(pages, free_[pool.node]), any, "");
        }
        apply();
        bool goes_out = below(5) > 0; // else the client hangs up
        for (auto& file : files) {
            fill(file, file.is_ready ? 0 : UINT64_MAX);
            goes_out = goes_out && file.is_ready;
        }
        if (!goes_out) {
            index_.close(files);
            apply();
        }
        for (std::size_t at = 0; at < files.size(); ++at) {
            RC_ASSERT(given_.insert(files[at].id).second);
            RC_ASSERT(files_.at(files[at].id) == pages_wanted(jobs[at]));
            running_.push_back(files_.extract(files[at].id).mapped());
        }
    }

    /// How a part-filled file's pages are split between nodes is only an estimate.
    bool is_exact(const service::StockFile& file) {
        return plan::only(file.found, {0, 1}) == plan::only(by_node(files_[file.id]), {0, 1});
    }

    void drain() {
        const bool has_estimates = index_.has([&](const auto& guest) {
            return !std::all_of(guest.files.begin(), guest.files.end(),
                                [&](const auto& file) { return is_exact(file); });
        });
        const auto matches = [name = some_name()](const auto& each) { return each.name == name; };
        const auto before = prealloc::total_pages(free_);
        const auto bytes =
            below(2) == 0 ? index_.remove(matches, "")
                          : index_.give_up(warm::StockPart{below(9) * small_page}, matches, "");
        apply();
        RC_ASSERT(has_estimates || bytes == (prealloc::total_pages(free_) - before) * small_page);
    }

    void end_guest() {
        if (!running_.empty()) {
            plan::add_to(free_, by_node(running_.front()));
            running_.pop_front();
            index_.retry_waiting();
        }
    }

    void check() {
        PageCounts all = free_;
        for (const Pages& pages : running_) {
            plan::add_to(all, by_node(pages));
        }
        std::set<service::FileId> listed;
        for (const auto& guest : index_.guests()) {
            for (const auto& file : guest->files) {
                const Pages& pages = files_[file.id];
                const Pages wanted = pages_wanted(file.layout);
                RC_ASSERT(listed.insert(file.id).second && !given_.contains(file.id));
                RC_ASSERT(std::includes(wanted.begin(), wanted.end(), pages.begin(), pages.end()));
                RC_ASSERT(!file.is_ready || pages == wanted);
                RC_ASSERT(file.present_bytes() == pages.size() * small_page);
                RC_ASSERT(is_exact(file) || (!file.is_ready && file.layout.extents.size() > 1));
                plan::add_to(all, by_node(pages));
            }
        }
        RC_ASSERT(listed.size() == files_.size());
        RC_ASSERT(all == pool_sizes());
    }

    std::mt19937 random_;
    service::StockIndex index_;
    PageCounts free_ = pool_sizes();
    std::map<service::FileId, Pages> files_;
    std::list<Pages> running_;
    std::set<service::FileId> given_;
};

} // namespace

TEST_CASE("no page of stock is promised twice or lost") {
    CHECK(rc::check([] {
        StockModel model(*rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<unsigned>()));
        for (int step = 0; step < 100; ++step) {
            model.step();
        }
        model.wind_up();
    }));
}
