#include "service/keeper.hpp"

#include "keeper/keeper.hpp"
#include "prealloc/system/child.hpp"
#include "service/loop.hpp"
#include "service/words.hpp"

#include <algorithm>

namespace service {

constexpr const char* keeper_flag = "--as-keeper";

Task<prealloc::Descriptor> grow_pools(prealloc::PoolCounts growth, prealloc::PoolLock& lock,
                                      std::vector<int> also_watched) {
    const auto start = [&](std::vector<int> files) {
        files.insert(files.end(), also_watched.begin(), also_watched.end());
        const Request request{.order = {.guest = "", .growth = growth}};
        std::vector<std::string> argv{"prealloc-keeper", keeper_flag, encode(request)};
        std::ranges::transform(files, std::back_inserter(argv),
                               [](int fd) { return std::to_string(fd); });
        static_cast<void>(
            prealloc::output_of(argv, prealloc::PoolLoan::patience, files, "/proc/self/exe"));
    };
    co_return co_await on_worker([&] { return keeper::grow_pools(growth, lock, start); });
}

bool start_keeper_if_asked(const std::vector<std::string>& words) {
    if (words.size() < 4 || words[0] != keeper_flag) {
        return false;
    }
    std::vector<int> files;
    std::transform(words.begin() + 2, words.end(), std::back_inserter(files),
                   [](const std::string& number) { return std::stoi(number); });
    keeper::start_keeper(files, decode_request(words[1]).order.growth);
    return true;
}

} // namespace service
