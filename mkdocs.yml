site_name: avoid_ext
site_description: Anomaly detection and out-of-distribution detection on images
use_directory_urls: false # so that the site also opens from a folder
theme:
  name: readthedocs
  highlightjs: false # it would load from another host
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md, avoid_ext, benchmarks, python]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., python]
          options:
            allow_inspection: false # reads the sources, so the build needs no binaries
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - getting-started.md
  - Guides:
      - inspection.md
      - monitoring.md
      - audit.md
      - deploy.md
      - paper.md
      - kernels.md
      - drop-in.md
  - Reference:
      - api.md
      - commands.md
      - detector.md
      - decisions.md
      - inputs.md
      - scores.md
      - backbone.md
      - cuda.md
      - model-file.md
      - glossary.md
      - limits.md
  - Benchmarks:
      - performance.md
      - Camera images: benchmarks/inspection/README.md
      - Thumbnails: benchmarks/quality/README.md
      - Thumbnails with a backbone: benchmarks/backbone/README.md
      - Drift, FDR and the audit: benchmarks/decisions/README.md
      - The paper's experiments: benchmarks/paper/README.md
  - Project:
      - CHANGELOG.md
      - contributing.md
