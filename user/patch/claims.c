// Claims are byte-range locks. Every eventfd on a host has the same anonymous inode, whatever its
// namespaces, which no path in a file system has.
#include "patch/claims.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>

#define FIRST_BYTE (0x68656170LL << 24) // "heap"
#define BYTES_FOR_EACH_CLAIM (1LL << 32)
#define YIELDING_WEIGHT (1.0 / 7)

static struct flock byte_for(enum claim claim, uint32_t tgid, short type)
{
    return (struct flock){
        .l_type = type, .l_start = FIRST_BYTE + claim * BYTES_FOR_EACH_CLAIM + tgid, .l_len = 1};
}

static struct flock bytes_for(enum claim claim, short type)
{
    struct flock lock = byte_for(claim, 0, type);
    lock.l_len = BYTES_FOR_EACH_CLAIM;
    return lock;
}

int claims_open(void)
{
    return eventfd(0, EFD_CLOEXEC);
}

bool claim_take(int claims, enum claim claim, uint32_t tgid)
{
    bool is_exclusive = claim == CLAIM_WRITING || claim == CLAIM_IMPLANTING;
    struct flock lock = byte_for(claim, tgid, is_exclusive ? F_WRLCK : F_RDLCK);
    return !fcntl(claims, F_OFD_SETLK, &lock) || errno != EAGAIN;
}

void claim_release(int claims, enum claim claim, uint32_t tgid)
{
    struct flock lock = byte_for(claim, tgid, F_UNLCK);
    fcntl(claims, F_OFD_SETLK, &lock);
}

void claim_release_all(int claims, enum claim claim)
{
    struct flock lock = bytes_for(claim, F_UNLCK);
    fcntl(claims, F_OFD_SETLK, &lock);
}

static bool is_locked(int claims, struct flock lock)
{
    return !fcntl(claims, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

bool claim_held_by_other(int claims, enum claim claim, uint32_t tgid)
{
    return is_locked(claims, byte_for(claim, tgid, F_WRLCK));
}

bool claim_any_by_other(int claims, enum claim claim)
{
    return is_locked(claims, bytes_for(claim, F_WRLCK));
}

bool claims_demand_pause(int claims, enum claim own, uint32_t tgid)
{
    return claim_held_by_other(claims, CLAIM_HOT, tgid) ||
           (own == CLAIM_HOT_YIELDING && claim_held_by_other(claims, own, tgid));
}

double claims_share(int claims, enum claim own, uint32_t tgid)
{
    double weight = own == CLAIM_HOT ? 1 : YIELDING_WEIGHT;
    return weight / (weight + claim_held_by_other(claims, CLAIM_HOT, tgid) +
                     claim_held_by_other(claims, CLAIM_HOT_YIELDING, tgid) * YIELDING_WEIGHT);
}
