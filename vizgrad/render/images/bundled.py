"""A stand-in for `dot -KLAYOUT -TFORMAT -O FILE...`, over the Graphviz inside pygraphviz."""

import sys
from pathlib import Path

if __name__ == "__main__":
    from pygraphviz import AGraph

    layout, output_format, _, *files = (argument.removeprefix("-K") for argument in sys.argv[1:])
    output_format = output_format.removeprefix("-T")
    for file in files:
        image = AGraph(filename=file).draw(format=output_format, prog=layout)
        Path(f"{file}.{output_format}").write_bytes(image)
