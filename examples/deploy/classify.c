/* Reads images of 64 numbers from 0 to 1, and prints each one's digit and its probability.
 *
 *     cc classify.c -Ibuild -Lbuild -ldigits -o build/classify
 *     LD_LIBRARY_PATH=build build/classify < build/samples.txt
 */

#include <stdio.h>
#include <stdlib.h>

#include "digits.h"

enum { PIXELS = 64, DIGITS = 10 };

static int read_image(float *image) {
    for (int i = 0; i < PIXELS; i++)
        if (scanf("%f", &image[i]) != 1) return 0;
    return 1;
}

int main(void) {
    float image[PIXELS], probabilities[DIGITS];

    /* The model allocates nothing. One workspace, aligned to 64 bytes, serves any number of calls. */
    char *block = malloc((size_t)digits_workspace_bytes(1) + 64);
    if (!block) return 1;
    void *workspace = block + (64 - (uintptr_t)block % 64);

    while (read_image(image)) {
        int32_t status = digits_run(image, probabilities, 1, workspace);
        if (status != 0) {
            fprintf(stderr, "digits_run returned %d\n", (int)status);
            return 1;
        }
        int best = 0;
        for (int digit = 1; digit < DIGITS; digit++)
            if (probabilities[digit] > probabilities[best]) best = digit;
        printf("%d %.5f\n", best, probabilities[best]);
    }
    free(block);
    return 0;
}
