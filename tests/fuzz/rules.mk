.PHONY: fuzz fuzz-seeds fuzzers

FUZZ_TARGETS := $(basename $(notdir $(wildcard tests/fuzz/targets/*.c)))
FUZZ_PROGRAMS := $(FUZZ_TARGETS:%=$(BUILD)/tests/fuzz/targets/%)
FUZZ_MAIN ?= $(BUILD)/tests/fuzz/replay.o

$(FUZZ_PROGRAMS): %: %.o $(FUZZ_MAIN) $(BUILD)/libheapsnoop.a
	$(call say,LINK)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $(WRAPPED) $(filter %.o,$^) $(filter %.a,$^) $(USER_LIBS) -o $@
$(BUILD)/tests/fuzz/targets/proc: WRAPPED := -Wl,--wrap=open,--wrap=g_file_get_contents
$(BUILD)/tests/fuzz/targets/saved: $(filter-out %/main.o,$(filter $(BUILD)/user/cli/%,$(OBJECTS)))

# With no padding between their segments, so that most mutations hit something.
ELF_SEEDS := $(BUILD)/tests/fuzz/seeds/elf
SEED_FLAGS := -O2 -shared -fPIC -nostdlib -fno-builtin -w -fdebug-prefix-map="$(CURDIR)"=. \
	-Wl,--build-id,-z,noseparate-code,-z,norelro,-z,max-page-size=16,-z,common-page-size=16

# $(call seed,NAME,SOURCE,COMPILER,FLAGS)
define seed
fuzz-seeds: $(ELF_SEEDS)/$(1)
$(ELF_SEEDS)/$(1): tests/$(2) | $(AFTER_DEPS)
	$$(call say,CC)
	$(Q)mkdir -p $$(@D)
	$(Q)$(3) $(SEED_FLAGS) $(4) $$< -o $$@
endef

$(eval $(call seed,glibc,fuzz/seeds/allocator.c,gcc,-s -DMARKER=__libc_malloc))
$(eval $(call seed,jemalloc,fuzz/seeds/allocator.c,gcc,-DMARKER=rallocx -fno-plt -fcf-protection))
$(eval $(call seed,no-cfi,fuzz/seeds/allocator.c,gcc,-s -DMARKER=__dls3 -fno-asynchronous-unwind-tables))
$(eval $(call seed,python,fuzz/seeds/interpreter.c,gcc))
$(eval $(call seed,dwarf-4,workloads/inlined.c,gcc,-gdwarf-4 -gz))
$(eval $(call seed,dwarf-5,workloads/inlined.cc,g++,-gdwarf-5))
$(eval $(call seed,dwarf-clang,workloads/inlined.cc,$(CLANG),-gdwarf-5))

fuzzers: $(FUZZ_PROGRAMS) fuzz-seeds
test-programs: fuzzers

FUZZ_SECONDS ?= 600
# Without the check of pointer arithmetic, which objects to NULL + 0.
FUZZ_FLAGS := -O1 -g -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all \
	-fno-sanitize=pointer-overflow

fuzz: | $(AFTER_DEPS)
	$(Q)$(MAKE) BUILD=$(BUILD)/fuzz CC=$(CLANG) CFLAGS='$(FUZZ_FLAGS)' LDFLAGS=-fsanitize=fuzzer FUZZ_MAIN= fuzzers
	$(Q)cd tests && HEAPSNOOP_BUILD=$(abspath $(BUILD))/fuzz $(PYTHON) -m fuzz $(FUZZ_SECONDS) $(PARTS)
