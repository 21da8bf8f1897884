// Totals in Prometheus's text format. docs/fleet.md lists the metrics.
#pragma once

#include "profile/totals.h"

#include <stdio.h>

#define METRICS_TYPE "text/plain; version=0.0.4; charset=utf-8"

void view_metrics(FILE *out, const Totals *totals);
