PREFIX ?= /usr/local
LLVM := 22
CLANG ?= clang-$(LLVM)
BPFTOOL ?= $(or $(shell command -v bpftool),/usr/sbin/bpftool)
PYTHON ?= /usr/bin/python3
CFLAGS ?= -O2 -g
BUILD ?= build
VERSION := 0.1.0

ifeq ($(shell test "$$($(CC) -dumpversion | cut -d. -f1)" -ge 16 2> /dev/null && echo new),)
$(error $(CC) is not GCC 16 or later; put one first in PATH, or name it with CC=)
endif

Q := $(if $(V),,@)
say = $(if $(V),,@printf '  %-6s %s\n' $(1) $@)
MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all deps demo test test-programs test-sanitized test-vm bench bench-programs bench-vm lint format clean

# Expanded late, so that `make deps demo` asks pkg-config only once it is installed.
LIBRARIES := libbpf libelf libdw liblzma capstone glib-2.0 jansson ncursesw libprotobuf-c zlib \
	libevent_core libevent_extra
LIBRARY_FLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I $(LIBRARIES)))
USER_FLAGS = -std=gnu23 -D_GNU_SOURCE -DVERSION='"$(VERSION)"' -Wall -Wextra -I. -Iuser \
	-isystem $(BUILD) --embed-dir=$(BUILD) $(LIBRARY_FLAGS)
USER_LIBS = $(shell pkg-config --libs $(LIBRARIES)) -liberty -lm -pthread
BPF_FLAGS = -std=gnu23 -O2 -g -target bpf -mcpu=v3 -D__TARGET_ARCH_x86 -Wall -Wextra -Wno-unused-parameter \
	-I. -idirafter /usr/include/x86_64-linux-gnu -fdebug-prefix-map="$(CURDIR)"=.

# The sampler runs in other programs, so it takes none of the builder's flags.
SAMPLER_FLAGS = -std=gnu23 -O2 -Wall -Wextra -Wno-unused-parameter -I. -Iuser -ffreestanding -fPIE \
	-mgeneral-regs-only -fno-stack-protector -fcf-protection=none -fasynchronous-unwind-tables \
	-fomit-frame-pointer -falign-functions=64

SAMPLER_SOURCES := $(wildcard user/sampler/*.[cS])
SAMPLER := $(BUILD)/heapsnoop-sampler
SOURCES := $(filter-out $(SAMPLER_SOURCES),$(wildcard user/*/*.c))
PROTOBUF := $(patsubst %.proto,$(BUILD)/%.pb-c,$(wildcard user/*/*.proto))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(PROTOBUF:=.o)
SKELETON := $(patsubst bpf/%.bpf.c,$(BUILD)/%.skel.h,$(wildcard bpf/*.bpf.c))
# What is built waits for `deps` when both are asked for, even under -j.
AFTER_DEPS := $(filter deps,$(MAKECMDGOALS))

all: $(BUILD)/heapsnoop

$(BUILD)/%.bpf.o: %.bpf.c | $(AFTER_DEPS)
	$(call say,BPF)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(BPF_FLAGS) $(WERROR) -MMD -MP -MT $@ -MF $(@:.o=.d) -c $< -o $@.full
	$(Q)$(BPFTOOL) gen object $@ $@.full

$(BUILD)/%.skel.h: $(BUILD)/bpf/%.bpf.o
	$(call say,SKEL)
	$(Q)$(BPFTOOL) gen skeleton $< name $*_bpf > $@

$(filter $(BUILD)/user/kernel/%,$(OBJECTS)): $(SKELETON)

$(BUILD)/%.pb-c.c $(BUILD)/%.pb-c.h: %.proto | $(AFTER_DEPS)
	$(call say,PROTO)
	$(Q)mkdir -p $(@D)
	$(Q)protoc-c --c_out=$(BUILD) $<

$(BUILD)/%.pb-c.o: $(BUILD)/%.pb-c.c
	$(call say,CC)
	$(Q)$(CC) -I$(BUILD) $(LIBRARY_FLAGS) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

$(filter $(BUILD)/user/pprof/%,$(OBJECTS)): $(PROTOBUF:=.h)

$(BUILD)/%.sampler.o: % | $(AFTER_DEPS)
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(CLANG) $(SAMPLER_FLAGS) $(WERROR) -MMD -MP -c $< -o $@

$(SAMPLER): user/sampler/sampler.ld $(SAMPLER_SOURCES:%=$(BUILD)/%.sampler.o)
	$(call say,LINK)
	$(Q)$(LD) -static --eh-frame-hdr -e 0 -T $^ -o $@

$(BUILD)/user/patch/implant.o: $(SAMPLER)

$(BUILD)/%.o: %.c | $(AFTER_DEPS)
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(USER_FLAGS) $(WERROR) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c $< -o $@

$(BUILD)/heapsnoop: $(OBJECTS)
	$(call say,LINK)
	$(Q)$(CC) $(CFLAGS) -Wl,--build-id $(LDFLAGS) $^ $(USER_LIBS) -o $@

deps:
	$(Q)scripts/install-deps $(if $(filter test test-vm bench lint fuzz screenshots,$(MAKECMDGOALS)),test) \
		$(filter test-vm bench lint deb static fuzz screenshots,$(MAKECMDGOALS))

clean:
	rm -rf $(BUILD)

include packaging/rules.mk tests/rules.mk tests/fuzz/rules.mk

-include $(shell find $(BUILD) -type f -name '*.d' 2>/dev/null)
