# These hooks run the `willfit` that is on the PATH: pre-commit can install only a Python project
# that is at the top of its repository. docs/ci.md shows these, and hooks that install the wheel.
- id: willfit-check
  name: willfit check
  description: Check model files for errors, and that each scenario fits.
  entry: willfit check
  language: system
  files: \.wf$
  # One run prints once what is wrong in a file that several import.
  require_serial: true
- id: willfit-recipe
  name: willfit check (recipes)
  description: Check that fine-tuning recipes fit. Other YAML and JSON files are passed over.
  entry: willfit check --recipes-only
  language: system
  files: \.(ya?ml|json)$
  require_serial: true
- id: willfit-fmt
  name: willfit fmt
  description: Format model files.
  entry: willfit fmt
  language: system
  files: \.wf$
