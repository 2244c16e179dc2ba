// A CPU's innermost loop. PIXELS x VECTORS sums stay in registers while a panel of weights streams past, and each
// input value is broadcast straight from where it lies, in the address space INPUT_SPACE.
#include "terms.h"

#ifndef WEIGHT_SPACE
#define WEIGHT_SPACE global
#endif

#define PANEL (VECTORS * WIDTH)

// OpenCL's own prefetch does nothing in PoCL.
#ifdef POCL_DEVICE_ADDRESS_BITS
#define PREFETCH(p) __builtin_prefetch((const void *)(size_t)(p), 0, 2)
#else
#define PREFETCH(p)
#endif

// Meanwhile a line is fetched from memory for each channel, from `upcoming` on and `apart` bytes apart. They need not exist.
HELPER void accumulate(termv sum[PIXELS][VECTORS], INPUT_SPACE const TERM *const from[PIXELS],
                       WEIGHT_SPACE const termv *weights, const int channels, global const char *upcoming,
                       const int apart) {
    _Pragma("unroll 2") for (size_t c = 0; c < (size_t)channels; c++, upcoming += apart) {
        PREFETCH(upcoming);
        UNROLL for (int i = 0; i < PIXELS; i++) {
            const termv value = (termv)(from[i][c]);
            UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = value * weights[c * VECTORS + (size_t)j] + sum[i][j];
        }
    }
}

// A last vector that would pass the last filter was packed to end there, so it repeats a few and is stored whole.
#define FINISH_BLOCK(sum, first_pixel, count, panel)                                                \
    UNROLL for (int i = 0; i < PIXELS; i++) {                                                       \
        UNROLL for (int j = 0; j < VECTORS; j++) {                                                  \
            const int filter = (panel) * PANEL + j * WIDTH;                                         \
            if (i < (count) && filter < filters)                                                    \
                FINISH(sum[i][j], (first_pixel) + i, RAGGED ? filter : MIN(filter, filters - WIDTH)); \
        }                                                                                           \
    }
