// The page's own files, in page/, are built into the program.
#include "view/html.h"

#define FILE_OF_PAGE(name) ".incbin \"user/view/page/" name "\"\n"
#define EMBED(symbol, files)                                                                       \
    extern const char symbol[];                                                                    \
    __asm__(".pushsection .rodata\n" #symbol ":\n" files ".byte 0\n.popsection")

EMBED(page_body, FILE_OF_PAGE("body.html"));
EMBED(page_style, FILE_OF_PAGE("style.css"));
// Each comes after those that it imports from.
EMBED(page_modules,
      FILE_OF_PAGE("figures.js") FILE_OF_PAGE("dom.js") FILE_OF_PAGE("stacks.js")
          FILE_OF_PAGE("flame.js") FILE_OF_PAGE("plot.js") FILE_OF_PAGE("chart.js")
              FILE_OF_PAGE("histogram.js") FILE_OF_PAGE("tables.js") FILE_OF_PAGE("main.js"));

// Joined, they share one scope, and have nothing left to import.
static char *joined_script(void)
{
    g_autoptr(GRegex) imports = g_regex_new("^import [^;]*;\n", G_REGEX_MULTILINE, 0, NULL);
    return g_regex_replace_literal(imports, page_modules, -1, 0, "", 0, NULL);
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
