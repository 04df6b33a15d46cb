site_name: glmkit
site_description: Generalized linear models from R-style formulas
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
validation: {anchors: warn, omitted_files: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # a fit's analyses are functions attached to its class
            docstring_style: numpy
            docstring_options: {warnings: false}
            docstring_section_style: list
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
nav:
  - Start: [index.md, getting-started.md, study-designs.md, coming-from.md]
  - Specify a model: [formulas.md, families.md, ordinal.md, separation.md]
  - Account for the design: [matched.md, random-intercepts.md, gee.md, surveys.md, imputation.md]
  - Interpret and report: [odds-ratios.md, inference.md, default-inference.md, tables.md, plots.md]
  - Predict: [prediction.md, classification.md, regularization.md]
  - Files and large data: [command-line.md, files.md, scans.md, large-data.md]
  - Reference: [reference.md, limits.md, algorithms.md, agreement.md, performance.md, architecture.md]
