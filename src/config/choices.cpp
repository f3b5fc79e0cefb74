#include "config/choices.hpp"

#include "config/service_options.hpp"
#include "config/values.hpp"

namespace config {
namespace {

using plan::IdSet;
using plan::PinMode;
using Text = const std::string&;

void set_pin(Choices& choices, const std::string& text) {
    static const std::map<std::string, PinMode> modes{
        {"none", PinMode::none}, {"numa", PinMode::numa}, {"one-to-one", PinMode::one_to_one}};
    const bool is_list = !modes.contains(text);
    choices.settings.pin_list =
        is_list ? parse_ids(text, "none, numa, one-to-one or ") : std::vector<int>{};
    choices.settings.pin = is_list ? PinMode::list : modes.at(text);
}

void set_host_nodes(Choices& choices, const std::string& text) {
    const bool is_list = text != "auto" && text != "none";
    choices.settings.auto_nodes = text == "auto";
    choices.settings.host_nodes = is_list ? IdSet(parse_ids(text, "auto, none or ")) : IdSet{};
}

void set_hugepages(Choices& choices, const std::string& text) {
    choices.settings.hugepages = text == "none" ? 0 : parse_page_size(text);
}

void set_threads(Choices& choices, const std::string& text) {
    constexpr std::uint64_t most = 8192; // the kernel's own limit on CPUs
    choices.settings.threads =
        text == "auto" ? 0 : static_cast<unsigned>(parse_count(text, 1, most));
}

void set_fill_cpus(Choices& choices, const std::string& text) {
    const bool is_list = text != "all" && text != "auto";
    choices.settings.fill_on_all_cpus = text == "all";
    choices.settings.fill_cpus = is_list ? IdSet(parse_ids(text, "all, auto or ")) : IdSet{};
}

} // namespace

const Options<Choices>& launch_options() {
    static const Options<Choices> options{
        {{"pin", "MODE", "none, numa (the default), one-to-one, or a CPU for each vCPU"}, set_pin},
        {{"reserved-cpus", "CPUS", "keep these CPUs for the host under --pin one-to-one"},
         [](Choices& to, Text text) {
             to.settings.reserved_cpus =
                 text == "none" ? IdSet{} : IdSet(parse_ids(text, "none or "));
         }},

        {{"host-nodes", "auto|NODES", "bind guest RAM that names no host node"}, set_host_nodes},
        {{"hugepages", "SIZE", "move ordinary guest RAM to hugepages of this size"}, set_hugepages},
        {{"grow-pool", "", "add missing hugepages, and give them back after the guest"},
         [](Choices& to, Text text) { to.settings.grow_pool = parse_switch(text); }},
        {{"threads", "N", "fill with N workers per node, not one per CPU"}, set_threads},
        {{"fill-cpus", "all|CPUS", "fill from these CPUs, whatever the CPU mask"}, set_fill_cpus},
        {{"no-handover", "", "let QEMU make and fill its own hugepage files"},
         [](Choices& to, Text text) { to.settings.handover = !parse_switch(text); }},
        {{"report", "FILE", "write the plan, timings and placement as JSON"},
         [](Choices& to, Text text) { to.report = text; }},
        {socket_flag, [](Choices& to, Text text) { to.socket = text == "none" ? "" : text; }},
        {{"quiet", "", "print no progress and no summary", 'q'},
         [](Choices& to, Text text) {
             to.quiet = parse_switch(text);
             to.verbose = to.verbose && !to.quiet;
         }},
        {{"verbose", "", "also print the plan and the timings", 'v'},
         [](Choices& to, Text text) {
             to.verbose = parse_switch(text);
             to.quiet = to.quiet && !to.verbose;
         }},
    };
    return options;
}

const Options<Choices>& guest_options() {
    static const Options<Choices> options = [] {
        Options<Choices> all = launch_options();
        all.push_back({{"handover", "", ""},
                       [](Choices& to, Text text) { to.settings.handover = parse_switch(text); }});
        all.push_back(
            {{"enabled", "", ""}, [](Choices& to, Text text) { to.enabled = parse_switch(text); }});
        all.push_back({{"keep-warm", "", ""},
                       [](Choices& to, Text text) { to.keep_warm = parse_switch(text); }});
        return all;
    }();
    return options;
}

} // namespace config
