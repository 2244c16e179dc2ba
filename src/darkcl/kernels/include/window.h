// A convolution's geometry, as kernel parameters. `channels` is the number that one filter reads, `pixels` counts the
// outputs of the whole batch, and `group_filters` is the number of filters in one group.
//
// Macros:
//   WINDOW             Declares the parameters. WINDOW_ARGUMENTS passes them on to a helper.
//   WITHIN(i, length)  Whether 0 <= i < length.

#define WINDOW                                                                                                    \
    const int in_h, const int in_w, const int channels, const int size_y, const int size_x, const int stride_y,   \
    const int stride_x, const int pad_y, const int pad_x, const int dilation, const int out_h, const int pixels,  \
    const int group_filters

#define WINDOW_ARGUMENTS \
    in_h, in_w, channels, size_y, size_x, stride_y, stride_x, pad_y, pad_x, dilation, out_h, pixels, group_filters

// One comparison tests both ends, since a negative number is a huge unsigned one.
#define WITHIN(i, length) ((uint)(i) < (uint)(length))
