.PHONY: recordings screenshots

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))

$(BUILD)/libheapsnoop.a: $(filter-out $(BUILD)/user/cli/%,$(OBJECTS))
	$(call say,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

BENCH_PROGRAMS := $(addprefix $(BUILD)/tests/bench/,floor pairs)

$(UNIT_TESTS) $(BUILD)/tests/bench/floor $(BUILD)/tests/replay/record: %: %.o $(BUILD)/libheapsnoop.a
	$(call say,LINK)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $^ $(USER_LIBS) -lcmocka -o $@

# Workloads are built as distributions build: optimised, with build ids and no frame pointers.
W := $(BUILD)/workloads
WORKLOAD_FLAGS := -O2 -g -fomit-frame-pointer -fno-builtin -D_GNU_SOURCE -Wall -Wextra -pthread \
	-Wl,--build-id
WORKLOADS := $(addprefix $(W)/,family family-static family-musl family-musl-static chains \
	chains-fp chains-fixed objects prefixed puppet puppet-stripped puppet-musl puppet-musl-static puppet-musl-small \
	idle-32 toucher \
	puppet-by-path plugin_one.so plugin_two.so plugin_mimalloc.so count_hook.so private_stack idle-go python-plain \
	python-host python-host-static live live-musl own_sampler filler \
	steadfast steadfast-musl switching.so cgo injector wary wary-locking wary-indirect wary-fixed)

# $(call workload,NAME,SOURCE,COMPILER,FLAGS)
define workload
$(W)/$(1): tests/workloads/$(2) tests/workloads/workload.h | $(AFTER_DEPS)
	$$(call say,CC)
	$(Q)mkdir -p $$(@D)
	$(Q)$(3) $(WORKLOAD_FLAGS) $$(WERROR) $$< $(4) -o $$@
endef

KEEP_NEEDED := -Xlinker --no-as-needed
# musl's compiler does not look where the kernel's headers are.
MUSL_CC = REALGCC=$(CC) musl-gcc -idirafter /usr/include -idirafter /usr/include/x86_64-linux-gnu
$(eval $(call workload,family,family.c,$(CC)))
$(eval $(call workload,family-static,family.c,$(CC),-static))
$(eval $(call workload,family-musl,family.c,$(MUSL_CC)))
$(eval $(call workload,family-musl-static,family.c,$(MUSL_CC),-static))
$(eval $(call workload,chains,chains.c,$(CC),-fPIE -pie))
$(eval $(call workload,chains-fp,chains.c,$(CC),-fno-omit-frame-pointer))
$(eval $(call workload,chains-fixed,chains.c,$(CC),-fno-PIE -no-pie))
$(eval $(call workload,objects,objects.cc,$(CXX),-std=gnu++23))
$(eval $(call workload,prefixed,prefixed.c,$(CC),$(W)/libprefixed.a -lm))
$(eval $(call workload,live,live.c,$(CC)))
$(eval $(call workload,live-musl,live.c,$(MUSL_CC)))
$(eval $(call workload,toucher,toucher.c,$(CC)))
$(eval $(call workload,filler,filler.c,$(CC)))
$(eval $(call workload,own_sampler,own_sampler.c,$(CC)))
$(eval $(call workload,puppet,puppet.c,$(CC)))
$(eval $(call workload,puppet-stripped,puppet.c,$(MUSL_CC),-static -s))
$(eval $(call workload,puppet-musl,puppet.c,$(MUSL_CC)))
$(eval $(call workload,puppet-musl-static,puppet.c,$(MUSL_CC),-static))
$(eval $(call workload,puppet-musl-small,puppet.c,$(MUSL_CC),-static -Os))
$(eval $(call workload,idle-32,idle32.c,$(CC),-m32 -nostdlib -static))
$(eval $(call workload,plugin_one.so,plugin.c,$(CC),-shared -fPIC -DNAME=from_one))
$(eval $(call workload,plugin_two.so,plugin.c,$(CC),-shared -fPIC -DNAME=from_two))
$(eval $(call workload,plugin_mimalloc.so,plugin.c,$(CC),-shared -fPIC -DNAME=own $(KEEP_NEEDED) -l:libmimalloc.so.2))
$(eval $(call workload,puppet-by-path,puppet.c,$(CC),$(KEEP_NEEDED) $(abspath $(W))/plugin_link.so))
$(eval $(call workload,count_hook.so,count_hook.c,$(CC),-shared -fPIC))
$(eval $(call workload,steadfast,steadfast.c,$(CC)))
$(eval $(call workload,steadfast-musl,steadfast.c,$(MUSL_CC)))
$(eval $(call workload,switching.so,switching.c,$(CC),-shared -fPIC))
$(eval $(call workload,wary,wary.c,$(CC)))
$(eval $(call workload,wary-locking,wary.c,$(CC),-DLOCKS))
$(eval $(call workload,plugin_jemalloc.so,plugin.c,$(CC),-shared -fPIC -DNAME=own $(KEEP_NEEDED) -l:libjemalloc.so.2))
$(eval $(call workload,wary-indirect,wary.c,$(CC),$(KEEP_NEEDED) $(abspath $(W))/plugin_jemalloc.so))
$(eval $(call workload,wary-fixed,wary.c,$(CC),-fno-PIE -no-pie $(KEEP_NEEDED) $(abspath $(W))/plugin_jemalloc.so))
$(W)/wary-indirect $(W)/wary-fixed: $(W)/plugin_jemalloc.so
$(eval $(call workload,private_stack,private_stack.c,$(CC),-lbpf))
$(eval $(call workload,python-plain,python_main.c,$(CC),$$$$(pkg-config --libs python3-embed)))
$(eval $(call workload,python-host,python_host.c,$(CC),$$$$(pkg-config --cflags --libs python3-embed)))
$(eval $(call workload,python-host-static,python_host.c,$(CC),$$$$(pkg-config --cflags python3-embed) \
	-no-pie -rdynamic -l:libpython3.11.a -lexpat -lz -lm))

# A dependency whose name is neither a SONAME nor its file's.
$(W)/puppet-by-path: $(W)/plugin_link.so
$(W)/plugin_link.so: $(W)/plugin_one.so
	$(Q)ln -sf plugin_one.so $@

$(W)/prefixed: $(W)/libprefixed.a
$(W)/libprefixed.a: | $(AFTER_DEPS)
	$(call say,COPY)
	$(Q)mkdir -p $(@D)
	$(Q)objcopy $(foreach name,malloc calloc realloc free memalign aligned_alloc posix_memalign \
		valloc mallocx rallocx xallocx dallocx sdallocx,--redefine-sym $(name)=je_$(name)) \
		$$($(CC) -print-file-name=libjemalloc_pic.a) $@

$(W)/idle-go: tests/workloads/idle.go | $(AFTER_DEPS)
	$(call say,GO)
	$(Q)CGO_ENABLED=0 GOCACHE=$(abspath $(BUILD))/go-cache go build -o $@ $<

$(W)/cgo: tests/workloads/cgo.go | $(AFTER_DEPS)
	$(call say,GO)
	$(Q)CGO_ENABLED=1 GOCACHE=$(abspath $(BUILD))/go-cache go build -o $@ $<

$(W)/injector: $(BUILD)/tests/inject/injector.o $(BUILD)/libheapsnoop.a
	$(call say,LINK)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $^ $(USER_LIBS) -o $@

test-programs: $(BUILD)/heapsnoop $(UNIT_TESTS) $(WORKLOADS)

test: test-programs
	$(Q)HEAPSNOOP_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest tests -m '$(MARKS)' $(PYTEST_FLAGS)

recordings: $(BUILD)/tests/replay/record
	$(Q)cd tests/replay && for python in $(subst :, ,$(HEAPSNOOP_PYTHONS)); do \
		$(abspath $<) $$python > recordings/$$(basename $${python%/bin/*}) || exit; done

# The same tests, with heapsnoop under AddressSanitizer and UBSan.
test-sanitized:
	$(Q)UBSAN_OPTIONS=halt_on_error=1 G_SLICE=always-malloc $(MAKE) BUILD=$(BUILD)/sanitized \
		CFLAGS='-O1 -g -fsanitize=address,undefined' MARKS='not slow' test

test-vm: test-programs
	$(Q)tests/vm/run $(BUILD) $(KERNELS) -- $(PYTEST_FLAGS)

$(BUILD)/tests/bench/pairs: tests/bench/pairs.c | $(AFTER_DEPS)
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(WORKLOAD_FLAGS) $(WERROR) -I. $< -o $@

bench-programs: $(BUILD)/heapsnoop $(BENCH_PROGRAMS) $(WORKLOADS)

bench: bench-programs
	$(Q)cd tests && HEAPSNOOP_BUILD=$(abspath $(BUILD)) $(PYTHON) -m bench $(PARTS)

bench-vm: test-programs
	$(Q)tests/vm/run $(BUILD) 6.12 -- bench scale

demo: $(BUILD)/heapsnoop $(W)/puppet
	$(Q)unshare --pid --fork --mount-proc --kill-child scripts/demo $(abspath $(BUILD)) $(PYTHON)

screenshots: $(BUILD)/heapsnoop $(W)/puppet
	$(Q)HEAPSNOOP_BUILD=$(abspath $(BUILD)) $(PYTHON) tests/screenshots.py

C_FILES = $(shell find bpf include packaging scripts user vmlinux tests -name '*.[ch]' -o -name '*.cc')
RUFF ?= ruff
BIOME ?= biome
TIDY := xargs -P $(shell nproc) -I FILE clang-tidy-$(LLVM) --quiet FILE --

format:
	clang-format-$(LLVM) -i $(C_FILES)
	$(BIOME) check --write
	$(RUFF) format --no-cache tests packaging

lint: $(SAMPLER) $(SKELETON) $(PROTOBUF:=.h)
	clang-format-$(LLVM) --dry-run --Werror $(C_FILES)
	scripts/check-layers
	$(BIOME) ci --error-on-warnings
	shellcheck .ci/run $(filter-out %.c %.h,$(wildcard scripts/*)) tests/vm/run tests/vm/init
	$(RUFF) check --no-cache tests packaging
	$(RUFF) format --no-cache --check tests packaging
	cd tests && mypy --cache-dir=/dev/null --strict --follow-imports=silent --allow-untyped-calls --no-warn-return-any -p bench -m screenshots -m fuzz.__main__
	cd packaging/generate && mypy --cache-dir=/dev/null --strict *.py
	$(Q)printf '%s\n' $(SOURCES) $(wildcard tests/unit/*.c tests/bench/*.c tests/replay/*.c tests/inject/*.c tests/fuzz/*.c tests/fuzz/targets/*.c packaging/*.c) | $(TIDY) $(USER_FLAGS)
	$(Q)printf '%s\n' $(filter %.c,$(SAMPLER_SOURCES)) | $(TIDY) $(SAMPLER_FLAGS)
	$(Q)printf '%s\n' $(filter-out %32.c,$(wildcard tests/workloads/*.c)) | $(TIDY) -std=gnu23 -D_GNU_SOURCE -DNAME=name \
		$$(pkg-config --cflags python3-embed | sed s/-I/-isystem/g)
	$(Q)printf '%s\n' $(wildcard bpf/*.bpf.c) | $(TIDY) $(BPF_FLAGS)
