# `make docs` builds the manual into build/site. docs/site_hooks.py gathers its pages.
site_name: Kernelbay
site_dir: build/site
use_directory_urls: false
strict: true
hooks:
  - docs/site_hooks.py
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from another host
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
