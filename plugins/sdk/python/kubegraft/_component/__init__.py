"""The parts that run only inside a component, against the bindings that componentize-py generates."""
