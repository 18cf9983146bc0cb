"""Results as Markdown and a chart."""
