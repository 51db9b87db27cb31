"""One declaration per operation, shared by every engine."""

from functools import cache

__all__ = ["formulas"]


@cache
def formulas(node_name: str) -> dict[str, str]:
    """The source of a node's derivatives, such as `{"input": "grad * result"}`; {} if unknown."""
    from importlib import import_module
    from pkgutil import walk_packages

    from vizgrad.ops.declaration import declared
    from vizgrad.ops.source import text_of

    # Reading a trace needs no operation, so they are loaded only when a formula is wanted.
    for module in walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
    for op in declared:
        if op.node == node_name:
            return {name: text_of(formula) for name, formula in op.formulas.items()}
    return {}
