/* Reads a handwritten digit with an exported model: no interpreter, and no heap. */
#include <math.h>
#include <stdio.h>

#include "digits.h"

static _Alignas(DIGITS_ARENA_ALIGNMENT) uint8_t arena[DIGITS_ARENA_BYTES];

/* The pixels of ../digits/seven.png. */
static const uint8_t picture[DIGITS_INPUT0_ELEMENTS] = {
    0,  0,  32, 207, 255, 143,   0, 0,
    0,  0, 191, 191, 112, 255,  48, 0,
    0, 16, 223,  48,   0, 255,  64, 0,
    0,  0,   0,  64, 159, 255,  96, 0,
    0,  0,   0, 207, 255, 255, 143, 0,
    0,  0,   0,  80, 207,  16,   0, 0,
    0,  0,   0, 175, 143,   0,   0, 0,
    0,  0,  16, 255,  64,   0,   0, 0,
};

int main(void) {
    digits_reset(arena);

    /* The model was trained on brightness from 0 to 1. */
    int8_t *input = digits_input0(arena);
    for (int i = 0; i < DIGITS_INPUT0_ELEMENTS; i++) {
        float brightness = picture[i] / 255.0f;
        input[i] = (int8_t)(lroundf(brightness / DIGITS_INPUT0_SCALE) + DIGITS_INPUT0_ZERO_POINT);
    }

    int status = digits_invoke(arena);
    if (status != 0) {
        printf("failed: %s\n", digits_error(status));
        return 1;
    }

    const int8_t *scores = digits_output0(arena);
    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT0_ELEMENTS; digit++) {
        if (scores[digit] > scores[best]) best = digit;
    }
    float probability = (scores[best] - DIGITS_OUTPUT0_ZERO_POINT) * DIGITS_OUTPUT0_SCALE;
    printf("digit %d (%ld%%)\n", best, lroundf(100 * probability));
    return 0;
}
