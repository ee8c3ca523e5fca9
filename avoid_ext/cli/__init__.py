"""The commands. No module here imports torch until its arguments are parsed."""
