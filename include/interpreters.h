// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The interpreters in one process, or in one file. A process may have both.
#pragma once

#include "python.h"
#include "ruby.h"

struct interpreters {
    struct python python;
    struct ruby ruby;
};
