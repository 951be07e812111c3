"""Layers for images and signals, in many settings."""

import itertools

SHAPES = {1: (7, 4), 2: (6, 5, 4), 3: (4, 5, 4, 2)}
WINDOWS = [(3, 1, 1), (2, 1, 1), (3, 2, 1), (2, 3, 1), (4, 2, 1), (1, 2, 1), (2, 1, 2)]


def sweep(rank):
    """Yield the name and the settings of many layers."""
    windows = WINDOWS[::2] if rank == 3 else WINDOWS
    for (size, stride, dilation), padding in itertools.product(windows, ["valid", "same"]):
        window = {"strides": stride, "padding": padding}
        kernel = window | {"kernel_size": size, "dilation_rate": dilation}
        yield f"Conv{rank}D", kernel | {"filters": 2}
        yield f"Conv{rank}DTranspose", kernel | {"filters": 2}
        if stride > 1:
            yield f"Conv{rank}DTranspose", kernel | {"filters": 1, "output_padding": 1}
        if rank < 3:
            yield f"DepthwiseConv{rank}D", kernel | {"depth_multiplier": 2}
            yield f"SeparableConv{rank}D", kernel | {"filters": 3, "depth_multiplier": 2}
        if dilation == 1:
            yield f"MaxPooling{rank}D", window | {"pool_size": size}
            yield f"AveragePooling{rank}D", window | {"pool_size": size}
    uneven, ends = (2, 3, 1)[:rank], [(1, 2), (0, 1), (1, 0)][:rank]
    yield f"Conv{rank}D", {"filters": 6, "kernel_size": uneven, "groups": 2, "use_bias": False}
    yield f"Conv{rank}D", {"filters": 2, "kernel_size": 2, "strides": uneven, "padding": "same"}
    yield f"UpSampling{rank}D", {"size": uneven if rank > 1 else 3}
    yield f"ZeroPadding{rank}D", {"padding": ends if rank > 1 else ends[0]}
    yield f"Cropping{rank}D", {"cropping": ends if rank > 1 else ends[0]}
    yield f"GlobalMaxPooling{rank}D", {"keepdims": True}
    yield f"GlobalAveragePooling{rank}D", {}
    if rank == 1:
        yield "Conv1D", {"filters": 2, "kernel_size": 3, "padding": "causal", "dilation_rate": 2}
        yield "Conv1D", {"filters": 2, "kernel_size": 3, "padding": "causal", "strides": 2}
    if rank == 2:
        even = {"kernel_size": 2, "strides": 2, "padding": "same", "output_padding": 0}
        yield "Conv2DTranspose", even | {"filters": 2}
        yield "UpSampling2D", {"size": (2, 3), "interpolation": "bilinear"}
        yield "DepthwiseConv2D", {"kernel_size": 2, "strides": (1, 2)}
