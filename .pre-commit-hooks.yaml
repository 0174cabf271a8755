# pre-commit installs a hook's repository from its root, which here would bring torch. The script
# needs only the codemod's own dependencies.
- id: unilab-migrate
  name: unilab-migrate
  description: Reports code, configs and requirements that still need the migration to unilab.
  language: script
  entry: migrate/pre-commit-hook
  pass_filenames: false
  always_run: true
