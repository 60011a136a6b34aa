"""Graphs: symbolic Tensors, control flow, state, editing, compiling and the file format."""
