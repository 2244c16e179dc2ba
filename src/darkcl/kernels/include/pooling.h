// A pool's geometry, as kernel parameters. `rows` counts the rows of the kernel's own output, through the whole batch.
//
// Macros:
//   POOLING  Declares the parameters.

#define POOLING                                                                                                 \
    const int in_h, const int in_w, const int channels, const int size_y, const int size_x, const int stride_y, \
    const int stride_x, const int pad_y, const int pad_x, const int out_h, const int out_w, const int rows
