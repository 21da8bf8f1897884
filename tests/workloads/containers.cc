// Allocates through the standard containers, and twice on one line.
#include "workload.h"

#include <vector>

FRAME void reserve_room()
{
    std::vector<int> numbers;
    numbers.reserve(250); // reserve
    keep(numbers.data());
}

static inline __attribute__((always_inline)) void make_pair()
{
    free(keep(malloc(300))), free(keep(malloc(400))); // pair
}

int main()
{
    REPEAT(100) reserve_room();
    REPEAT(100) make_pair(); // pairs
}
