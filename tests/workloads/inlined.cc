// Inlined functions that have a mangled name, and local ones to which GCC gives none.
#include "workload.h"

#define INLINE inline __attribute__((always_inline))

namespace shop
{
template <typename Item> struct Shelf {
    INLINE void *fill(int count)
    {
        return keep(malloc(count * sizeof(Item))); // at: fill
    }
};

namespace
{
struct Clerk {
    static void *stock();
};

INLINE void *Clerk::stock()
{
    return keep(Shelf<char>().fill(2001)); // at: stock
}
} // namespace

FRAME void *open(int)
{
    return keep(Clerk::stock()); // at: open
}
} // namespace shop

int main(int argc, char **)
{
    free(shop::open(argc)); // at: main
}
