// The sampler's files are made by the target, which could put any other in their place.
#include "base/scope.h"
#include "proc/descriptor.h"

#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/mman.h>

static void a_new_memfd_is_written_once(void **state)
{
    auto_fd theirs = memfd_create("new", MFD_CLOEXEC);
    auto_fd handle = open(descriptor_path(theirs).text, O_PATH | O_CLOEXEC);
    auto_fd ours = descriptor_reopen_new_memfd(handle);

    assert_int_equal(write(ours, "code", 4), 4);
    assert_int_equal(descriptor_reopen_new_memfd(handle), -1);
}

static void a_deleted_file_is_not_taken_for_one(void **state)
{
    g_autofree char *path = nullptr;
    auto_fd other = g_file_open_tmp("memfd:XXXXXX", &path, nullptr);

    assert_int_equal(unlink(path), 0);
    assert_int_equal(descriptor_reopen_new_memfd(other), -1);
}

UNIT_MAIN(cmocka_unit_test(a_new_memfd_is_written_once),
          cmocka_unit_test(a_deleted_file_is_not_taken_for_one))
