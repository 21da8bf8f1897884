// One unit of a large program: it is linked many times over, and each copy adds its own sites.
#include <map>
#include <memory>
#include <utility>
#include <vector>

extern std::vector<void (*)()> sites;

namespace
{
template <int N> struct Item {
    char bytes[N + 1];
};

template <typename Value> void keep(Value &value)
{
    __asm__ volatile("" : : "r"(&value) : "memory");
}

// Three allocations, each under several inlined calls.
template <int N> void site()
{
    std::vector<Item<N>> list(3);
    auto shared = std::make_shared<Item<N>>();
    std::map<int, Item<N>> map{{N, {}}};
    keep(list);
    keep(shared);
    keep(map);
}

template <int... N> bool add_sites(std::integer_sequence<int, N...>)
{
    (sites.push_back(site<N>), ...);
    return true;
}

const bool added = add_sites(std::make_integer_sequence<int, SITES>());
} // namespace
