"""Renderers. Each shows evidence, and decides nothing."""

# Each format is a module here. The text is the help of its flag.
FORMATS = {
    "html": "write one self-contained page",
    "junit": "write a report for CI",
    "markdown": "write a report for a pull request or a job summary",
    "textfile": "write metrics for node_exporter's textfile collector",
}
