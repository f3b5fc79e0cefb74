#include "ctl/bench/advice.hpp"

#include "plan/memory/steps.hpp"
#include "prealloc/system/text.hpp"

namespace bench {
namespace {

using Changes = std::vector<std::string>;

/// A wrapper's link takes no options.
std::string key_or_option(const StartSettings& settings, const std::string& key,
                          const std::string& option) {
    return settings.is_wrapped || !settings.domain.empty() ? key : option;
}

std::string how_to_wrap(const StartSettings& settings) {
    if (settings.is_wrapped) {
        return "the wrapper that it has";
    }
    if (settings.domain.empty()) {
        return "qemu-prealloc in front of its line";
    }
    return std::string("'qemu-prealloc enable ") + (settings.domain.starts_with('-') ? "-- " : "") +
           prealloc::shell_word(settings.domain) + "'";
}

/// What the launcher lacks before it fills this guest at all.
Changes changes_to_fill(const StandIn& guest, const StartSettings& settings) {
    Changes changes;
    if (settings.is_turned_off) {
        changes.emplace_back("enabled = true");
    }
    if (!guest.is_made_up() && !guest.original().has_resident_ram() && guest.huge_bytes() == 0 &&
        !settings.must_fill) {
        changes.push_back(key_or_option(settings, "prealloc = \"always\"", "--prealloc always"));
    }
    return changes;
}

Changes changes_for(const std::string& name, const StandIn& guest, const StartSettings& settings) {
    Changes changes = changes_to_fill(guest, settings);
    const bool is_in_background =
        settings.fills_in_background && plan::why_no_background(guest.original()).empty();
    if (name == "background" && !is_in_background) {
        changes.push_back(key_or_option(settings, "background-fill = true", "--background-fill"));
    } else if (name.starts_with("cold") && is_in_background) {
        changes.emplace_back("background-fill = false");
    }
    if (name == "cold-service") {
        changes.emplace_back("the service running and its guest-group set");
    } else if (name == "warm") {
        changes.push_back(std::string("the service running and keep-warm = true") +
                          (guest.is_made_up() ? ", on a shared file" : ""));
    } else if (name == "cold-with") {
        const std::string options = prealloc::join(settings.with_options, " ");
        changes.push_back(key_or_option(settings, "the keys for " + options, options));
    }
    return changes;
}

} // namespace

void add_advice(const StandIn& guest, const StartSettings& settings,
                std::vector<StartCase>& cases) {
    const bool is_filled_now = settings.is_wrapped && changes_to_fill(guest, settings).empty();
    // The line of a running guest asks for preallocation wherever the launcher has filled it.
    const bool fills_as_written =
        guest.original().has_resident_ram() && !(is_filled_now && settings.domain.empty());
    for (StartCase& each : cases) {
        if (each.name == "as-written") {
            each.is_unchanged = !is_filled_now;
            if (!settings.must_fill || settings.is_turned_off || fills_as_written) {
                each.setting = is_filled_now ? "plain QEMU, without the wrapper" : "no change";
            }
        } else if (each.name.starts_with("cold") || each.name == "background" ||
                   each.name == "warm") {
            const Changes changes = changes_for(each.name, guest, settings);
            each.is_unchanged = settings.is_wrapped && changes.empty();
            each.setting = how_to_wrap(settings) + (changes.empty() ? "" : ", with ") +
                           prealloc::join(changes, " and ");
        }
    }
}

} // namespace bench
