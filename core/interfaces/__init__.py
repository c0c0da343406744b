"""What the stages of the pipeline and the plugins agree on."""
