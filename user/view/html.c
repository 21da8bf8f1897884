// The page's own files, in page/, are built into the program.
#include "view/html.h"

static const char page_body[] = {
#embed "page/body.html" suffix(, '\0')
};

static const char page_style[] = {
#embed "page/style.css" suffix(, '\0')
};

// Each comes after those that it imports from.
static const char page_modules[] = {
#embed "page/figures.js" suffix(, )
#embed "page/dom.js" suffix(, )
#embed "page/stacks.js" suffix(, )
#embed "page/flame.js" suffix(, )
#embed "page/plot.js" suffix(, )
#embed "page/chart.js" suffix(, )
#embed "page/histogram.js" suffix(, )
#embed "page/tables.js" suffix(, )
#embed "page/main.js" suffix(, '\0')
};

// Joined, they share one scope, and have nothing left to import.
static char *joined_script(void)
{
    g_autoptr(GRegex) imports = g_regex_new("^import [^;]*;\n", G_REGEX_MULTILINE, 0, nullptr);
    return g_regex_replace_literal(imports, page_modules, -1, 0, "", 0, nullptr);
}

static char *digest_of(const char *text)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    uint8_t digest[32];
    size_t size = sizeof(digest);

    g_checksum_update(checksum, (const uint8_t *)text, -1);
    g_checksum_get_digest(checksum, digest, &size);
    return g_base64_encode(digest, size);
}

void view_page(FILE *out, const struct page *page)
{
    g_autofree char *script = joined_script();
    g_autofree char *script_digest = digest_of(script), *style_digest = digest_of(page_style);

    // By this policy the browser itself runs no other script, and fetches nothing.
    fprintf(out,
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
            "img-src data:; script-src 'sha256-%s'; style-src 'sha256-%s'\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
            "<title>heapsnoop</title>\n<link rel=\"icon\" href=\"data:,\">\n"
            "<style>%s</style>\n%s<script id=\"data\" type=\"application/json\">",
            script_digest, style_digest, page_style, page_body);
    page_write_data(out, page);
    fprintf(out, "</script>\n<script type=\"module\">%s</script>\n</html>\n", script);
}
