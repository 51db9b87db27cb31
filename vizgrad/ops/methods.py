"""Tensor's methods for reductions, linear algebra and the like."""


class OperatorMethods:
    __slots__ = ()
