"""Ready-made `backward` hooks, for an op whose author has something other than a gradient.

Assign one in the class body, as in `backward = co.rules.traced()`. Each gives forward mode too.
"""

from .exact import jacobian, traced
from .numerical import complex_step, differences

__all__ = ["complex_step", "differences", "jacobian", "traced"]
