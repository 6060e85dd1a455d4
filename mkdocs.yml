site_name: pigbridge
strict: true
use_directory_urls: false # so that the built site also opens from disk
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # it would be loaded from a CDN

extra_css: [tables.css]

markdown_extensions:
  - mkdocs-click
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - Guide:
      - calibrating.md
      - running.md
      - serving.md
      - weights.md
      - identity.md
      - alerts.md
      - directories.md
      - library.md
      - training.md
      - troubleshooting.md
  - Reference:
      - cli.md
      - api.md
      - pen-file.md
      - sheets.md
      - outputs.md
      - database.md
      - labels.md
      - benchmarks.md
      - Model card: model-card.md
  - Development:
      - contributing.md
      - architecture.md
