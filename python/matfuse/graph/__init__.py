"""Graphs: build one, optimise it, see what was fused, and run it in one call.

g = mf.Graph()
x = g.input("x", ("batch", 768))
g.output(g.activate(x @ g.weight(w) + g.weight(b), "gelu"))
fast = g.optimize()
(y,) = fast(np.ones((8, 768), np.float32))
"""

from matfuse.graph._builder import Weight
from matfuse.graph._graph import Graph, Node
from matfuse.graph._size import Size
from matfuse.graph._value import Value

__all__ = ["Graph", "Node", "Size", "Value", "Weight"]
