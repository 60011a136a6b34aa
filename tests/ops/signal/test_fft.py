import numpy as np
import pytest

import customops as co
from tests.ops.conformance import case, conform, on_tensor

DTYPES = ("float32", "complex64", "int32", "bool", "float16")


def along_one(f):
    def transform(x):
        return f(x), f(x, axis=0), f(x, 3, 1, "ortho"), f(x, 12, norm="forward"), f(x, 1, 0)

    transform.__name__ = f.__name__
    return case(transform, (4, 5), real=f in (np.fft.rfft, np.fft.ihfft), dtypes=DTYPES)


def along_several(f):
    def transform(x):
        return f(x), f(x, (2, 7), (2, 0), "ortho"), f(x, (-1, 3), (0, 1)), f(x, axes=(1,))

    transform.__name__ = f.__name__
    return case(transform, (3, 2, 4), real=f in (np.fft.rfft2, np.fft.rfftn), dtypes=DTYPES)


test_conforms = conform(
    [
        *(
            along_one(getattr(np.fft, name))
            for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        ),
        *(
            along_several(getattr(np.fft, kind + rank))
            for kind in ("fft", "ifft", "rfft", "irfft")
            for rank in "2n"
        ),
        case(lambda x: (np.fft.fft(x), np.fft.irfft(x), np.fft.fft(x, 2, 0)), (0, 3)),
        case(lambda x: (np.fft.fftshift(x), np.fft.ifftshift(x), np.fft.fftshift(x, -1)), (4, 5)),
    ]
)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.fft.fft(x, 0),
        lambda x: np.fft.fft(x, axis=2),
        lambda x: np.fft.fft(x, norm="unit"),
        lambda x: np.fft.hfft(x, norm="unit"),
        lambda x: np.fft.rfft(1j * x),
        lambda x: np.fft.irfft(x[:, :1]),
        lambda x: np.fft.fftn(x, (2, 2), (0,)),
    ],
)
def test_bad_calls_raise(f):
    with pytest.raises(co.InputError):
        on_tensor(f, np.ones((2, 3)))
