#pragma once

namespace qemu {

/// What a QEMU binary understands, of the things we may add to its command line.
struct Features {
    bool is_recent_binary = true; ///< it is itself a QEMU from 7.2 on, and no script
    bool modern_backends = true;  ///< 5.0: `prealloc-threads` and `-machine memory-backend`
    bool thread_contexts = true;  ///< 7.2
    bool monitor_objects = false; ///< 11.1, which deprecates `[mon]` for them
};

} // namespace qemu
