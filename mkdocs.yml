# `make site` builds the manual with Zensical.
site_name: preflight
theme:
  # The site loads nothing from other hosts.
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
validation:
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/new-serve.md
      - guides/coding-agents.md
      - guides/known-faults.md
      - guides/busy.md
      - guides/upgrade.md
      - guides/promote.md
      - guides/ci.md
      - guides/nightly.md
      - guides/alerts.md
      - guides/kubernetes.md
      - guides/symptoms.md
      - guides/sizing.md
      - guides/replicas.md
      - guides/embeddings.md
      - guides/own-checks.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/checks.md
      - reference/codes.md
      - reference/parsers.md
      - reference/evidence.md
      - reference/inputs.md
      - reference/promotion.md
      - reference/replicas.md
      - reference/watch.md
      - reference/python.md
      - reference/check-api.md
      - reference/plugins.md
  - Methods:
      - methods/gate.md
      - methods/forms.md
      - methods/evals.md
      - methods/latency.md
      - methods/agents.md
      - methods/soak.md
      - methods/max-rate.md
      - methods/audit.md
      - methods/replay.md
      - methods/watch.md
      - methods/not-caught.md
      - methods/real-servers.md
      - methods/families.md
      - methods/benchmarks.md
  - glossary.md
  - architecture.md
