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
  - fit-a-simulation.md
  - Your ops:
      - writing-ops.md
      - derivative-rules.md
      - extending.md
      - pytorch-and-jax.md
      - verification.md
      - guided-inputs.md
      - command-line.md
      - migrating.md
  - Differentiating:
      - transforms.md
      - unedited-code.md
      - debugging.md
      - control-flow.md
      - compiling.md
      - numpy.md
      - linear-algebra.md
      - scipy.md
      - solvers.md
      - networks.md
      - recurrent.md
  - Graphs and other frameworks:
      - graphs.md
      - file-format.md
      - bridges.md
      - onnx.md
  - Reference:
      - ops.md
      - numpy-functions.md
      - api.md
      - framework-checks.md
      - findings.md
      - performance.md
      - limits.md
      - architecture.md
      - glossary.md
