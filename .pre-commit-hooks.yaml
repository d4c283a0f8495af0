- id: neutron-migrate
  name: neutron-migrate
  description: Rewrite calls of ExecuTorch's NXP test pipeline to Neutron export recipes.
  entry: neutron-migrate
  language: python
  # pre-commit installs the repository's root, which is an empty package.
  additional_dependencies: ["./tools/migrate"]
  types_or: [python, pyi, jupyter, markdown, rst]
  # One process changes all files, so that those which must move together can.
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
