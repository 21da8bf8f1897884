// Uses new and delete in their several forms, and catches the failure of new.
#include "workload.h"

#include <cstdio>
#include <new>

namespace shop
{
struct Order {
    char bytes[72];
};

struct alignas(128) Shelf {
    char bytes[256];
};

FRAME void take_orders()
{
    REPEAT(1000) delete static_cast<Order *>(keep(new Order));
}

FRAME void fill_crates()
{
    REPEAT(1000) delete[] static_cast<char *>(keep(new char[333]));
}

FRAME void build_shelves()
{
    REPEAT(1000) delete static_cast<Shelf *>(keep(new Shelf));
}

FRAME void ask_politely()
{
    REPEAT(1000) delete[] static_cast<char *>(keep(new (std::nothrow) char[444]));
}
} // namespace shop

int main(int argc, char **)
{
    shop::take_orders();
    shop::fill_crates();
    shop::build_shelves();
    shop::ask_politely();
    try {
        if (argc > 1)
            keep(new char[(size_t)keep((void *)(1ULL << 60))]);
    } catch (const std::bad_alloc &) {
        std::puts("caught");
    }
}
