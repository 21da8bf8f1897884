// Uses new and delete in their several forms, and then leaks or catches the failure of new.
#include "workload.h"

#include <cstdio>
#include <cstring>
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

// One of each form, and one that no allocator has a cache for.
FRAME void forget()
{
    REPEAT(100)
    {
        keep(new Order);
        keep(new char[333]);
        keep(new Shelf);
        keep(new (std::nothrow) char[444]);
    }
    keep(new char[5000000]);
}

FRAME void overreach()
{
    try {
        keep(new char[(size_t)keep((void *)(1ULL << 60))]);
    } catch (const std::bad_alloc &) {
        std::puts("caught");
    } catch (const char *excuse) {
        std::puts(excuse);
    }
}
} // namespace shop

int main(int argc, char **argv)
{
    shop::take_orders();
    shop::fill_crates();
    shop::build_shelves();
    shop::ask_politely();
    if (argc > 1 && !std::strcmp(argv[1], "leak")) {
        shop::forget();
    } else if (argc > 1) {
        shop::overreach();
        std::set_new_handler([] { throw "handled"; });
        shop::overreach();
    }
}
