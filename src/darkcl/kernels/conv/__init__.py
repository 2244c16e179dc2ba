"""Convolution kernels. Most compute a matrix product of (pixels x depth) and (depth x filters).

Words that they use:
- tap: one position in the window. A 3x3 window has nine.
- depth: the terms in one output's sum, which is taps x channels. It is K in a GEMM.
- panel: a block of filters whose weights are packed together.
- chunk: the channels that one load takes.
- run: consecutive pixels that one work-item takes.
- split: a part of the depth that is summed separately (split-K).
- stem: a network's first convolution, whose input is planar and has few channels.
"""
