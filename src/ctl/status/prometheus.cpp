#include "ctl/status/view.hpp"
#include "qemu/names.hpp"

#include <chrono>
#include <set>

#include <fmt/core.h>
#include <fmt/format.h>

namespace status {
namespace {

using Labels = std::vector<std::pair<std::string_view, std::string>>;

std::string label_value(const std::string& text) {
    // One byte that is not UTF-8 would make the collector drop the whole file.
    std::string escaped;
    for (const char letter : qemu::as_utf8(text, qemu::Controls::only_newline)) {
        if (letter == '\n' || letter == '\\' || letter == '"') {
            escaped += {'\\', letter == '\n' ? 'n' : letter};
        } else {
            escaped += letter;
        }
    }
    return escaped;
}

/// One gauge. Samples with equal labels add up, since a series may appear only once.
class Gauge {
public:
    Gauge(std::string_view name, std::string_view help)
        : name_(fmt::format("qemu_prealloc_{}", name)), help_(help) {}

    void add(const Labels& labels, double value) {
        std::string series;
        for (const auto& [key, text] : labels) {
            series += fmt::format("{}{}=\"{}\"", series.empty() ? "" : ",", key, label_value(text));
        }
        samples_[series] += value;
    }

    [[nodiscard]] std::string text() const {
        std::string lines = fmt::format("# HELP {0} {1}\n# TYPE {0} gauge\n", name_, help_);
        for (const auto& [series, value] : samples_) {
            lines +=
                fmt::format("{}{} {}\n", name_, series.empty() ? "" : "{" + series + "}", value);
        }
        return lines;
    }

private:
    std::string name_;
    std::string help_;
    std::map<std::string, double> samples_;
};

Labels with_pool(Labels labels, prealloc::PoolId pool) {
    labels.insert(labels.end(), {{"node", std::to_string(pool.node)},
                                 {"page_size", std::to_string(pool.page_size)}});
    return labels;
}

double bytes_of(prealloc::PoolId pool, std::uint64_t pages) {
    return static_cast<double>(pages * pool.page_size);
}

std::string guest_gauges(const StatusView& view) {
    Gauge steal("vcpu_steal_ratio", "Share of a short sample that the vCPU waited for a CPU.");
    Gauge cpus("vcpu_allowed_cpus", "How many CPUs the vCPU may run on.");
    Gauge memory("guest_memory_bytes", "Guest RAM that is mapped, by host node and page size.");
    Gauge huge("guest_transparent_huge_bytes", "Ordinary guest RAM in transparent huge pages.");
    Gauge filled("background_filled_bytes", "Guest RAM that a background fill has in place.");
    Gauge to_fill("background_total_bytes", "Guest RAM that is filled in the background.");
    Gauge filling("background_filling", "1 while a background fill is running.");
    Gauge wrapped("guest_wrapped", "1 if the guest was started through the launcher, else 0.");

    for (const auto& guest : view.guests) {
        const Labels who{{"guest", guest.name}, {"pid", std::to_string(guest.pid)}};
        if (guest.is_wrapped) {
            wrapped.add(who, *guest.is_wrapped ? 1 : 0);
        }
        if (const auto& fill = guest.background_fill) {
            filled.add(who, static_cast<double>(fill->filled_bytes));
            to_fill.add(who, static_cast<double>(fill->total_bytes));
            filling.add(who, fill->state == "filling" ? 1 : 0);
        }

        for (const auto& vcpu : guest.vcpus) {
            Labels labels = who;
            labels.emplace_back("vcpu", std::to_string(vcpu.index));
            cpus.add(labels, static_cast<double>(vcpu.cpus.size()));
            if (vcpu.steal_percent) {
                steal.add(labels, *vcpu.steal_percent / 100);
            }
        }
        for (const auto& [pool, pages] : guest.pages.value_or(prealloc::PoolCounts{})) {
            memory.add(with_pool(who, pool), bytes_of(pool, pages));
        }
        for (const auto& [pool, bytes] : guest.transparent_huge_bytes) {
            huge.add(with_pool(who, pool), static_cast<double>(bytes));
        }
    }
    return steal.text() + cpus.text() + memory.text() + huge.text() + filled.text() +
           to_fill.text() + filling.text() + wrapped.text();
}

std::string start_gauges(const history::Starts& starts) {
    Gauge seconds("last_start_seconds", "Time that the guest's last start spent in the launcher.");
    Gauge ready("last_start_ready_seconds", "From that launch until QEMU's monitor answered.");
    Gauge timed("last_start_timed", "1 if that is known of the guest's last start.");
    Gauge phases("last_start_phase_seconds", "The same by phase; map and qemu are QEMU's own.");
    Gauge time("last_start_timestamp_seconds", "When the guest was last started or refused.");
    Gauge fell_back("last_start_fallback", "1 if the guest's last start was a fallback.");
    Gauge refusals("recent_refusals", "Starts that were refused in the last 24 hours.");
    Gauge fallbacks("recent_fallbacks", "Starts that fell back in the last 24 hours.");
    const std::chrono::duration<double> a_day_ago =
        std::chrono::system_clock::now().time_since_epoch() - std::chrono::hours(24);
    std::set<std::string> seen;
    for (auto start = starts.rbegin(); start != starts.rend(); ++start) {
        const Labels who{{"guest", start->guest}};
        const double when = report::seconds_of(start->time);
        const bool is_recent = when >= a_day_ago.count();
        refusals.add(who, is_recent && start->kind == report::StartKind::refused ? 1 : 0);
        fallbacks.add(who, is_recent && start->is_fallback ? 1 : 0);
        if (seen.insert(start->guest).second) {
            const Labels which{who[0], {"kind", std::string(report::kind_name(start->kind))}};
            seconds.add(which, report::seconds_of(start->microseconds));
            timed.add(who, start->ready_microseconds ? 1 : 0);
            if (const auto& microseconds = start->ready_microseconds) {
                ready.add(which, report::seconds_of(*microseconds));
            }
            for (const auto& [phase, microseconds] : start->phases) {
                phases.add({who[0], {"phase", phase}}, report::seconds_of(microseconds));
            }
            time.add(who, when);
            fell_back.add(who, start->is_fallback ? 1 : 0);
        }
    }
    return seconds.text() + ready.text() + timed.text() + phases.text() + time.text() +
           fell_back.text() + refusals.text() + fallbacks.text();
}

std::string yes_or_no(std::string_view name, std::string_view help, bool is_so) {
    Gauge gauge(name, help);
    gauge.add({}, is_so ? 1 : 0);
    return gauge.text();
}

} // namespace

std::string status_prometheus(const StatusView& view) {
    Gauge total("pool_bytes", "Size of the hugepage pool.");
    Gauge free("pool_free_bytes", "Free part of the hugepage pool.");
    Gauge stock("stock_bytes", "Zeroed memory that the service holds.");
    Gauge findings("findings", "Things to look at, by kind.");
    for (const auto& [page_size, pool] : view.host.pools) {
        for (const auto& [node, pages] : pool.nodes) {
            total.add(with_pool({}, {page_size, node}), bytes_of({page_size, node}, pages.total));
            free.add(with_pool({}, {page_size, node}), bytes_of({page_size, node}, pages.free));
        }
    }
    for (const auto& entry : view.stock) {
        for (const auto& [node, pages] : entry.pages) {
            const prealloc::PoolId pool{entry.page_size, node};
            stock.add(with_pool({{"guest", entry.guest}, {"state", entry.state}}, pool),
                      bytes_of(pool, pages));
        }
    }
    for (const char* kind : {"remote-memory", "pinned-twice", "contended-cpu", "service", "spilled",
                             "fill-stopped", "remote-device"}) {
        findings.add({{"kind", kind}}, 0);
    }
    for (const auto& finding : view.findings) {
        findings.add({{"kind", finding.kind}}, 1);
    }
    return guest_gauges(view) + total.text() + free.text() + stock.text() + findings.text() +
           yes_or_no("service_up", "1 if the service answers.", view.is_service_up) +
           yes_or_no("configuration_valid", "1 if the configuration has no mistake.",
                     view.is_configuration_valid) +
           yes_or_no("history_readable", "1 if past starts can be read from the journal.",
                     view.starts.has_value()) +
           start_gauges(view.starts.value_or(history::Starts{}));
}

} // namespace status
