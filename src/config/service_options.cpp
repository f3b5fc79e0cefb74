#include "config/service_options.hpp"

#include "config/values.hpp"

namespace config {

const Options<ServiceSettings>& service_options() {
    using Settings = ServiceSettings;
    using Text = const std::string&;
    static const Options<Settings> options{
        {{"group", "NAME", "let this group's members launch, warm and drain"},
         [](Settings& to, Text text) { to.group = text; }},
        {{"guest-group", "NAME", "let this group's members only take memory for a launch"},
         [](Settings& to, Text text) { to.guest_group = text; }},
        {{"keep-free", "none|SIZE", "stage nothing from the last SIZE of a node's pool", "none"},
         [](Settings& to, Text text) {
             to.keep_free = text == "none" || text == "0" ? 0 : parse_bytes(text);
         }},
        {{"max-stock", "none|SIZE", "hold no more stock than this", "none"},
         [](Settings& to, Text text) { to.max_stock = text == "none" ? 0 : parse_bytes(text); }},
        {{"state-directory", "DIR", "remember the layouts of guests that are kept warm here",
          Settings().state_directory},
         [](Settings& to, Text text) { to.state_directory = text; }},
    };
    return options;
}

} // namespace config
