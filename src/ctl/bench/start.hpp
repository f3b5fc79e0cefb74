#pragma once

#include "ctl/bench/stand_in.hpp"
#include "ctl/bench/statistics.hpp"
#include "ctl/status/running_guest.hpp"

#include <functional>

namespace bench {

struct StartSettings {
    unsigned runs = 7;
    std::string domain; ///< its name, if the guest is one
    bool is_wrapped = false;
    bool is_confined = false;         ///< by <emulatorpin>, which the service would lift
    bool must_fill = false;           ///< its settings say so, whatever its line does
    bool fills_in_background = false; ///< its settings say so
    bool is_turned_off = false;       ///< by the configuration
    bool with_pass_through = false;   ///< also time `floor` behind a launcher with nothing to do
    std::vector<std::string> with_options; ///< also time `cold` with these options
};

struct StartCase {
    std::string name;
    Samples milliseconds;                  ///< one per round
    std::map<std::string, Samples> phases; ///< the launcher's, and "qemu" for the rest
    Samples staging;                       ///< for `warm`: the time spent beforehand
    Samples until_full;                    ///< from the spawn, for a background fill
    status::RunningGuest last_seen;
    bool fills = false;  ///< all memory is resident when it ends, or soon after
    std::string setting; ///< that gives the guest this start; empty for a case to compare with
    bool is_unchanged = false; ///< the guest has this start already
    double projected_ms = 0;   ///< for the whole guest, if only a part is timed
};

/// Times spawn to the first `query-status` reply. Each round runs every case once, in shuffled
/// order; a first round is thrown away. `on_round` hears the number of each as it starts.
[[nodiscard]] std::vector<StartCase> time_starts(const StandIn& guest,
                                                 const StartSettings& settings,
                                                 const std::function<void(unsigned)>& on_round);

} // namespace bench
