#include "survey/invocation.hpp"

#include "output/refusal.hpp"
#include "prealloc/system/text.hpp"
#include "survey/program.hpp"

namespace survey {

Invocation read_invocation(const config::Arguments& arguments) {
    if (arguments.rest.empty()) {
        throw config::UsageError(
            "no QEMU command line is given; put one after the options, or see --help");
    }
    Invocation invocation{config::load_configuration(arguments.text("config")), {}, {}};
    const config::Configuration& configuration = invocation.configuration;
    Request& request = invocation.request;
    request.argv = arguments.rest;
    if (!arguments.given.empty()) {
        configuration.require_correct();
    }
    if (!configuration.mistakes.empty()) {
        request.why_disabled = configuration.mistakes.front();
        invocation.choices.socket =
            config::socket_of(configuration, arguments); // its stock must make way
        return invocation;
    }
    invocation.choices = configuration.choices_for(
        configuration.guests.empty() ? "" : qemu::guest_name(request.argv));
    config::apply_flags(config::launch_options(), arguments, invocation.choices);
    request.settings = invocation.choices.settings;
    if (!invocation.choices.enabled) {
        request.why_disabled = configuration.path + " turns the launcher off for this guest";
    }
    return invocation;
}

std::string real_qemu(const config::Configuration& configuration, const std::string& name,
                      bool is_wrapper) {
    const std::string link(prealloc::base_name(name));
    if (!is_wrapper && !is_launcher(name)) {
        return find_program(name);
    }
    std::string target = link;
    for (const std::string& key : {std::string(), link}) {
        const auto named = configuration.qemu.find(key);
        if (named != configuration.qemu.end() && !is_launcher(named->second) &&
            !has_come_back(named->second)) {
            target = named->second;
        }
    }
    try {
        return find_program(target, true);
    } catch (const output::Refusal& refusal) {
        const std::string remedy = configuration.mistakes.empty()
                                       ? "name it with qemu = \"PATH\" in " + configuration.path
                                       : "first mend " + configuration.mistakes.front();
        throw output::Refusal("cannot run '" + target + "', the real QEMU behind " + link + "; " +
                                  remedy,
                              refusal.status());
    }
}

} // namespace survey
