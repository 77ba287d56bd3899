"""The published U-Net's weights, for peers that rebuild the network in their own framework."""

import h5py


def read_convolutions(path):
    """Each (out, in, height, width) kernel, flipped from Theano's convention, with its bias."""
    with h5py.File(path) as file:
        groups = [file[name] for name in file.attrs["layer_names"]]
        found = [[group[name][()] for name in group.attrs["weight_names"]] for group in groups]
    return [(kernel[..., ::-1, ::-1].copy(), bias) for kernel, bias in filter(None, found)]


def unet(x, convolve, pool, enlarge_and_join):
    """`convolve(x, n)` is the nth convolution with its ReLU."""
    fine = convolve(convolve(x, 0), 1)
    middle = convolve(convolve(pool(fine), 2), 3)
    coarse = convolve(convolve(pool(middle), 4), 5)
    middle = convolve(convolve(enlarge_and_join(coarse, middle), 6), 7)
    return convolve(convolve(convolve(enlarge_and_join(middle, fine), 8), 9), 10)
