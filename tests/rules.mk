UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*.c))

$(BUILD)/libheapsnoop.a: $(filter-out $(BUILD)/user/cli/%,$(OBJECTS))
	$(call say,AR)
	$(Q)rm -f $@ && $(AR) rcs $@ $^

$(UNIT_TESTS): %: %.o $(BUILD)/libheapsnoop.a
	$(call say,LINK)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $^ $(USER_LIBS) -lcmocka -o $@
