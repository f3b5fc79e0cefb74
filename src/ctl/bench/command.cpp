#include "ctl/bench/command.hpp"

#include "config/arguments.hpp"
#include "config/values.hpp"
#include "ctl/bench/domain.hpp"
#include "ctl/bench/interrupts.hpp"
#include "ctl/bench/report.hpp"
#include "output/text.hpp"
#include "plan/memory/shortage.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"
#include "report/journal_socket.hpp"
#include "survey/program.hpp"

#include <algorithm>
#include <functional>
#include <tuple>

#include <fmt/core.h>
#include <fmt/format.h>
#include <unistd.h>

namespace bench {
namespace {

using config::Arguments;
using config::parse_arguments;
using config::Syntax;
using config::UsageError;
using config::Words;
using prealloc::GiB;

std::vector<config::Flag> bench_flags(std::vector<config::Flag> flags) {
    flags.insert(flags.end(), {{"runs", "N", "measure each case N times"},
                               {"json", "", "print JSON"},
                               {"svg", "FILE", "also draw a chart"}});
    return flags;
}

unsigned runs_of(const Arguments& arguments, unsigned otherwise) {
    return arguments.read("runs", otherwise, [](const std::string& text) {
        return config::parse_count(text, 1, 1000);
    });
}

enum class Pages { any, huge };

/// Reads --size and --page-size. A page size of 0 stands for ordinary pages.
std::pair<std::uint64_t, std::uint64_t>
sizes_of(const Arguments& arguments, const prealloc::Host& host, std::uint64_t usual, Pages pages) {
    const auto size = arguments.read("size", usual, config::parse_bytes);
    const auto ordinary = prealloc::read_base_page_size();
    const auto page_size =
        arguments.read("page-size", host.default_page_size, [&](const std::string& text) {
            return text == "ordinary" ? ordinary : config::parse_page_size(text);
        });
    const bool is_ordinary = page_size == ordinary;
    if (is_ordinary && pages == Pages::huge) {
        throw UsageError("--page-size: 'bench memory' measures hugepages; " +
                         plan::page_size_advice(host));
    }
    if (!is_ordinary && !host.pools.contains(page_size)) {
        throw UsageError("--page-size: " + plan::no_such_size(host, page_size) +
                         (pages == Pages::any ? ", or say 'ordinary'" : ""));
    }
    const auto granule = std::max(page_size, 2 * prealloc::MiB);
    return {(size + granule - 1) / granule * granule, is_ordinary ? 0 : page_size};
}

std::function<void(unsigned)> round_counter(unsigned runs) {
    return [runs](unsigned round) {
        if (::isatty(STDERR_FILENO) != 0) {
            output::print_aside(round == 0 ? "warming up\r"
                                           : fmt::format("run {} of {}\033[K\r", round, runs));
        }
    };
}

int publish(const Arguments& arguments, const BenchReport& report) {
    output::print_aside(::isatty(STDERR_FILENO) != 0 ? "\033[K" : "");
    output::print(arguments.has("json") ? report.json : chart_text(report.chart) + report.details);
    if (arguments.has("svg")) {
        output::write_file(arguments.text("svg"), chart_svg(report.chart));
    }
    return 0;
}

Words guest_of(const Arguments& arguments) {
    Words argv = arguments.rest;
    if (argv.size() > 1 && (arguments.has("size") || arguments.has("page-size"))) {
        throw UsageError("give either a QEMU command line, or --size and --page-size");
    }
    if (argv.size() == 1 && prealloc::parse_size(argv[0])) {
        throw UsageError("'" + argv[0] + "' is taken for a QEMU; for a size, say --size " +
                         argv[0]);
    }
    if (argv.empty()) {
        argv.push_back(survey::native_qemu_name());
    }
    argv[0] = survey::find_program(argv[0]);
    if (argv.size() == 1) {
        const auto [size, page_size] =
            sizes_of(arguments, prealloc::read_host(), 8 * GiB, Pages::any);
        const auto type = page_size == 0
                              ? "ram"
                              : fmt::format("memfd,share=off,hugetlb=on,hugetlbsize={}", page_size);
        argv.insert(argv.end(),
                    {"-object", fmt::format("memory-backend-{},id=m,size={}", type, size),
                     "-machine", "memory-backend=m"});
    }
    return argv;
}

int bench_start(const Arguments& arguments, const std::vector<ctl::DomainSource>& sources) {
    StartSettings settings;
    settings.runs = runs_of(arguments, settings.runs);
    settings.with_pass_through = arguments.has("pass-through");
    const std::string options = arguments.text("with");
    for (const auto word : prealloc::split(options, " ")) {
        settings.with_options.emplace_back(word);
    }
    const StandIn guest(sources.empty() ? guest_of(arguments)
                                        : enter_domain(sources, arguments, settings),
                        sources.empty() && arguments.rest.size() <= 1);
    return publish(arguments,
                   start_report(guest, time_starts(guest, settings, round_counter(settings.runs))));
}

int bench_memory(const Arguments& arguments) {
    const prealloc::Host host = prealloc::read_host();
    MemorySettings settings;
    std::tie(settings.size, settings.page_size) = sizes_of(arguments, host, 2 * GiB, Pages::huge);
    settings.runs = runs_of(arguments, settings.runs);
    return publish(
        arguments,
        memory_report(settings, measure_memory(host, settings, round_counter(settings.runs))));
}

} // namespace

int bench_command(const Words& words) {
    const Syntax start{
        "bench start [OPTIONS] [--domain NAME | PID | --xml FILE | [--] QEMU [ARGS...]]",
        "Time a guest's start with and without the launcher. Of a command line, only the\n"
        "memory layout is used, and locked memory stands in for a device. Of a guest that is\n"
        "too large, a part is timed. Missing hugepages are added, and taken out again.",
        bench_flags({{"size", "SIZE", "the guest's RAM; default 8G"},
                     {"page-size", "SIZE", "its hugepages, or 'ordinary' for none"},
                     ctl::guest_flag,
                     ctl::xml_flag,
                     ctl::connect_flag,
                     {"pass-through", "", "add a case: the launcher with nothing to do"},
                     {"with", "OPTIONS", "add a case: cold, with these options of run"}}),
        Syntax::Rest::domains_or_command};
    const Syntax memory{"bench memory [OPTIONS]",
                        "Measure zeroing, bandwidth and latency between every pair of nodes.",
                        bench_flags({{"size", "SIZE", "on each node; default 2G"},
                                     {"page-size", "SIZE", "of the hugepages"}})};
    const std::string which = words.empty() ? "" : words[0];
    if (which == "--help" || which == "-h") {
        static_cast<void>(parse_arguments(start, words));
        output::print("\n");
        static_cast<void>(parse_arguments(memory, words));
        return 0;
    }
    if (which != "start" && which != "memory") {
        throw UsageError("say 'bench start' or 'bench memory'; see 'bench --help'");
    }
    const auto arguments = config::parse_arguments(which == "start" ? start : memory,
                                                   {words.begin() + 1, words.end()});
    if (!arguments) {
        return 0;
    }
    // The benchmark's starts do not belong in `history`.
    ::setenv(report::no_journal_variable, "1", 1);
    output::require_writable(arguments->text("svg"), "chart");
    catch_interrupts();
    try {
        return which == "start" ? bench_start(*arguments, ctl::domain_sources(*arguments))
                                : bench_memory(*arguments);
    } catch (const Interrupted& interruption) {
        output::say("interrupted; the host is as it was");
        return 128 + interruption.signal;
    }
}

} // namespace bench
