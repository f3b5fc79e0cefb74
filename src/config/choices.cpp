#include "config/choices.hpp"

#include "config/values.hpp"

#include <map>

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

void set_prealloc(Choices& choices, const std::string& text) {
    if (text != "auto" && text != "always") {
        reject(text, "auto or always");
    }
    choices.settings.always_preallocates = text == "always";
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

void check_hugepages(const std::string& text) {
    if (text != "none") {
        require_hugepage_size(text);
    }
}

} // namespace

// A row here is all that an option needs to be a flag and a key, and to appear in --help,
// completion, both man pages and the example configuration.
const Options<Choices>& launch_options() {
    static const Options<Choices> options{
        {{"pin", "none|numa|one-to-one|CPUS", "how to pin the vCPUs", "numa"}, set_pin},
        {{"reserved-cpus", "none|CPUS", "CPUs that one-to-one keeps for the host", "none"},
         [](Choices& to, Text text) {
             to.settings.reserved_cpus =
                 text == "none" ? IdSet{} : IdSet(parse_ids(text, "none or "));
         }},
        {{"host-nodes", "none|auto|NODES", "bind guest RAM that names no host node", "none"},
         set_host_nodes},
        {{"hugepages", "none|SIZE", "move ordinary guest RAM to pages of this size", "none"},
         set_hugepages,
         check_hugepages},
        {{"prealloc", "auto|always", "with always, fill RAM even if its line does not ask", "auto"},
         set_prealloc},
        {{"grow-pool", "", "add missing hugepages, and give them back after the guest"},
         [](Choices& to, Text text) { to.settings.grow_pool = parse_switch(text); }},
        {{"background-fill", "", "start QEMU at once, and fill its memory behind it"},
         [](Choices& to, Text text) { to.settings.background_fill = parse_switch(text); }},
        {{"threads", "auto|N", "workers per node; auto is one per CPU", "auto"}, set_threads},
        {{"fill-cpus", "auto|all|CPUS", "fill from these CPUs, whatever the CPU mask", "auto"},
         set_fill_cpus},
        {{"no-handover", "", "let QEMU fill all memory itself, and trace nothing"},
         [](Choices& to, Text text) { to.settings.handover = !parse_switch(text); }},
        {{"report", "FILE", "write the plan, timings and placement as JSON"},
         [](Choices& to, Text text) { to.report = text; }},
        {{"socket", "none|PATH", "the service's socket", warm::default_socket},
         [](Choices& to, Text text) { to.socket = text == "none" ? "" : text; }},
        {{"quiet", "", "print no progress and no summary", "", 'q'},
         [](Choices& to, Text text) {
             to.quiet = parse_switch(text);
             to.verbose = to.verbose && !to.quiet;
         }},
        {{"verbose", "", "also print the plan and the timings", "", 'v'},
         [](Choices& to, Text text) {
             to.verbose = parse_switch(text);
             to.quiet = to.quiet && !to.verbose;
         }},
    };
    return options;
}

const Options<Choices>& guest_options() {
    static const Options<Choices> options = [] {
        Options<Choices> all{
            {{"enabled", "", "with false, QEMU starts exactly as it was asked for", "true"},
             [](Choices& to, Text text) { to.enabled = parse_switch(text); }},
            {{"handover", "", "with false, QEMU fills all memory itself, and nothing is traced",
              "true"},
             [](Choices& to, Text text) { to.settings.handover = parse_switch(text); }},
            {{"keep-warm", "",
              "have the service zero the guest's memory whenever it is not running"},
             [](Choices& to, Text text) { to.settings.keep_warm = parse_switch(text); }},
        };
        all.insert(all.end(), launch_options().begin(), launch_options().end());
        return all;
    }();
    return options;
}

} // namespace config
