"""Writing machine code from Python: an emitter over llvmlite, the instruction sets, and the code cache."""
