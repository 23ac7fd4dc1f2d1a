import gc

import numba
import pytest

from streammetrics.kernels.compile import kernel


def test_compiling_leaves_the_process_as_it_was():
    generator = numba.njit(lambda: 0).targetctx.codegen()
    create_library = generator.create_library
    with pytest.raises(numba.TypingError):
        kernel(lambda x: max(x, 1).missing)(0)
    assert gc.isenabled()
    assert generator.create_library == create_library
    assert numba.njit(lambda x: max(x, 1))(0) == 1
