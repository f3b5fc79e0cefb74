#pragma once

#include "cli/arguments.hpp"

// One function per subcommand. Each gets the words after its name and returns the exit status.
namespace cli {

int run_command(const Words& words);
int plan_command(const Words& typed);
int enable_command(const Words& words);
int disable_command(const Words& words);
int status_command(const Words& words);
int history_command(const Words& words);
int doctor_command(const Words& words);
int serve_command(const Words& words);
int warm_command(const Words& typed);
int drain_command(const Words& words);
int bench_command(const Words& words);
int govern_command(const Words& words);

/// Acts as the QEMU that `argv[0]` is named after. Every argument is QEMU's.
int wrap_qemu(const Words& argv);

} // namespace cli
