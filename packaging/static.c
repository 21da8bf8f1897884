// Linked into the static program alone. Whatever that loaded from a host would bring the host's C
// library with it, and crash unless that were the very version it was built with.
#include <nss.h>
#include <stddef.h>

__attribute__((constructor)) static void use_only_built_in_name_services(void)
{
    static const char *const databases[] = {"passwd", "group", "initgroups", "protocols",
                                            "services"};

    for (size_t i = 0; i < sizeof(databases) / sizeof(*databases); i++)
        __nss_configure_lookup(databases[i], "files");
    __nss_configure_lookup("hosts", "files dns");
}

void *__wrap_dlopen(const char *, int)
{
    return nullptr;
}

const char *__wrap_dlerror(void)
{
    return "and a heapsnoop that is not static, since this one can load no library";
}
