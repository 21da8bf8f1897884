// Estimates from a sampler that takes one block in about `interval` bytes.
#pragma once

#include "profile/holding.h"

// The calls and bytes that one sample stands for.
struct tally sample_tally(double size, double weight);

// Mark a sum of samples as estimated, and allow for what may have gone by without any sample. A
// variance cannot tell of that, and is 0 for a row that had none.
void tally_thin(struct tally *tally, double interval);
void holding_thin(struct holding *holding, double interval);
// Likewise for calls that no window saw, where one that it did see would stand for `worth`.
void tally_allow_for_pauses(struct tally *tally, double worth, double least_size);
