.PHONY: install uninstall static deb

GENERATED := $(addprefix $(BUILD)/packaging/heapsnoop.,1 bash fish zsh)
STATIC := $(BUILD)/static/heapsnoop
DEB := $(BUILD)/heapsnoop_$(VERSION)_amd64.deb
DOCS := $(PREFIX)/share/doc/heapsnoop
# Debian's zsh looks elsewhere for a package's completions than for local ones.
ZSH_COMPLETIONS ?= share/zsh/site-functions
# As SOURCE:PLACE, with each place under PREFIX.
DATA_FILES := $(BUILD)/packaging/heapsnoop.1:share/man/man1/heapsnoop.1 \
	$(BUILD)/packaging/heapsnoop.bash:share/bash-completion/completions/heapsnoop \
	$(BUILD)/packaging/heapsnoop.fish:share/fish/vendor_completions.d/heapsnoop.fish \
	$(BUILD)/packaging/heapsnoop.zsh:$(ZSH_COMPLETIONS)/_heapsnoop \
	packaging/heapsnoop.service:lib/systemd/system/heapsnoop.service

all: $(GENERATED)

$(GENERATED) &: $(BUILD)/heapsnoop $(wildcard packaging/generate/*.py packaging/generate/*.in)
	$(call say,GEN)
	$(Q)mkdir -p $(@D)
	$(Q)$(PYTHON) -B packaging/generate $< $(VERSION) $(@D)

install: all
	$(Q)install -v -D -m 755 $(BUILD)/heapsnoop "$(DESTDIR)$(PREFIX)/bin/heapsnoop"
	$(Q)for file in $(DATA_FILES); do \
		install -D -m 644 $${file%:*} "$(DESTDIR)$(PREFIX)/$${file##*:}" || exit; done
	$(Q)for file in README.md CHANGELOG.md LICENSE LICENSES/* $$(find docs -type f) \
		$$(find packaging -name '*.y*ml'); do \
		install -D -m 644 $$file "$(DESTDIR)$(DOCS)/$$file" || exit; done

uninstall:
	$(Q)for file in bin/heapsnoop $(DATA_FILES); do rm -f "$(DESTDIR)$(PREFIX)/$${file##*:}"; done
	$(Q)rm -rf "$(DESTDIR)$(DOCS)"

static: $(STATIC)

# The linker warns of name services, which static.c sees to.
$(STATIC): $(OBJECTS) $(BUILD)/packaging/static.o
	$(call say,LINK)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) -static-pie -s -Wl,--gc-sections,--wrap=dlopen,--wrap=dlerror $^ \
		-Wl,--start-group $(USER_LIBS) $(shell pkg-config --static --libs $(LIBRARIES)) -Wl,--end-group \
		-o $@ > $@.log 2>&1 || { cat $@.log >&2; false; }

# debhelper packs what `install` has laid out, so nothing is compiled twice.
deb: all
	$(Q)printf '  %-6s %s\n' DEB $(DEB)
	$(Q)rm -rf $(BUILD)/deb
	$(Q)$(MAKE) -s install DESTDIR=$(BUILD)/deb PREFIX=/usr ZSH_COMPLETIONS=share/zsh/vendor-completions > /dev/null
	$(Q)cp -r packaging/debian $(BUILD)/deb
	$(Q)sed -i "s/@VERSION@/$(VERSION)/; s/@DATE@/$$(date -R -d @$${SOURCE_DATE_EPOCH:-$$(date +%s)})/" \
		$(BUILD)/deb/debian/changelog
	$(Q)cd $(BUILD)/deb && MAKEFLAGS= DH_QUIET=1 DEB_RULES_REQUIRES_ROOT=no debian/rules binary
	$(Q)rm -rf $(BUILD)/deb

# `test-sanitized` leaves their tests out, and a sanitizer cannot be linked statically.
test-programs: $(if $(findstring -fsanitize,$(CFLAGS)),,$(GENERATED) $(STATIC))
