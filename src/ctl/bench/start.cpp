#include "ctl/bench/start.hpp"

#include "ctl/bench/advice.hpp"
#include "ctl/bench/backed_memory.hpp"
#include "ctl/bench/child.hpp"
#include "ctl/bench/interrupts.hpp"
#include "ctl/bench/scratch_directory.hpp"
#include "ctl/bench/temporary_pages.hpp"
#include "ctl/status/running_guest.hpp"
#include "plan/memory/steps.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/pipes.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/qmp.hpp"
#include "survey/program.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>
#include <thread>

#include <nlohmann/json.hpp>
#include <unistd.h>

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;

struct Recipe {
    std::string name;
    Prealloc prealloc;
    std::optional<qemu::Argv> options; ///< the launcher's; nothing for plain QEMU
};

double milliseconds_since(Clock::time_point start) {
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// `floor` comes first.
std::vector<Recipe> recipes_for(const StandIn& guest, const StartSettings& settings,
                                const std::string& socket) {
    // A guest that locks its RAM is filled whatever its line says.
    const Prealloc ours = guest.is_locked() ? Prealloc::as_written : Prealloc::by_default;
    std::vector<Recipe> recipes{{"floor", Prealloc::none, {}}};
    if (!guest.is_made_up()) {
        recipes.push_back({"as-written", Prealloc::as_written, {}});
    }
    recipes.push_back({"qemu-default", Prealloc::by_default, {}});
    recipes.push_back({"qemu-tuned", Prealloc::tuned, {}});
    recipes.push_back({"cold", ours, qemu::Argv{}});
    if (settings.is_confined) {
        recipes.push_back({"cold-service", ours, {{"--fill-cpus", "all"}}});
    }
    if (plan::why_no_background(guest.original()).empty()) {
        recipes.push_back({"background", ours, {{"--background-fill"}}});
    }
    if (guest.warm_bytes() > 0) {
        recipes.push_back({"warm", Prealloc::for_warmth, {{"--socket", socket}}});
    }
    if (settings.with_pass_through) {
        recipes.push_back({"pass-through", Prealloc::none, qemu::Argv{}});
    }
    if (!settings.with_options.empty()) {
        recipes.push_back({"cold-with", ours, settings.with_options});
    }
    return recipes;
}

/// The time for the whole guest, if only 1/`factor` of it was timed. QEMU's own start and the
/// launcher's steps other than the fill take the same time at any size.
double project(const StartCase& each, double floor, double factor) {
    double fixed = floor;
    for (const char* phase : {"plan", "lock", "handover"}) {
        fixed += each.phases.contains(phase) ? median(each.phases.at(phase)) : 0;
    }
    const double time = median(each.milliseconds);
    const bool waits_for_memory = each.fills && each.until_full.empty();
    return time + (waits_for_memory ? std::max(time - fixed, 0.0) * (factor - 1) : 0);
}

class StartBenchmark {
public:
    explicit StartBenchmark(const StandIn& guest) : guest_(guest), pages_(guest.growth()) {
        if (guest.warm_bytes() > 0) {
            start_service();
        }
    }

    void run(const Recipe& recipe, StartCase& result) const {
        qemu::Argv argv = guest_.command_line(recipe.prealloc, Child::passed_as);
        if (recipe.name == "warm") {
            const auto start = Clock::now();
            Child(through_launcher("warm", *recipe.options, argv)).require_success();
            result.staging.push_back(milliseconds_since(start));
        }
        if (recipe.options) {
            qemu::Argv options{"--report", report_path_};
            options.insert(options.end(), recipe.options->begin(), recipe.options->end());
            argv = through_launcher("run", options, argv);
        }
        auto [ours, theirs] = prealloc::make_socket_pair();
        const auto start = Clock::now();
        const Child qemu(argv, theirs.get());
        theirs.reset();
        try {
            static_cast<void>(qemu::Monitor(std::move(ours)).is_running());
        } catch (const prealloc::Error&) {
            check_interrupt();
            throw prealloc::Error("case " + recipe.name + " did not start: " + qemu.last_words());
        }
        result.milliseconds.push_back(milliseconds_since(start));
        for (auto fill = report::read_fill_record({}, qemu.pid()); fill;
             fill = report::read_fill_record({}, qemu.pid())) {
            if (fill->state == "full") {
                result.until_full.push_back(milliseconds_since(start));
                break;
            }
            check_interrupt();
            if (fill->state != "filling") {
                throw prealloc::Error("the background fill stopped, as " + fill->note);
            }
            std::this_thread::sleep_for(std::chrono::milliseconds(2));
        }

        const double in_launcher = recipe.options ? read_report(recipe, result) : 0;
        result.phases["qemu"].push_back(result.milliseconds.back() - in_launcher);
        result.last_seen = status::examine_guest({}, {qemu.pid(), "", argv});
    }

    [[nodiscard]] const std::string& socket() const { return socket_; }

private:
    /// The host's own configuration and service are kept out of it.
    [[nodiscard]] qemu::Argv through_launcher(const char* command, const qemu::Argv& options,
                                              const qemu::Argv& rest) const {
        qemu::Argv argv{launcher_, command, "--config", "/dev/null", "--socket", "none"};
        argv.insert(argv.end(), options.begin(), options.end());
        argv.emplace_back("--");
        argv.insert(argv.end(), rest.begin(), rest.end());
        return argv;
    }

    void start_service() {
        service_.emplace(through_launcher("serve", {"--socket", socket_}, {}));
        const prealloc::Descriptor ended = prealloc::watch_process(service_->pid());
        while (!prealloc::contains(service_->last_words(), "listening")) {
            if (prealloc::wait_readable(ended.get(), std::chrono::milliseconds(2))) {
                service_->require_success();
            }
        }
    }

    /// Returns the launcher's share of the time. Throws if the launcher fell back, as the time
    /// would then be that of another case.
    double read_report(const Recipe& recipe, StartCase& result) const {
        const auto report = nlohmann::json::parse(prealloc::Sysroot().text_or_empty(report_path_));
        const auto& backends = report.at("backends");
        const bool left_some =
            std::any_of(backends.begin(), backends.end(),
                        [](const auto& backend) { return backend.at("action") == "leave"; });
        const bool as_meant =
            (recipe.prealloc == Prealloc::none || (!backends.empty() && !left_some)) &&
            (recipe.name != "warm" || report.at("warm_bytes") == guest_.warm_bytes());
        if (!as_meant) {
            throw prealloc::Error("case " + recipe.name + " fell back to a plain start: " +
                                  report.at("backends").dump() + report.at("warnings").dump());
        }
        double total = 0;
        for (const auto& [phase, milliseconds] : report.at("timings_ms").items()) {
            if (phase != "map" && phase != "qemu") { // those are QEMU's own time
                result.phases[phase].push_back(milliseconds.get<double>());
                total += milliseconds.get<double>();
            }
        }
        return total;
    }

    const StandIn& guest_;
    std::string launcher_ = survey::launcher_path();
    TemporaryPages pages_;
    ScratchDirectory scratch_;
    std::string socket_ = scratch_.file("socket");
    // In memory, since a disk's latency would count against the launcher.
    prealloc::Descriptor report_ = qemu::make_config_copy("");
    std::string report_path_ =
        "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(report_.get());
    std::optional<Child> service_;
};

} // namespace

std::vector<StartCase> time_starts(const StandIn& guest, const StartSettings& settings,
                                   const std::function<void(unsigned)>& on_round) {
    const StartBenchmark benchmark(guest);
    const std::vector<Recipe> recipes = recipes_for(guest, settings, benchmark.socket());
    const std::size_t count = recipes.size();
    std::vector<StartCase> cases(count);
    std::vector<std::size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (unsigned round = 0; round <= settings.runs; ++round) {
        on_round(round);
        // A start is quicker after some cases than after others, so each round has a new order.
        std::shuffle(order.begin(), order.end(), std::mt19937(round));
        for (const std::size_t index : order) {
            if (recipes[index].prealloc != Prealloc::none) {
                have_memory_backed(guest.bytes() - guest.huge_bytes());
            }
            StartCase thrown_away;
            benchmark.run(recipes[index], round == 0 ? thrown_away : cases[index]);
        }
    }
    const double factor =
        static_cast<double>(guest.whole_bytes()) / static_cast<double>(guest.bytes());
    for (std::size_t index = 0; index < count; ++index) {
        StartCase& each = cases[index];
        const Prealloc prealloc = recipes[index].prealloc;
        each.name = recipes[index].name;
        each.fills = prealloc == Prealloc::as_written ? guest.original().has_resident_ram()
                                                      : prealloc != Prealloc::none;
        each.projected_ms = project(each, median(cases.front().milliseconds), factor);
    }
    // A locked guest cannot start without its memory, and one that is filled in the foreground
    // anyway must not pass for a background start.
    std::erase_if(cases, [&](const StartCase& each) {
        return (each.name == "floor" && guest.is_locked()) ||
               (each.name == "background" && each.until_full.empty());
    });
    add_advice(guest, settings, cases);
    return cases;
}

} // namespace bench
