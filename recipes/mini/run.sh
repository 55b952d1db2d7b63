#!/bin/sh
# Makes the built-in model in the folder given, which should be outside the checkout and have 4 GB free.
# Run it from the checkout's root. Run it again to go on after a stop. docs/mini.md lists what it needs.
set -eu
work=${1:?Usage: recipes/mini/run.sh FOLDER}
# With its defaults, glibc returns each large tensor's pages to the kernel, and faults them in again at every step.
export MALLOC_MMAP_THRESHOLD_=2000000000 MALLOC_TRIM_THRESHOLD_=8000000000

record() { python -m recipes.mini.corpus "$@"; }
train() { voxtral-rt train "$@" "$work/corpus" --config recipes/mini/mini.toml; }

record "$work/corpus" john --count 4000 --words 0
record "$work/corpus" linda --count 4000 --words 1
record "$work/corpus" cori --count 900  # a larger network, ten times as slow
for sentences in call-centre general; do
    for speaker in john linda cori; do
        record "$work/$sentences" $speaker --held-out $sentences
    done
done

train codec --out "$work/codec"
train tts --from "$work/codec" --out "$work/tts"
train dpo --from "$work/tts" --out "$work/dpo"
