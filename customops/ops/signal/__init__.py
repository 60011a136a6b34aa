"""Functions of sampled data: Fourier transforms, convolution, differences and interpolation."""
