site_name: contrastive
site_dir: build/site
use_directory_urls: false # so that the built site opens from a folder
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
hooks: [docs/reference.py]
exclude_docs: |
  *.py
  __pycache__/
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/doctests.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            docstring_options: {warnings: false} # a docstring may describe two arguments at once

nav:
  - index.md
  - Guides:
      - guides/unlabelled_images.md
      - guides/pretrained.md
      - guides/teacher.md
      - guides/image_text.md
      - guides/text_pairs.md
      - guides/recommender.md
      - guides/series.md
      - guides/audio.md
      - guides/outliers.md
      - guides/new_head.md
      - guides/new_kind.md
      - scaling.md
      - guides/from_lightly.md
  - Training:
      - python.md
      - configuration.md
      - lightning.md
      - methods.md
      - encoders.md
      - tracking.md
      - gpu.md
  - Data:
      - kinds.md
      - data.md
      - tables.md
      - images.md
      - shards.md
  - Using an encoder:
      - evaluation.md
      - retrieval.md
      - export.md
      - search.md
      - density.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/recipe.md
      - reference/python.md
  - Background:
      - theory.md
      - benchmarks.md
      - architecture.md
      - contributing.md
