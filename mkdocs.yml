site_name: customops
site_description: Check any op's gradient, write an op once for NumPy, JAX and PyTorch, and differentiate NumPy and SciPy code unedited.
theme: readthedocs
hooks: [docs/hooks.py]
exclude_docs: "*.py\n__pycache__/"
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Tutorials:
      - pytorch-and-jax.md
      - fit-a-simulation.md
      - train-an-op.md
  - Guides to ops:
      - writing-ops.md
      - derivative-rules.md
      - verification.md
      - command-line.md
      - bridges.md
      - migrating.md
      - extending.md
  - Guides to programs:
      - transforms.md
      - unedited-code.md
      - solvers.md
      - debugging.md
      - compiling.md
      - control-flow.md
      - graphs.md
      - onnx.md
  - Reference:
      - api.md
      - ops.md
      - numpy-functions.md
      - numpy.md
      - linear-algebra.md
      - scipy.md
      - networks.md
      - recurrent.md
      - framework-checks.md
      - guided-inputs.md
      - file-format.md
      - limits.md
      - glossary.md
  - Evidence and design:
      - comparison.md
      - performance.md
      - findings.md
      - architecture.md
